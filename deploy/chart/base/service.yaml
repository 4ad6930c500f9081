apiVersion: v1
kind: Service
metadata:
  name: portlease
  namespace: portlease-system
  labels:
    app.kubernetes.io/name: portlease
spec:
  selector:
    app.kubernetes.io/name: portlease
    app.kubernetes.io/component: server
  ports:
    - { name: https, port: 443, targetPort: https }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: portlease
  namespace: portlease-system
  labels:
    app.kubernetes.io/name: portlease
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: portlease
      app.kubernetes.io/component: server
