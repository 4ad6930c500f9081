# A game server that only your own network can reach, until you share it.
apiVersion: v1
kind: Service
metadata: { name: minecraft }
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
