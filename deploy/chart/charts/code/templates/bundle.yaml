{{- range $workload, $mount := .Files.Get "files/bundle.json" | required "the chart has no code: run npm ci in the checkout first" | fromJson }}
{{- range $mount.configMaps }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: { app.kubernetes.io/name: portlease, portlease.dev/bundle: "true" }
immutable: true
binaryData:
  {{ .key }}: {{ $.Files.Get (print "files/" $workload "/" .key) | b64enc }}
{{- end }}
{{- end }}
