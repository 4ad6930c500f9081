{{- /* The build copies the package's webhook-config.yaml into the chart. */}}
{{- $configuration := .Files.Get "bundle/webhook-config.yaml" | replace "portlease-system" .Release.Namespace | fromYaml }}
{{- with .Values.webhook.annotations }}
{{- $_ := set $configuration.metadata "annotations" . }}
{{- end }}
{{- with .Values.webhook.secret }}
{{- $service := (first $configuration.webhooks).clientConfig.service }}
{{- $_ := set $service "path" (print $service.path "/" .) }}
{{- end }}
{{ toYaml $configuration }}
