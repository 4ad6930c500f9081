{{- /* Closes every port before Helm deletes the rest. A plain apply of helm template's output would run it at once. */}}
{{- define "portlease.uninstallMetadata" -}}
name: portlease-uninstall
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-weight: {{ . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if include "portlease.seesCluster" . }}
{{- $namespace := .Release.Namespace | quote }}
{{- $server := (include "portlease.workload" (list . "server") | fromYaml).spec.template.spec }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "portlease.uninstallMetadata" 0 | nindent 2 }}
  namespace: {{ $namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "portlease.uninstallMetadata" 0 | nindent 2 }}
rules:
  - { apiGroups: [""], resources: [services, events, configmaps], verbs: [get, list, delete] }
  - { apiGroups: [""], resources: [services/status], verbs: [patch] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, delete] }
  - { apiGroups: [externaldns.k8s.io], resources: [dnsendpoints], verbs: [list, delete] }
  - { apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, delete] }
  - { apiGroups: [traefik.io], resources: [ingressroutetcps], verbs: [list, delete] }
  - { apiGroups: [gateway.networking.k8s.io], resources: [httproutes, tlsroutes], verbs: [list, delete] }
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [portlease]
    verbs: [delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [portlease-keep-alive]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "portlease.uninstallMetadata" 0 | nindent 2 }}
  namespace: {{ $namespace }}
rules:
  - { apiGroups: [apps], resources: [deployments, daemonsets], verbs: [list, delete] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, delete] }
  - { apiGroups: [""], resources: [pods], verbs: [list] }
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [portlease-tls, portlease-webhook, portlease-webhook-generated]
    verbs: [delete]
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "portlease.uninstallMetadata" 1 | nindent 2 }}
  {{- if eq $kind "Role" }}
  namespace: {{ $namespace }}
  {{- end }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: portlease-uninstall }
subjects:
  - { kind: ServiceAccount, name: portlease-uninstall, namespace: {{ $namespace }} }
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "portlease.uninstallMetadata" 2 | nindent 2 }}
  namespace: {{ $namespace }}
spec:
  backoffLimit: 2
  template:
    spec:
      serviceAccountName: portlease-uninstall
      restartPolicy: Never
      enableServiceLinks: false
      securityContext: {{ toJson $server.securityContext }}
      containers:
        - name: take-down
          {{- include "portlease.container" . | nindent 10 }}
          args: [take-down]
          securityContext: {{ toJson (first $server.containers).securityContext }}
      volumes: {{ $server.volumes | default list | toJson }}
{{- end }}
