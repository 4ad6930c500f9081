# A companion holds a VIP on the pool's address, so whoever could change its spec could take any port there,
# and k3s's ServiceLB would empty its status. Its metadata and its deletion stay open to all, or the garbage collector
# would hang. Anyone may create one that forwards nothing, so that a backup can be restored.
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
        resources: [services, services/status]
  matchConditions:
    - name: is-or-was-a-companion
      expression: >-
        [object, oldObject].exists(service, service != null && has(service.spec.loadBalancerClass)
        && service.spec.loadBalancerClass == 'portlease.dev/companion')
  validations:
    - expression: >-
        request.userInfo.username in ['system:serviceaccount:portlease-system:portlease']
        || (oldObject == null
        ? !has(object.spec.externalIPs) && !object.spec.?allocateLoadBalancerNodePorts.orValue(true)
        && object.spec.?ports.orValue([]).all(port, !has(port.nodePort))
        : object.spec == oldObject.spec
        && (object.?status.?loadBalancer.?ingress == oldObject.?status.?loadBalancer.?ingress
        || (has(object.metadata.deletionTimestamp) && !object.?status.?loadBalancer.?ingress.hasValue())))
      reason: Forbidden
      message: only portlease may make a companion forward, or change its spec or status. Edit the Service that owns it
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
---
# The namespace allows privileged pods, so portlease may make only the kind of DaemonSet that the svclb data plane needs.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: portlease-daemonsets
  labels:
    app.kubernetes.io/name: portlease
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [daemonsets] }
  matchConditions:
    - name: by-portlease
      expression: request.userInfo.username in ['system:serviceaccount:portlease-system:portlease']
  variables:
    - name: template
      expression: "(object != null ? object : oldObject).spec.template"
    - name: pod
      expression: variables.template.spec
  validations:
    - expression: "(object != null ? object : oldObject).metadata.name.matches('^portlease-.+-[0-9a-f]{12}$')"
      reason: Forbidden
      message: portlease may write only the DaemonSets of its svclb pools
    # Other labels could make its pods endpoints of the webhook's Service.
    - expression: >-
        object == null || (variables.template.metadata.labels.all(key, key == 'portlease.dev/helper')
        && variables.template.metadata.?annotations.orValue({}).all(key,
        key.startsWith('portlease.dev/') || key == 'kubectl.kubernetes.io/restartedAt'))
      reason: Forbidden
      message: portlease's pods may have only portlease's own labels and annotations
    - expression: >-
        object == null || (!variables.pod.?hostNetwork.orValue(false) && !variables.pod.?hostPID.orValue(false)
        && !variables.pod.?hostIPC.orValue(false) && !has(variables.pod.volumes) && !has(variables.pod.initContainers)
        && !has(variables.pod.resourceClaims) && !has(variables.pod.runtimeClassName)
        && !variables.pod.?automountServiceAccountToken.orValue(true)
        && variables.pod.?serviceAccountName.orValue('default') == 'default')
      reason: Forbidden
      message: portlease's pods may have no host namespace, volume, init container or token
    - expression: >-
        object == null || (['seLinuxOptions', 'seccompProfile', 'appArmorProfile', 'windowsOptions'].all(field,
        !(field in dyn(variables.pod.?securityContext.orValue({}))))
        && variables.pod.?securityContext.?sysctls.orValue([]).all(sysctl,
        sysctl.name in ['net.ipv4.ip_forward', 'net.ipv6.conf.all.forwarding']))
      reason: Forbidden
      message: portlease's pods may set only the two forwarding sysctls
    - expression: >-
        object == null || variables.pod.containers.all(container, !has(container.command) && !has(container.args)
        && !has(container.lifecycle) && !has(container.envFrom)
        && !has(container.livenessProbe) && !has(container.readinessProbe) && !has(container.startupProbe)
        && container.?env.orValue([]).all(variable, !has(variable.valueFrom))
        && dyn(container.?securityContext.orValue({})).all(field, field == 'capabilities')
        && container.?securityContext.?capabilities.?add.orValue([]).all(capability, capability == 'NET_ADMIN'))
      reason: Forbidden
      message: portlease's containers may have no privilege but NET_ADMIN, no command of their own and no Secret
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: portlease-daemonsets
  labels:
    app.kubernetes.io/name: portlease
spec:
  policyName: portlease-daemonsets
  validationActions: [Deny]
