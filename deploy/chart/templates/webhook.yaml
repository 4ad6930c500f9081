{{- /* The build copies the package's webhook-config.yaml into the chart. */}}
{{- range $file := list "bundle/webhook-config.yaml" "config-webhook.yaml" }}
{{- $configuration := $.Files.Get $file | replace "portlease-system" $.Release.Namespace | fromYaml }}
{{- with $.Values.webhook.annotations }}
{{- $_ := set $configuration.metadata "annotations" . }}
{{- end }}
{{- with $.Values.webhook.secret }}
{{- $service := (first $configuration.webhooks).clientConfig.service }}
{{- $_ := set $service "path" (print $service.path "/" .) }}
{{- end }}
---
{{ toYaml $configuration }}
{{- end }}
