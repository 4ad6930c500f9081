{{- define "portlease.bundle" -}}
{{- $bundle := .Files.Get "bundle/portlease.cjs.br" | required "the chart has no bundle: run npm ci in the checkout first" -}}
portlease-bundle-{{ print (.Files.Get "bundle/start.cjs") $bundle (.Files.Get "bundle/node.cjs") | sha256sum | trunc 10 }}
{{- end -}}

{{- define "portlease.labels" -}}
{ app.kubernetes.io/name: portlease, app.kubernetes.io/component: {{ . }} }
{{- end -}}

{{- define "portlease.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  app.kubernetes.io/name: portlease
{{- end -}}

{{- define "portlease.image" -}}
{{ printf "%s:%s" .Values.image.repository (toString .Values.image.tag) }}
{{- end -}}

{{- /* A file of workloads/, with the namespace, the bundle and the image filled in. Takes the context and the name. */ -}}
{{- define "portlease.workload" -}}
{{- $root := first . -}}
{{- $text := $root.Files.Get (print "workloads/" (last .)) | replace "BUNDLE" (include "portlease.bundle" $root) -}}
{{- $workload := fromYaml $text -}}
{{- $container := first $workload.spec.template.spec.containers -}}
{{- $_ := set $workload.metadata "namespace" $root.Release.Namespace -}}
{{- $_ := set $container "image" (include "portlease.image" $root) -}}
{{- $_ := set $container "imagePullPolicy" $root.Values.image.pullPolicy -}}
{{- /* OpenShift and MicroShift give each namespace its own range of user ids, and refuse any other. */ -}}
{{- if $root.Capabilities.APIVersions.Has "security.openshift.io/v1" -}}
{{- $_ := set $workload.spec.template.spec "securityContext" (omit $workload.spec.template.spec.securityContext "runAsUser" "runAsGroup") -}}
{{- end -}}
{{ toYaml $workload }}
{{- end -}}

{{- define "portlease.container" -}}
image: {{ include "portlease.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
command: [node, /bundle/start.cjs]
resources: {{ toJson .Values.resources }}
env:
  - { name: PORTLEASE_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
{{- end -}}
