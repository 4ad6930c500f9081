{{- range $path, $_ := .Files.Glob "base/*.yaml" }}
---
{{ $.Files.Get $path | replace "portlease-system" $.Release.Namespace }}
{{- end }}
