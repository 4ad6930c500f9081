{{- define "portlease.bundle" -}}
{{- $bundle := .Files.Get "bundle/portlease.cjs.br" | required "the chart has no bundle: run npm ci in the checkout first" -}}
portlease-bundle-{{ print (.Files.Get "bundle/start.cjs") $bundle | sha256sum | trunc 10 }}
{{- end -}}

{{- define "portlease.labels" -}}
{ app.kubernetes.io/name: portlease, app.kubernetes.io/component: {{ . }} }
{{- end -}}

{{- define "portlease.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  app.kubernetes.io/name: portlease
{{- end -}}

{{- define "portlease.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (toString .Values.image.tag) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
command: [node, /bundle/start.cjs]
resources: {{ toJson .Values.resources }}
env:
  - { name: PORTLEASE_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
{{- end -}}