---
# RBAC can't tell a companion from a user's Service, or the ledger from the code.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: portlease-objects
  labels:
    app.kubernetes.io/name: portlease
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [services, configmaps, secrets] }
      - { apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods] }
      - { apiGroups: [discovery.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [endpointslices] }
      - { apiGroups: [externaldns.k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [dnsendpoints] }
  matchConditions:
    - name: by-portlease
      expression: request.userInfo.username in ['system:serviceaccount:portlease-system:portlease']
  variables:
    - name: versions
      expression: "[object, oldObject].filter(version, version != null)"
    - name: name
      expression: variables.versions[0].metadata.name
  validations:
    - expression: >-
        request.resource.resource != 'services' || variables.name.matches('^portlease-.+-[0-9a-f]{12}$')
        || (object == null && oldObject.spec.?loadBalancerClass.orValue('') == 'portlease.dev/companion')
        || (object != null && oldObject != null && object.spec == oldObject.spec
        && ['labels', 'annotations', 'ownerReferences', 'finalizers'].all(field,
        dyn(object.metadata)[?field] == dyn(oldObject.metadata)[?field]))
      reason: Forbidden
      message: portlease may write only companions, and the status and managedFields of other Services
    - expression: >-
        request.resource.resource != 'pods' || (variables.name.startsWith('svclb-')
        && oldObject.metadata.?labels.orValue({}).exists(key, key.matches('^svccontroller[.].+/svcname$')))
      reason: Forbidden
      message: portlease may delete only the pods of ServiceLB
    - expression: >-
        request.resource.resource != 'endpointslices' || variables.versions.all(version,
        version.metadata.?labels[?'kubernetes.io/service-name'].orValue('').matches('^portlease-(.+-[0-9a-f]{12}|flush-udp)$'))
      reason: Forbidden
      message: portlease may write only the endpoints of companions
    - expression: >-
        request.resource.resource != 'configmaps' || !(variables.name.startsWith('portlease-bundle-')
        || variables.name == 'kube-root-ca.crt' || (variables.name == 'portlease-config' && oldObject != null))
      reason: Forbidden
      message: portlease may not change its own code or config
    - expression: >-
        !(request.resource.resource == 'dnsendpoints'
        || (request.resource.resource == 'configmaps' && !(request.namespace in ['portlease-system'])))
        || (variables.name.endsWith('-outside')
        && variables.versions.all(version, version.metadata.?labels[?'portlease.dev/published'].hasValue()))
      reason: Forbidden
      message: portlease may write only the ConfigMaps and DNSEndpoints that it publishes
    - expression: >-
        request.resource.resource != 'secrets'
        || (variables.name in ['portlease-tls', 'portlease-webhook-generated'] && object.type in ['kubernetes.io/tls', 'Opaque'])
      reason: Forbidden
      message: portlease may write only the Secret portlease-tls, and that of its webhooks' path
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: portlease-objects
  labels:
    app.kubernetes.io/name: portlease
spec:
  policyName: portlease-objects
  validationActions: [Deny]
---
# An Ingress can name a Secret or carry a snippet of the controller's config, so portlease may write only plain routes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: portlease-routes
  labels:
    app.kubernetes.io/name: portlease
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [networking.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [ingresses] }
      - { apiGroups: [traefik.io], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [ingressroutetcps] }
      - { apiGroups: [gateway.networking.k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [httproutes, tlsroutes] }
  matchConditions:
    - name: by-portlease
      expression: request.userInfo.username in ['system:serviceaccount:portlease-system:portlease']
  variables:
    - name: spec
      expression: dyn(object).spec
  validations:
    - expression: >-
        [object, oldObject].all(version, version == null || (version.metadata.name.endsWith('-outside')
        && version.metadata.?labels[?'portlease.dev/published'].hasValue()))
      reason: Forbidden
      message: portlease may write only the routes that it publishes
    # The policy portlease-route-annotations checks those of an Ingress with this label.
    - expression: >-
        object == null || (request.resource.resource == 'ingresses' && 'portlease.dev/annotated' in object.metadata.labels)
        || object.metadata.?annotations.orValue({}).all(key,
        key in ['traefik.ingress.kubernetes.io/router.entrypoints', 'kubernetes.io/ingress.class', 'cert-manager.io/cluster-issuer']
        || (oldObject != null && oldObject.metadata.?annotations[?key] == object.metadata.?annotations[?key]))
      reason: Forbidden
      message: portlease may set no annotation of a route but its entry points, its class, its issuer and those of the config
    - expression: >-
        object == null || request.resource.resource != 'ingresses'
        || (variables.spec.all(field, field in ['ingressClassName', 'rules', 'tls'])
        && variables.spec.rules.all(rule, rule.?host.orValue('').matches('^[-a-z0-9.]+$')
        && rule.http.paths.all(path, path.path == '/'
        && path.backend.?service.?name.orValue('') + '-outside' == object.metadata.name)))
      reason: Forbidden
      message: portlease's Ingress may only send a whole host to the Service that it is named for
    - expression: >-
        object == null || request.resource.resource != 'ingresses'
        || variables.spec.?tls.orValue([]).all(entry, entry.?secretName.orValue('') == object.metadata.name + '-tls'
        && entry.?hosts.orValue([]) == [variables.spec.rules[0].host])
      reason: Forbidden
      message: portlease's Ingress may name only the Secret SERVICE-outside-tls, and only for its own host
    - expression: >-
        object == null || request.resource.resource != 'ingressroutetcps'
        || (variables.spec.tls.all(field, field == 'passthrough') && variables.spec.tls.passthrough
        && variables.spec.routes.all(route, route.all(field, field in ['match', 'services'])
        && route.match.matches('^HostSNI\\(`[-a-z0-9.]+`\\)$')
        && route.services.all(service, service.all(field, field in ['name', 'port'])
        && service.name + '-outside' == object.metadata.name)))
      reason: Forbidden
      message: portlease's IngressRouteTCP may only pass one host through to the Service that it is named for
    - expression: >-
        object == null || request.resource.group != 'gateway.networking.k8s.io'
        || (variables.spec.all(field, field in ['parentRefs', 'hostnames', 'rules'])
        && variables.spec.parentRefs.all(parent, parent.kind == 'Gateway')
        && size(variables.spec.hostnames) == 1 && variables.spec.hostnames[0].matches('^[-a-z0-9.]+$')
        && variables.spec.rules.all(rule, rule.all(field, field in ['matches', 'backendRefs'])
        && rule.backendRefs.all(backend, backend.all(field, field in ['group', 'kind', 'name', 'port', 'weight'])
        && backend.kind == 'Service' && backend.name + '-outside' == object.metadata.name)))
      reason: Forbidden
      message: portlease's HTTPRoute or TLSRoute may only send one host from a Gateway to the Service that it is named for
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: portlease-routes
  labels:
    app.kubernetes.io/name: portlease
spec:
  policyName: portlease-routes
  validationActions: [Deny]
---
# portlease makes a route again from its Service alone, so a login that was added to one would vanish without a word.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: portlease-route-edits
  labels:
    app.kubernetes.io/name: portlease
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchExpressions: [{ key: portlease.dev/published, operator: Exists }]
    resourceRules:
      - { apiGroups: [networking.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [ingresses] }
      - { apiGroups: [traefik.io], apiVersions: ["*"], operations: [UPDATE], resources: [ingressroutetcps] }
      - { apiGroups: [gateway.networking.k8s.io], apiVersions: ["*"], operations: [UPDATE], resources: [httproutes, tlsroutes] }
  matchConditions:
    - name: by-others
      expression: "!(request.userInfo.username in ['system:serviceaccount:portlease-system:portlease'])"
    - name: stays-portleases
      expression: >-
        object.metadata.name.endsWith('-outside') && object.metadata.?labels[?'portlease.dev/published'].hasValue()
  validations:
    # kubectl and Rancher keep notes of their own in annotations, which no controller reads.
    - expression: >-
        dyn(object).spec == dyn(oldObject).spec && [object, oldObject].all(version,
        version.metadata.?annotations.orValue({}).all(key, key.matches('^(kubectl.kubernetes.io|field.cattle.io)/')
        || oldObject.metadata.?annotations[?key] == object.metadata.?annotations[?key]))
      reason: Forbidden
      message: >-
        portlease writes this route, and would lose your edit. Set the pool's hostNames.routeAnnotations or clusterIssuer.
        Or write a route of your own that leads to the Service:
        portlease then removes this one, unless the Service has portlease.dev/host with another name
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: portlease-route-edits
  labels:
    app.kubernetes.io/name: portlease
spec:
  policyName: portlease-route-edits
  validationActions: [Deny]
---
# portlease keeps the caBundle and the path up to date. Any other change could send every request in the cluster to it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: portlease-webhook
  labels:
    app.kubernetes.io/name: portlease
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  matchConditions:
    - name: by-portlease
      expression: request.userInfo.username in ['system:serviceaccount:portlease-system:portlease']
  validations:
    - expression: >-
        ['labels', 'annotations', 'ownerReferences', 'finalizers'].all(field,
        dyn(object.metadata)[?field] == dyn(oldObject.metadata)[?field])
        && object.?webhooks.orValue([]).map(hook, hook.name) == oldObject.?webhooks.orValue([]).map(hook, hook.name)
        && object.?webhooks.orValue([]).all(hook, oldObject.webhooks.exists(old, old.name == hook.name
        && hook.clientConfig.?url == old.clientConfig.?url
        && ['namespace', 'name', 'port'].all(field,
        dyn(hook.clientConfig).?service[?field] == dyn(old.clientConfig).?service[?field])
        && size(dyn(hook)) == size(dyn(old))
        && dyn(hook).all(field, field == 'clientConfig' || dyn(hook)[?field] == dyn(old)[?field])))
      reason: Forbidden
      message: portlease may change only the caBundle and the path of its webhook
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: portlease-webhook
  labels:
    app.kubernetes.io/name: portlease
spec:
  policyName: portlease-webhook
  validationActions: [Deny]
---
# `portlease node` runs on every node, so a node that is broken into must not get the ledger, the config or the code.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: portlease-node
  labels:
    app.kubernetes.io/name: portlease
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [configmaps] }
  matchConditions:
    - name: by-portlease
      expression: request.userInfo.username == 'system:serviceaccount:portlease-system:portlease-node'
  variables:
    - name: nodes
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
  validations:
    - expression: >-
        object != null && object.metadata.name.startsWith('portlease-node-')
        && variables.nodes.all(node, object.metadata.name == 'portlease-node-' + node)
        && object.metadata.?labels.orValue({}) == {'portlease.dev/used-ports': 'node'}
      reason: Forbidden
      message: portlease node may write only its own node's record
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: portlease-node
  labels:
    app.kubernetes.io/name: portlease
spec:
  policyName: portlease-node
  validationActions: [Deny]
