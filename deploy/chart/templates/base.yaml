{{- range $path, $_ := .Files.Glob "base/*.yaml" }}
{{- if or (ne $path "base/rights-publish.yaml") (ne (toString ($.Values.publish).enabled) "false") }}
---
{{ $.Files.Get $path | replace "portlease-system" $.Release.Namespace }}
{{- end }}
{{- end }}
