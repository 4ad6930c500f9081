# For the Prometheus Operator. Add the labels that your Prometheus's podMonitorSelector asks for.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: portlease
  namespace: portlease-system
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: portlease, app.kubernetes.io/component: server }
  podMetricsEndpoints:
    - port: metrics
