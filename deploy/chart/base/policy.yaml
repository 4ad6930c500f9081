# A companion holds a VIP on the pool's address, so whoever could change its spec could take any port there.
# Its metadata and its deletion stay open to all, or the garbage collector would hang.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: portlease-companions
  labels:
    app.kubernetes.io/name: portlease
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [services]
  matchConditions:
    - name: is-or-was-a-companion
      expression: >-
        [object, oldObject].exists(service, service != null && has(service.spec.loadBalancerClass)
        && service.spec.loadBalancerClass == 'portlease.dev/companion')
  validations:
    - expression: >-
        request.userInfo.username in ['system:serviceaccount:portlease-system:portlease']
        || (oldObject != null && object.spec == oldObject.spec)
      reason: Forbidden
      message: only portlease may create a companion or change its spec. Edit the Service that owns it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: portlease-companions
  labels:
    app.kubernetes.io/name: portlease
spec:
  policyName: portlease-companions
  validationActions: [Deny]
