{{- define "portlease.bundle" -}}
{{- $bundle := .Files.Get "files/portlease.cjs.br" | required "the chart has no code: run npm ci in the checkout first" -}}
portlease-bundle-{{ print (.Files.Get "files/start.cjs") $bundle (.Files.Get "files/node.cjs") (.Files.Get "files/mdns.cjs") | sha256sum | trunc 10 }}
{{- end -}}

{{- define "portlease.bundleMetadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels: { app.kubernetes.io/name: portlease, portlease.dev/bundle: "true" }
annotations: { kustomize.toolkit.fluxcd.io/substitute: disabled }
{{- end -}}

apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "portlease.bundle" . }}
  {{- include "portlease.bundleMetadata" . | nindent 2 }}
data:
  start.cjs: {{ .Files.Get "files/start.cjs" | quote }}
  node.cjs: {{ .Files.Get "files/node.cjs" | toJson }}
{{- /* Client-side apply, as Argo CD does it, copies an object into an annotation of at most 256 KiB. */}}
{{- $text := .Files.Get "files/portlease.cjs.br" | b64enc }}
{{- $middle := int (mul (div (len $text) 8) 4) }}
{{- range $index, $part := list (substr 0 $middle $text) (substr $middle (len $text) $text) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "portlease.bundle" $ }}-{{ add1 $index }}
  {{- include "portlease.bundleMetadata" $ | nindent 2 }}
binaryData:
  portlease.cjs.br.{{ add1 $index }}: {{ $part }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "portlease.bundle" . }}-mdns
  {{- include "portlease.bundleMetadata" . | nindent 2 }}
data:
  mdns.cjs: {{ .Files.Get "files/mdns.cjs" | toJson }}
