{{- $deployment := include "portlease.workload" (list . "server.yaml") | fromYaml }}
{{- $template := $deployment.spec.template }}
{{- $container := first $template.spec.containers }}
{{- $_ := set $deployment.spec "replicas" .Values.replicas }}
{{- /* The default limit goes only with the default request, since a larger request could be above it. */}}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- if eq (toString ($resources.requests).memory) $container.resources.requests.memory }}
{{- $resources = merge $resources (pick $container.resources "limits") }}
{{- end }}
{{- $_ := set $container "resources" $resources }}

{{- if .Values.webhook.secret }}
{{- /* A new secret must restart the pods. */}}
{{- $_ := set $template.metadata "annotations" (dict "portlease.dev/secret-digest" (sha256sum .Values.webhook.secret | trunc 10)) }}
{{- else }}
{{- $env := list }}
{{- range $container.env }}{{ if ne .name "PORTLEASE_WEBHOOK_SECRET" }}{{ $env = append $env . }}{{ end }}{{ end }}
{{- $_ := set $container "env" $env }}
{{- end }}

{{- with .Values.tls.secretName }}
{{- $_ := set $container "args" (concat (without $container.args "--self-signed") (list "--tls-cert=/tls/tls.crt" "--tls-key=/tls/tls.key")) }}
{{- $_ := set $container "volumeMounts" (append $container.volumeMounts (dict "name" "tls" "mountPath" "/tls" "readOnly" true)) }}
{{- $_ := set $template.spec "volumes" (append $template.spec.volumes (dict "name" "tls" "secret" (dict "secretName" .))) }}
{{- end }}
{{ toYaml $deployment }}
