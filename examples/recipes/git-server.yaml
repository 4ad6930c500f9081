# Port 22 is the node's own, so this one moves. Gitea is told, and prints clone URLs that work.
apiVersion: v1
kind: Service
metadata:
  name: git
  annotations: { portlease.dev/publish: "true" }
spec:
  type: LoadBalancer
  selector: { app: git }
  ports: [{ name: ssh, port: 22 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: git }
spec:
  selector: { matchLabels: { app: git } }
  template:
    metadata: { labels: { app: git } }
    spec:
      containers:
        - name: git
          image: gitea/gitea:1
          env:
            - { name: SSH_LISTEN_PORT, value: "22" }
            - name: GITEA__server__SSH_DOMAIN
              valueFrom: { configMapKeyRef: { name: git-outside, key: OUTSIDE_HOST } }
            - name: GITEA__server__SSH_PORT
              valueFrom: { configMapKeyRef: { name: git-outside, key: OUTSIDE_PORT_SSH } }
