# What calls the functions. The events pass through a Broker, which retries those that are answered with 503.
apiVersion: v1
kind: ServiceAccount
metadata: { name: portlease-events, namespace: portlease-system }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: portlease-events }
rules:
  - { apiGroups: [""], resources: [services, nodes], verbs: [get, list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: portlease-events }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: portlease-events }
subjects:
  - { kind: ServiceAccount, name: portlease-events, namespace: portlease-system }
---
apiVersion: eventing.knative.dev/v1
kind: Broker
metadata: { name: portlease, namespace: portlease-system }
spec:
  delivery: { retry: 5, backoffPolicy: exponential, backoffDelay: PT0.5S }
---
apiVersion: sources.knative.dev/v1
kind: ApiServerSource
metadata: { name: portlease-services, namespace: portlease-system }
spec:
  mode: Reference
  serviceAccountName: portlease-events
  namespaceSelector: {}
  resources:
    - { apiVersion: v1, kind: Service }
    - { apiVersion: v1, kind: Node }
  sink:
    ref: { apiVersion: eventing.knative.dev/v1, kind: Broker, name: portlease }
---
# For svclb pools: a DaemonSet's status changes when its pods become ready.
apiVersion: sources.knative.dev/v1
kind: ApiServerSource
metadata: { name: portlease-daemonsets, namespace: portlease-system }
spec:
  mode: Reference
  serviceAccountName: portlease
  resources:
    - { apiVersion: apps/v1, kind: DaemonSet }
  sink:
    ref: { apiVersion: eventing.knative.dev/v1, kind: Broker, name: portlease }
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: { name: portlease-add, namespace: portlease-system }
spec:
  broker: portlease
  filter:
    attributes: { type: dev.knative.apiserver.ref.add }
  subscriber:
    ref: { apiVersion: serving.knative.dev/v1, kind: Service, name: status-sync }
    uri: /status-sync
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: { name: portlease-update, namespace: portlease-system }
spec:
  broker: portlease
  filter:
    attributes: { type: dev.knative.apiserver.ref.update }
  subscriber:
    ref: { apiVersion: serving.knative.dev/v1, kind: Service, name: status-sync }
    uri: /status-sync
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: { name: portlease-delete, namespace: portlease-system }
spec:
  broker: portlease
  filter:
    attributes: { type: dev.knative.apiserver.ref.delete }
  subscriber:
    ref: { apiVersion: serving.knative.dev/v1, kind: Service, name: release-on-delete }
    uri: /release-on-delete
---
apiVersion: sources.knative.dev/v1
kind: PingSource
metadata: { name: portlease-sweep, namespace: portlease-system }
spec:
  schedule: "* * * * *"
  sink:
    ref: { apiVersion: serving.knative.dev/v1, kind: Service, name: sweep }
    uri: /sweep
