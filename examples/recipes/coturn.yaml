# A TURN server. Copy it under another name for a second one: its port and its range then move, and it is told where.
# First: kubectl create secret generic turn --from-literal=secret=...
apiVersion: v1
kind: Service
metadata:
  name: turn
  annotations:
    portlease.dev/port-range: 50000-50199/UDP
    portlease.dev/same-port: 50000-50199
spec:
  type: LoadBalancer
  # TURN grants permissions by a peer's address, so the server must see the real one.
  externalTrafficPolicy: Local
  selector: { app: turn }
  ports:
    - { name: udp, port: 3478, protocol: UDP }
    - { name: tcp, port: 3478, protocol: TCP }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: turn
spec:
  selector:
    matchLabels: { app: turn }
  template:
    metadata:
      labels: { app: turn }
    spec:
      containers:
        - name: coturn
          image: coturn/coturn:4.6
          command:
            - turnserver
            - -n
            - --no-cli
            - --no-tls
            - --no-dtls
            - --log-file=stdout
            - --realm=example.org
            - --use-auth-secret
            - --static-auth-secret=$(SECRET)
            - --relay-ip=$(POD_IP)
            - --external-ip=$(OUTSIDE_HOST)
            - --min-port=$(OUTSIDE_RANGE_50000_FIRST)
            - --max-port=$(OUTSIDE_RANGE_50000_LAST)
            # A client could otherwise relay into the cluster and the LAN.
            - --denied-peer-ip=10.0.0.0-10.255.255.255
            - --denied-peer-ip=172.16.0.0-172.31.255.255
            - --denied-peer-ip=192.168.0.0-192.168.255.255
            - --denied-peer-ip=169.254.0.0-169.254.255.255
          envFrom:
            - configMapRef: { name: turn-outside }
          env:
            - { name: SECRET, valueFrom: { secretKeyRef: { name: turn, key: secret } } }
            - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
