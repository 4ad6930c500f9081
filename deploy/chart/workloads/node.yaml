# `portlease install` and the chart both start from this file, and fill in IMAGE.
# With any image but portlease's own, they mount the code, and a script that checks it replaces the command's last word.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: portlease-node
  namespace: portlease-system
  labels:
    app.kubernetes.io/name: portlease
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: portlease, app.kubernetes.io/component: node }
  # A node's record outlasts its pod, so all may restart at once, and a node that is down holds up no upgrade.
  updateStrategy: { rollingUpdate: { maxUnavailable: 100% } }
  template:
    metadata:
      labels: { app.kubernetes.io/name: portlease, app.kubernetes.io/component: node }
    spec:
      serviceAccountName: portlease-node
      enableServiceLinks: false
      hostNetwork: true
      nodeSelector: { kubernetes.io/os: linux }
      tolerations: [{ operator: Exists }]
      terminationGracePeriodSeconds: 5
      securityContext: { runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: node
          image: IMAGE
          imagePullPolicy: IfNotPresent
          # It reads a few files a second, and V8's compilers would add 3 MB.
          command: [node, --jitless, --max-semi-space-size=1, /opt/portlease/node.cjs]
          env:
            - { name: PORTLEASE_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
            - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
            # Lets the sweep delete the node's record once this DaemonSet is gone.
            - { name: PORTLEASE_DAEMONSET, value: "true" }
          resources:
            requests: { cpu: 5m, memory: 32Mi }
            limits: { memory: 128Mi }
          securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
