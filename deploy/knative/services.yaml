# The functions. The first also answers /check-config, since both webhooks must be warm. Put the image that you built from
# deploy/Dockerfile in place of each `image: portlease`.
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: assign-ports
  namespace: portlease-system
  labels:
    app.kubernetes.io/part-of: portlease
spec:
  template:
    metadata:
      annotations:
        # A cold start would use up much of the ten seconds that the API server waits.
        autoscaling.knative.dev/min-scale: "1"
    spec:
      serviceAccountName: portlease
      containers:
        - image: portlease
          args: [serve, --no-watch]
          env:
            - { name: PORTLEASE_WEBHOOK_SECRET, valueFrom: { secretKeyRef: { name: portlease-webhook, key: secret } } }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: status-sync
  namespace: portlease-system
  labels:
    app.kubernetes.io/part-of: portlease
    networking.knative.dev/visibility: cluster-local
spec:
  template:
    spec:
      serviceAccountName: portlease
      containers:
        - image: portlease
          args: [serve, --no-watch]
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: release-on-delete
  namespace: portlease-system
  labels:
    app.kubernetes.io/part-of: portlease
    networking.knative.dev/visibility: cluster-local
spec:
  template:
    spec:
      serviceAccountName: portlease
      containers:
        - image: portlease
          args: [serve, --no-watch]
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: sweep
  namespace: portlease-system
  labels:
    app.kubernetes.io/part-of: portlease
    networking.knative.dev/visibility: cluster-local
spec:
  template:
    spec:
      serviceAccountName: portlease
      containers:
        - image: portlease
          args: [serve, --no-watch]
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
