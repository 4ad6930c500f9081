# For `portlease node`. The policy portlease-node narrows its writes to its own node's record.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: portlease-node
  namespace: portlease-system
  labels:
    app.kubernetes.io/name: portlease
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: portlease-node
  namespace: portlease-system
  labels:
    app.kubernetes.io/name: portlease
rules:
  - { apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: portlease-node
  namespace: portlease-system
  labels:
    app.kubernetes.io/name: portlease
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: portlease-node }
subjects:
  - { kind: ServiceAccount, name: portlease-node, namespace: portlease-system }
