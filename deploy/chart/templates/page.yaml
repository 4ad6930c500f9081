{{- if (.Values.page).enabled }}
{{ .Files.Get "workloads/page.yaml" | replace "portlease-system" .Release.Namespace }}
{{- end }}
