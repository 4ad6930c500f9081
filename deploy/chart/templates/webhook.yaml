{{- /* The build copies the package's webhook-config.yaml into the chart. */}}
{{- range $text := list (.Files.Get "webhook-config.yaml" | required "the chart is not built: run npm ci in the checkout first") (.Files.Get "config-webhook.yaml") }}
{{- $configuration := $text | replace "portlease-system" $.Release.Namespace | fromYaml }}
{{- with $.Values.webhook.annotations }}
{{- $_ := set $configuration.metadata "annotations" . }}
{{- end }}
{{- /* The replicas write the path, with a secret at its end. */}}
{{- $_ := unset (first $configuration.webhooks).clientConfig.service "path" }}
---
{{ toYaml $configuration }}
{{- end }}
