apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "portlease.bundle" . }}
  {{- include "portlease.metadata" . | nindent 2 }}
    portlease.dev/bundle: "true"
data:
  start.cjs: {{ .Files.Get "bundle/start.cjs" | quote }}
  node.cjs: {{ .Files.Get "bundle/node.cjs" | toJson }}
{{- /* Client-side apply, as Argo CD does it, copies an object into an annotation of at most 256 KiB. */}}
{{- $text := .Files.Get "bundle/portlease.cjs.br" | b64enc }}
{{- $middle := int (mul (div (len $text) 8) 4) }}
{{- range $index, $part := list (substr 0 $middle $text) (substr $middle (len $text) $text) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "portlease.bundle" $ }}-{{ add1 $index }}
  {{- include "portlease.metadata" $ | nindent 2 }}
    portlease.dev/bundle: "true"
binaryData:
  portlease.cjs.br.{{ add1 $index }}: {{ $part }}
{{- end }}
