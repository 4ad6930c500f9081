{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: portlease-agent
  {{- include "portlease.metadata" . | nindent 2 }}
spec:
  # A pool has one agent, and two could not share its ports.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: {{ include "portlease.labels" "agent" }}
  template:
    metadata:
      labels: {{ include "portlease.labels" "agent" }}
    spec:
      serviceAccountName: portlease
      enableServiceLinks: false
      hostNetwork: true
      nodeSelector: {{ toJson $agent.nodeSelector }}
      securityContext:
        runAsNonRoot: {{ not $agent.lowPorts }}
        {{- if or $agent.lowPorts (not (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
        runAsUser: {{ ternary 0 1000 $agent.lowPorts }}
        {{- end }}
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: agent
          {{- include "portlease.container" . | nindent 10 }}
          args:
            - agent
            - --port={{ $agent.healthPort }}
            {{- with $agent.pool }}
            - {{ print "--pool=" . | quote }}
            {{- end }}
          startupProbe:
            { httpGet: { host: 127.0.0.1, path: /healthz, port: {{ $agent.healthPort }} }, periodSeconds: 1, failureThreshold: 300 }
          livenessProbe: { httpGet: { host: 127.0.0.1, path: /healthz, port: {{ $agent.healthPort }} }, timeoutSeconds: 10 }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL], add: [{{ if $agent.lowPorts }}NET_BIND_SERVICE{{ end }}] }
      volumes: {{ (include "portlease.workload" (list . "server") | fromYaml).spec.template.spec.volumes | default list | toJson }}
{{- end }}
