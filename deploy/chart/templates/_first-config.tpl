{{- /* The config that suits this cluster, as shared/config/first-config.ts works it out. */ -}}
{{- define "portlease.firstConfig" -}}
{{- $pool := dict "name" "default" "range" "20000-29999" "addresses" (list "nodes") -}}
{{- $distribution := "" -}}
{{- $runsServiceLb := false -}}
{{- range (lookup "v1" "Node" "" "").items -}}
  {{- $k3s := dig "metadata" "annotations" "k3s.io/node-args" "[]" . | fromJsonArray -}}
  {{- $rke2 := dig "metadata" "annotations" "rke2.io/node-args" "[]" . | fromJsonArray -}}
  {{- if has "server" $k3s -}}
    {{- $distribution = "k3s" -}}
    {{- if not (regexMatch "--disable[= ]([^ ]*,)? ?servicelb" (join " " $k3s)) }}{{ $runsServiceLb = true }}{{ end -}}
  {{- else if has "server" $rke2 -}}
    {{- $distribution = "rke2" -}}
    {{- $flags := join " " $rke2 -}}
    {{- if and (contains "--enable-servicelb" $flags) (not (regexMatch "--enable-servicelb[= ]false" $flags)) }}{{ $runsServiceLb = true }}{{ end -}}
  {{- end -}}
  {{- range dig "status" "addresses" list . -}}
    {{- if eq .type "ExternalIP" }}{{ $_ := set $pool "addresses" (list "external-nodes") }}{{ end -}}
  {{- end -}}
  {{- if hasKey (dig "metadata" "labels" dict .) "svccontroller.k3s.cattle.io/enablelb" -}}
    {{- $_ := set $pool "nodeSelector" (dict "svccontroller.k3s.cattle.io/enablelb" "true") -}}
  {{- end -}}
{{- end -}}

{{- /* By product: whether it is running. A DaemonSet counts only where there is no Deployment. */ -}}
{{- $products := dict -}}
{{- range $kind := list "Deployment" "DaemonSet" -}}
  {{- range (lookup "apps/v1" $kind "" "").items -}}
    {{- $key := print .metadata.namespace "/" .metadata.name -}}
    {{- $product := regexFind "metallb|kube-vip-cloud-provider" $key -}}
    {{- if and (eq $kind "DaemonSet") (hasPrefix "kube-system/svclb-" $key) -}}
      {{- $runsServiceLb = true -}}
    {{- else if and $product (eq $kind "Deployment") -}}
      {{- $_ := set $products $product (or (get $products $product) .spec.replicas (dig "status" "replicas" 0 .) | empty | not) -}}
    {{- else if and $product (not (hasKey $products $product)) -}}
      {{- $_ := set $products $product true -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- $hasUnknown := false -}}
{{- range (lookup "v1" "Service" "" "").items -}}
  {{- $isOurs := dig "metadata" "annotations" "portlease.dev/assigned-ports" "" . -}}
  {{- if and (dig "status" "loadBalancer" "ingress" "" .) (not .spec.loadBalancerClass) (not $isOurs) -}}
    {{- range .metadata.managedFields -}}
      {{- if not (dig "fieldsV1" "f:status" "f:loadBalancer" dict . | keys | has "f:ingress") -}}
      {{- else if hasPrefix "cilium" .manager -}}
        {{- $config := lookup "v1" "ConfigMap" "kube-system" "cilium-config" -}}
        {{- $_ := set $products "cilium" (ne (dig "data" "enable-lb-ipam" "" $config) "false") -}}
      {{- else if not (or (regexMatch "^(kubectl|velero|portlease$)" .manager) (eq .manager $distribution)) -}}
        {{- $hasUnknown = true -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- $defaultClass := true -}}
{{- if or (values $products | has true) (and $hasUnknown (not $products) (not $runsServiceLb)) -}}
  {{- $defaultClass = false -}}
{{- else if $runsServiceLb -}}
  {{- $defaultClass = "conflicts" -}}
{{- end -}}
{{ toYaml (dict "defaultClass" $defaultClass "pools" (list $pool)) }}
{{- end -}}
