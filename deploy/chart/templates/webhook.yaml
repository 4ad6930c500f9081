apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: portlease
  labels:
    app.kubernetes.io/name: portlease
  {{- with .Values.webhook.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
webhooks:
  - name: assign-ports.portlease.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        namespace: {{ .Release.Namespace | quote }}
        name: portlease
        port: 443
        path: /assign-ports{{ with .Values.webhook.secret }}/{{ . }}{{ end }}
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
