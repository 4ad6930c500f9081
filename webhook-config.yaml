apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: portlease
  labels:
    app.kubernetes.io/name: portlease
webhooks:
  - name: assign-ports.portlease.dev
    admissionReviewVersions: [v1]
    # There is no caBundle here: `portlease serve --self-signed` keeps it, so a GitOps tool sees no drift.
    clientConfig:
      service:
        namespace: portlease-system
        name: portlease
        port: 443
        path: /assign-ports
    # With portlease down every request still goes through, and gets its ports later.
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [services]
        scope: Namespaced
    matchConditions:
      - name: is-a-load-balancer
        expression: has(object.spec.type) && object.spec.type == 'LoadBalancer'
      - name: has-our-class-or-none
        expression: "!has(object.spec.loadBalancerClass) || object.spec.loadBalancerClass == 'portlease.dev/lb'"
