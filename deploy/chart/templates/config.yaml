apiVersion: v1
kind: ConfigMap
metadata:
  name: portlease-config
  {{- include "portlease.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "portlease.bundle" . }}
  {{- include "portlease.metadata" . | nindent 2 }}
    portlease.dev/bundle: "true"
data:
  start.cjs: {{ .Files.Get "bundle/start.cjs" | quote }}
  node.cjs: {{ .Files.Get "bundle/node.cjs" | toJson }}
binaryData:
  portlease.cjs.br: {{ .Files.Get "bundle/portlease.cjs.br" | b64enc }}
{{- if .Values.webhook.secret }}
---
apiVersion: v1
kind: Secret
metadata:
  name: portlease-webhook
  {{- include "portlease.metadata" . | nindent 2 }}
data:
  secret: {{ .Values.webhook.secret | b64enc }}
{{- end }}
