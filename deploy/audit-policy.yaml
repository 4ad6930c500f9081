# For kube-apiserver's --audit-policy-file, when its audit webhook is what calls status-sync.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    verbs: [create, update, patch, delete, deletecollection]
    resources:
      - { group: "", resources: [services, services/status, nodes] }
      - { group: "", resources: [configmaps], resourceNames: [portlease-config] }
      - { group: apps, resources: [daemonsets, daemonsets/status] }
      - { group: networking.k8s.io, resources: [ingresses, ingresses/status] }
      - group: gateway.networking.k8s.io
        resources: [gateways, httproutes, httproutes/status, grpcroutes, grpcroutes/status, tlsroutes, tlsroutes/status]
      - { group: gateway.networking.k8s.io, resources: [listenersets, listenersets/status] }
      - { group: gateway.networking.x-k8s.io, resources: [xlistenersets, xlistenersets/status] }
      - { group: cert-manager.io, resources: [certificates/status] }
      - { group: traefik.io, resources: [ingressroutes, ingressroutetcps, traefikservices] }
      - { group: traefik.containo.us, resources: [ingressroutes, ingressroutetcps, traefikservices] }
  - level: None
