# A torrent client announces the port that it listens on, so it listens on the outside number.
apiVersion: v1
kind: Service
metadata:
  name: torrent
  annotations: { portlease.dev/same-port: "51413" }
spec:
  type: LoadBalancer
  selector: { app: torrent }
  ports:
    - { name: peer, port: 51413 }
    - { name: peer-udp, port: 51413, protocol: UDP }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: torrent }
spec:
  selector: { matchLabels: { app: torrent } }
  template:
    metadata: { labels: { app: torrent } }
    spec:
      containers:
        - name: transmission
          image: linuxserver/transmission
          env:
            - name: PEERPORT
              valueFrom: { configMapKeyRef: { name: torrent-outside, key: OUTSIDE_PORT_PEER } }
