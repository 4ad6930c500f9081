{{- $deployment := include "portlease.workload" (list . "server") | fromYaml }}
{{- $template := $deployment.spec.template }}
{{- $container := first $template.spec.containers }}
{{- /* A second replica on the same node would fail with the first, and a rolling update starts one anyway. */}}
{{- $isOneNode := eq (len ((lookup "v1" "Node" "" "").items | default list)) 1 }}
{{- $_ := set $deployment.spec "replicas" (.Values.replicas | default (ternary 1 2 $isOneNode)) }}
{{- /* The default limit goes only with the default request, since a larger request could be above it. */}}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- if eq (toString ($resources.requests).memory) $container.resources.requests.memory }}
{{- $resources = merge $resources (pick $container.resources "limits") }}
{{- end }}
{{- $_ := set $container "resources" $resources }}

{{- if (.Values.page).enabled }}
{{- $port := (first (.Files.Get "workloads/page.yaml" | fromYaml).spec.ports).targetPort }}
{{- $_ := set $container "args" (append $container.args (print "--page-port=" $port)) }}
{{- end }}

{{- with .Values.tls.secretName }}
{{- $_ := set $container "args" (concat (without $container.args "--self-signed") (list "--tls-cert=/tls/tls.crt" "--tls-key=/tls/tls.key")) }}
{{- $_ := set $container "volumeMounts" (append ($container.volumeMounts | default list) (dict "name" "tls" "mountPath" "/tls" "readOnly" true)) }}
{{- $_ := set $template.spec "volumes" (append ($template.spec.volumes | default list) (dict "name" "tls" "secret" (dict "secretName" .))) }}
{{- end }}
{{ toYaml $deployment }}
