# For the ConfigMaps that portlease.dev/publish asks for. The policy portlease-objects narrows the writes to those.
# RBAC can't narrow the reads, so `install --no-publish` and the chart's publish.enabled leave this file out.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: portlease-publish
  labels:
    app.kubernetes.io/name: portlease
rules:
  - { apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, update, delete] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: portlease-publish
  labels:
    app.kubernetes.io/name: portlease
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: portlease-publish }
subjects:
  - { kind: ServiceAccount, name: portlease, namespace: portlease-system }
