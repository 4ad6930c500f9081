# Friends type mc.example.org, whichever port this server gets. The pool must allow the domain and the router.
apiVersion: v1
kind: Service
metadata:
  name: minecraft
  annotations:
    portlease.dev/router: game
    portlease.dev/srv: game=_minecraft._tcp.mc.example.org
spec:
  type: LoadBalancer
  selector: { app: minecraft }
  ports: [{ name: game, port: 25565 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: minecraft }
spec:
  selector: { matchLabels: { app: minecraft } }
  template:
    metadata: { labels: { app: minecraft } }
    spec:
      containers:
        - name: minecraft
          image: itzg/minecraft-server
          env:
            # Read Minecraft's licence, then set this to "TRUE".
            - { name: EULA, value: "FALSE" }
