apiVersion: v1
kind: ServiceAccount
metadata:
  name: portlease
  namespace: portlease-system
  labels:
    app.kubernetes.io/name: portlease
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: portlease
  labels:
    app.kubernetes.io/name: portlease
rules:
  # The writes are for companions. A user's Service is written only through its status.
  - { apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: [""], resources: [services/status], verbs: [patch] }
  # Pods show which ports of a node are in use, and endpoints which nodes have a Service's pods.
  - { apiGroups: [""], resources: [nodes, pods], verbs: [list, watch] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch] }
  # A first config serves only portlease's own class if these show another load balancer.
  # The DaemonSets also show whether kube-router forwards Services.
  - { apiGroups: [apps], resources: [deployments, daemonsets], verbs: [list] }
  # These show whether Cilium or Calico forwards Services in kube-proxy's place.
  - { apiGroups: [""], resources: [configmaps], resourceNames: [cilium-config], verbs: [list] }
  - { apiGroups: [crd.projectcalico.org], resources: [felixconfigurations], verbs: [list] }
  # A companion stays out of a namespace that has a quota on Services.
  - { apiGroups: [""], resources: [resourcequotas], verbs: [list, watch] }
  - { apiGroups: [""], resources: [namespaces], verbs: [get, list] }
  - { apiGroups: [externaldns.k8s.io], resources: [dnsendpoints], verbs: [list, create, update, delete] }
  # For host names. The policy portlease-routes narrows the writes to a Service's own route.
  - { apiGroups: [networking.k8s.io], resources: [ingressclasses], verbs: [list, watch] }
  - { apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, watch, create, update, delete] }
  - { apiGroups: [traefik.io], resources: [ingressroutetcps], verbs: [list, watch, create, update, delete] }
  - { apiGroups: [gateway.networking.k8s.io], resources: [httproutes, tlsroutes], verbs: [list, watch, create, update, delete] }
  - { apiGroups: [gateway.networking.k8s.io], resources: [gateways], verbs: [get, list, watch] }
  - { apiGroups: [gateway.networking.k8s.io], resources: [gatewayclasses], verbs: [get] }
  - { apiGroups: [cert-manager.io], resources: [certificates], verbs: [list, watch] }
  # A host in any of these is taken, and a Service that one leads to gets no name unasked.
  - { apiGroups: [traefik.io], resources: [ingressroutes, traefikservices], verbs: [list, watch] }
  - { apiGroups: [traefik.containo.us], resources: [ingressroutes, ingressroutetcps, traefikservices], verbs: [list, watch] }
  - { apiGroups: [gateway.networking.k8s.io], resources: [grpcroutes, listenersets], verbs: [list, watch] }
  - { apiGroups: [gateway.networking.x-k8s.io], resources: [xlistenersets], verbs: [list, watch] }
  - { apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch] }
  - { apiGroups: [""], resources: [events], verbs: [get, create] }
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [portlease]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: portlease
  labels:
    app.kubernetes.io/name: portlease
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: portlease }
subjects:
  - { kind: ServiceAccount, name: portlease, namespace: portlease-system }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: portlease
  namespace: portlease-system
  labels:
    app.kubernetes.io/name: portlease
rules:
  - { apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update, delete] }
  - { apiGroups: [""], resources: [secrets], verbs: [create] }
  - { apiGroups: [""], resources: [secrets], resourceNames: [portlease-tls], verbs: [get, update] }
  - { apiGroups: [""], resources: [secrets], resourceNames: [portlease-webhook, portlease-webhook-generated], verbs: [get] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [create, update, delete] }
  - { apiGroups: [apps], resources: [daemonsets], verbs: [get, list, watch, create, update, delete] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: portlease
  namespace: portlease-system
  labels:
    app.kubernetes.io/name: portlease
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: portlease }
subjects:
  - { kind: ServiceAccount, name: portlease, namespace: portlease-system }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: portlease-proxy-mode
  namespace: kube-system
  labels:
    app.kubernetes.io/name: portlease
rules:
  # To tell whether kube-proxy runs in IPVS mode. Some distributions name its ConfigMap by a hash.
  - { apiGroups: [""], resources: [configmaps], verbs: [get] }
  - { apiGroups: [apps], resources: [daemonsets], resourceNames: [kube-proxy], verbs: [get] }
  # A DaemonSet of ServiceLB can leave a pod behind for a Service that portlease serves. The policy portlease-objects narrows this.
  - { apiGroups: [""], resources: [pods], verbs: [delete] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: portlease-proxy-mode
  namespace: kube-system
  labels:
    app.kubernetes.io/name: portlease
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: portlease-proxy-mode }
subjects:
  - { kind: ServiceAccount, name: portlease, namespace: portlease-system }
