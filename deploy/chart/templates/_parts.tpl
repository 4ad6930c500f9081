{{- /* Not empty under helm install and upgrade. helm template, which Argo CD uses, can't read the cluster. */ -}}
{{- define "portlease.seesCluster" -}}
{{ if lookup "v1" "Namespace" "" "kube-system" }}true{{ end }}
{{- end -}}

{{- define "portlease.labels" -}}
{ app.kubernetes.io/name: portlease, app.kubernetes.io/component: {{ . }} }
{{- end -}}

{{- define "portlease.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  app.kubernetes.io/name: portlease
{{- end -}}

{{- /* Not empty if a node is 32-bit Arm. */ -}}
{{- define "portlease.hasArmNode" -}}
{{- range (lookup "v1" "Node" "" "").items -}}
  {{- $architecture := dig "status" "nodeInfo" "architecture" "" . | default (dig "metadata" "labels" "kubernetes.io/arch" "" .) -}}
  {{- if eq $architecture "arm" }}true{{ end -}}
{{- end -}}
{{- end -}}

{{- /*
A released chart has image.json, which names portlease's own image, and no code. A clone's chart mounts its code into a
Node image. This is the repository and the tag to use unless the values say otherwise, as JSON.
*/ -}}
{{- define "portlease.defaultImage" -}}
{{- $tags := .Files.Get "node-images.json" | fromJson -}}
{{- $stock := dict "repository" "node" "tag" (ternary $tags.arm $tags.default (ne (include "portlease.hasArmNode" .) "")) -}}
{{ .Files.Get "image.json" | default (toJson $stock) }}
{{- end -}}

{{- define "portlease.image" -}}
{{- $image := .Values.image -}}
{{- if not .Subcharts.code -}}
  {{- if or $image.tag (eq (base $image.repository) "node") -}}
    {{- fail "this chart holds no code, so it needs portlease's own image: unset image.tag, and set image.repository only for a mirror of that image" -}}
  {{- end -}}
  {{- if include "portlease.hasArmNode" . -}}
    {{- fail "portlease has no image for 32-bit Arm: use portlease install, or the chart of a clone" -}}
  {{- end -}}
{{- end -}}
{{ printf "%s:%s" $image.repository (toString $image.tag | default (include "portlease.defaultImage" . | fromJson).tag) }}
{{- end -}}

{{- /* A file of workloads/, with the namespace, the image and the code filled in. Takes the context and the name. */ -}}
{{- define "portlease.workload" -}}
{{- $root := first . -}}
{{- $workload := $root.Files.Get (print "workloads/" (last .) ".yaml") | fromYaml -}}
{{- $container := first $workload.spec.template.spec.containers -}}
{{- $_ := set $workload.metadata "namespace" $root.Release.Namespace -}}
{{- /* So that install --from-helm can tell whether the user chose the image. */ -}}
{{- $image := include "portlease.image" $root -}}
{{- $default := include "portlease.defaultImage" $root | fromJson -}}
{{- $byDefault := ternary $image "none" (eq $image (print $default.repository ":" $default.tag)) -}}
{{- $_ := set $workload.metadata "annotations" (dict "portlease.dev/default-image" $byDefault) -}}
{{- $_ := set $container "image" $image -}}
{{- $_ := set $container "imagePullPolicy" $root.Values.image.pullPolicy -}}
{{- if $root.Subcharts.code -}}
{{- $mount := get ($root.Subcharts.code.Files.Get "files/bundle.json" | fromJson) (last .) -}}
{{- $_ := set $container "command" (concat (initial $container.command) $mount.script) -}}
{{- $_ := set $container "volumeMounts" $mount.volumeMounts -}}
{{- $_ := set $workload.spec.template.spec "volumes" $mount.volumes -}}
{{- end -}}
{{- /* OpenShift and MicroShift give each namespace its own range of user ids, and refuse any other. */ -}}
{{- if $root.Capabilities.APIVersions.Has "security.openshift.io/v1" -}}
{{- $_ := set $workload.spec.template.spec "securityContext" (omit $workload.spec.template.spec.securityContext "runAsUser" "runAsGroup") -}}
{{- end -}}
{{ toYaml $workload }}
{{- end -}}

{{- /* Another container that runs the replicas' code. */ -}}
{{- define "portlease.container" -}}
{{- $server := first (include "portlease.workload" (list . "server") | fromYaml).spec.template.spec.containers -}}
{{ pick $server "image" "imagePullPolicy" "command" "volumeMounts" | toYaml }}
resources: {{ toJson .Values.resources }}
env:
  - { name: PORTLEASE_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
{{- end -}}
