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
      # Node ports and externalIPs can take a leased port, whatever the Service's type or class.
      # One of portlease's annotations on a Service of another type gets a warning.
      - name: may-take-a-port
        expression: >-
          (has(object.spec.type) && object.spec.type == 'LoadBalancer'
          && (!has(object.spec.loadBalancerClass) || object.spec.loadBalancerClass == 'portlease.dev/lb'))
          || has(object.spec.externalIPs) || has(object.spec.healthCheckNodePort)
          || (has(object.spec.ports) && object.spec.ports.exists(port, has(port.nodePort)))
          || (has(object.metadata.annotations) && object.metadata.annotations.exists(key, key.startsWith('portlease.dev/')))
      - name: is-not-a-companion
        expression: "!has(object.spec.loadBalancerClass) || object.spec.loadBalancerClass != 'portlease.dev/companion'"
