# `portlease install` and the chart both start from this file.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: portlease
  labels:
    app.kubernetes.io/name: portlease
webhooks:
  - name: check-config.portlease.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        namespace: portlease-system
        name: portlease
        port: 443
        path: /check-config
    # The config can still be changed while portlease is down.
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 10
    namespaceSelector:
      matchLabels: { kubernetes.io/metadata.name: portlease-system }
    objectSelector:
      matchExpressions: [{ key: portlease.dev/ledger, operator: DoesNotExist }]
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [configmaps]
        scope: Namespaced
    matchConditions:
      - name: is-the-config
        expression: request.name == 'portlease-config'
      - name: is-not-by-portlease
        expression: request.userInfo.username != 'system:serviceaccount:portlease-system:portlease'
