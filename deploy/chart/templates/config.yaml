apiVersion: v1
kind: ConfigMap
metadata:
  name: portlease-config
  {{- include "portlease.metadata" . | nindent 2 }}
data:
  config.yaml: |
    # Helm owns this ConfigMap. Change the release's `config` value instead, or the next upgrade undoes your edit.
    {{- toYaml .Values.config | nindent 4 }}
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
