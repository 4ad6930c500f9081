{{- /* The config that suits this cluster, as shared/config/first-config.ts works it out. */ -}}
{{- define "portlease.firstConfig" -}}
{{- $hasRival := false -}}
{{- $pool := dict "name" "default" "range" "20000-29999" "addresses" (list "nodes") -}}
{{- range $kind := list "Deployment" "DaemonSet" -}}
  {{- range (lookup "apps/v1" $kind "" "").items -}}
    {{- if regexMatch "metallb|kube-vip-cloud-provider|^kube-system/svclb-" (print .metadata.namespace "/" .metadata.name) -}}
      {{- $hasRival = true -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- range (lookup "v1" "Service" "" "").items -}}
  {{- $isOurs := dig "metadata" "annotations" "portlease.dev/assigned-ports" "" . -}}
  {{- if and (dig "status" "loadBalancer" "ingress" "" .) (not .spec.loadBalancerClass) (not $isOurs) -}}
    {{- range .metadata.managedFields -}}
      {{- if and (dig "fieldsV1" "f:status" "f:loadBalancer" dict . | keys | has "f:ingress") (not (regexMatch "^(kubectl|velero|portlease$)" .manager)) -}}
        {{- $hasRival = true -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- range (lookup "v1" "Node" "" "").items -}}
  {{- $args := dig "metadata" "annotations" "k3s.io/node-args" "[]" . | fromJsonArray -}}
  {{- if and (has "server" $args) (not (regexMatch "--disable[= ]([^ ]*,)? ?servicelb" (join " " $args))) -}}
    {{- $hasRival = true -}}
  {{- end -}}
  {{- range dig "status" "addresses" list . -}}
    {{- if eq .type "ExternalIP" }}{{ $_ := set $pool "addresses" (list "external-nodes") }}{{ end -}}
  {{- end -}}
  {{- if hasKey (dig "metadata" "labels" dict .) "svccontroller.k3s.cattle.io/enablelb" -}}
    {{- $_ := set $pool "nodeSelector" (dict "svccontroller.k3s.cattle.io/enablelb" "true") -}}
  {{- end -}}
{{- end -}}
{{ toYaml (dict "defaultClass" (not $hasRival) "pools" (list $pool)) }}
{{- end -}}
