# An annotation can be a snippet of the controller's config, so portlease may set only those of its own config, which it
# can't change. CEL can't read YAML, so this asks that the key and each word of the value stand in the config's text.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: portlease-route-annotations
  labels:
    app.kubernetes.io/name: portlease
spec:
  failurePolicy: Fail
  paramKind: { apiVersion: v1, kind: ConfigMap }
  matchConstraints:
    objectSelector:
      matchExpressions: [{ key: portlease.dev/annotated, operator: Exists }]
    resourceRules:
      - { apiGroups: [networking.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [ingresses] }
  matchConditions:
    - name: by-portlease
      expression: request.userInfo.username in ['system:serviceaccount:portlease-system:portlease']
  variables:
    # A comment's line, or an escape such as \n, is matched whole, so that none of it counts as a word.
    - name: pattern
      expression: r'(?m)^[ \t]*#.*|\\.|[-a-z0-9_./]+'
    - name: words
      expression: params.data['config.yaml'].lowerAscii().findAll(variables.pattern).map(word, word.trim())
    - name: unlisted
      expression: >-
        object.metadata.?annotations.orValue({}).filter(key,
        !(key in ['traefik.ingress.kubernetes.io/router.entrypoints', 'kubernetes.io/ingress.class',
        'cert-manager.io/cluster-issuer', 'portlease.dev/configured-annotations'])
        && (oldObject == null || oldObject.metadata.?annotations[?key] != object.metadata.?annotations[?key])
        && !(key + ' ' + object.metadata.annotations[key]).lowerAscii().findAll(variables.pattern).all(word,
        word.matches(r'^\\') || word.trim() in variables.words))
  validations:
    - expression: size(variables.unlisted) == 0
      reason: Forbidden
      messageExpression: >-
        'portlease may set ' + variables.unlisted[0] + ' only as hostNames.routeAnnotations has it. '
        + 'If the config has it, restart the API server, which no longer follows the config'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: portlease-route-annotations
  labels:
    app.kubernetes.io/name: portlease
spec:
  policyName: portlease-route-annotations
  paramRef: { namespace: portlease-system, name: portlease-config, parameterNotFoundAction: Deny }
  validationActions: [Deny]
