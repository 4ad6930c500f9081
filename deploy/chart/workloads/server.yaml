# `portlease install` and the chart both start from this file, and fill in IMAGE.
# With any image but portlease's own, they mount the code, and a script that checks it replaces the command's last word.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: portlease
  namespace: portlease-system
  labels:
    app.kubernetes.io/name: portlease
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: portlease, app.kubernetes.io/component: server }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: portlease, app.kubernetes.io/component: server }
    spec:
      serviceAccountName: portlease
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, seccompProfile: { type: RuntimeDefault } }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: portlease, app.kubernetes.io/component: server }
      containers:
        - name: portlease
          image: IMAGE
          imagePullPolicy: IfNotPresent
          command: [node, /opt/portlease/server.cjs]
          args: [serve, --port=8443, --drain-seconds=5, --self-signed, --secret-path]
          env:
            - { name: PORTLEASE_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
            # glibc would otherwise keep a heap for each of V8's threads, which is about 5 MB in all.
            - { name: MALLOC_ARENA_MAX, value: "1" }
            # glibc's starting value. Left to itself it raises this, and then keeps the large buffers that were freed.
            - { name: MALLOC_MMAP_THRESHOLD_, value: "131072" }
            - { name: PORTLEASE_METRICS_PORT, value: "9464" }
          ports:
            - { name: https, containerPort: 8443 }
            - { name: metrics, containerPort: 9464 }
          startupProbe:
            { httpGet: { path: /healthz, port: https, scheme: HTTPS }, timeoutSeconds: 5, periodSeconds: 1, failureThreshold: 120 }
          readinessProbe: { httpGet: { path: /readyz, port: https, scheme: HTTPS }, timeoutSeconds: 5, periodSeconds: 5 }
          livenessProbe: { httpGet: { path: /healthz, port: https, scheme: HTTPS }, timeoutSeconds: 5, periodSeconds: 20 }
          resources:
            requests: { cpu: 20m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
