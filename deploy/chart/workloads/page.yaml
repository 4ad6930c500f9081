# For `install --page` and the chart's page.enabled. portlease knows it by its name, and keeps it off the Internet.
apiVersion: v1
kind: Service
metadata:
  name: portlease-page
  namespace: portlease-system
  labels:
    app.kubernetes.io/name: portlease
spec:
  type: LoadBalancer
  loadBalancerClass: portlease.dev/lb
  # A node port would answer on every address of every node.
  allocateLoadBalancerNodePorts: false
  selector:
    app.kubernetes.io/name: portlease
    app.kubernetes.io/component: server
  ports:
    # Not 80, which it would take from an ingress controller that comes later.
    - { name: http, port: 8480, protocol: TCP, targetPort: 8480 }
