apiVersion: apps/v1
kind: Deployment
metadata:
  name: portlease
  {{- include "portlease.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{ include "portlease.labels" "server" }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: {{ include "portlease.labels" "server" }}
      {{- with .Values.webhook.secret }}
      annotations:
        portlease.dev/secret-digest: {{ sha256sum . | trunc 10 | quote }}
      {{- end }}
    spec:
      serviceAccountName: portlease
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, seccompProfile: { type: RuntimeDefault } }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ include "portlease.labels" "server" }}
      containers:
        - name: portlease
          {{- include "portlease.container" . | nindent 10 }}
            {{- if .Values.webhook.secret }}
            - { name: PORTLEASE_WEBHOOK_SECRET, valueFrom: { secretKeyRef: { name: portlease-webhook, key: secret } } }
            {{- end }}
          args:
            - serve
            - --port=8443
            - --drain-seconds=5
            {{- if .Values.tls.secretName }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- else }}
            - --self-signed
            {{- end }}
          ports:
            - { name: https, containerPort: 8443 }
          startupProbe:
            { httpGet: { path: /healthz, port: https, scheme: HTTPS }, timeoutSeconds: 5, periodSeconds: 1, failureThreshold: 120 }
          readinessProbe: { httpGet: { path: /readyz, port: https, scheme: HTTPS }, timeoutSeconds: 5, periodSeconds: 5 }
          livenessProbe: { httpGet: { path: /healthz, port: https, scheme: HTTPS }, timeoutSeconds: 5, periodSeconds: 20 }
          securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: bundle, mountPath: /bundle, readOnly: true }
            {{- if .Values.tls.secretName }}
            - { name: tls, mountPath: /tls, readOnly: true }
            {{- end }}
      volumes:
        - { name: bundle, configMap: { name: {{ include "portlease.bundle" . }} } }
        {{- with .Values.tls.secretName }}
        - { name: tls, secret: { secretName: {{ quote . }} } }
        {{- end }}
