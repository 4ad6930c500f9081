# Each pod has a Service of its own, and announces that Service's outside ports to the cluster and its clients.
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: redis }
spec:
  replicas: 3
  serviceName: redis
  podManagementPolicy: Parallel
  selector: { matchLabels: { app: redis } }
  template:
    metadata: { labels: { app: redis } }
    spec:
      containers:
        - name: redis
          image: redis:7
          command:
            - sh
            - -c
            - |
              cd "/outside/$(hostname)"
              exec redis-server --dir /data --cluster-enabled yes --requirepass "$PASSWORD" \
                --cluster-announce-ip "$(cat OUTSIDE_HOST)" \
                --cluster-announce-port "$(cat OUTSIDE_PORT_CLIENT)" \
                --cluster-announce-bus-port "$(cat OUTSIDE_PORT_BUS)"
          env:
            - { name: PASSWORD, valueFrom: { secretKeyRef: { name: redis, key: password } } }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: redis-0, mountPath: /outside/redis-0 }
            - { name: redis-1, mountPath: /outside/redis-1 }
            - { name: redis-2, mountPath: /outside/redis-2 }
      # A pod template can't name a ConfigMap after its pod, so each pod mounts all three.
      volumes:
        - { name: data, emptyDir: {} }
        - { name: redis-0, configMap: { name: redis-0-outside } }
        - { name: redis-1, configMap: { name: redis-1-outside } }
        - { name: redis-2, configMap: { name: redis-2-outside } }
---
apiVersion: v1
kind: Service
metadata:
  name: redis-0
  annotations: { portlease.dev/publish: "true" }
spec:
  type: LoadBalancer
  selector: { statefulset.kubernetes.io/pod-name: redis-0 }
  ports: [{ name: client, port: 6379 }, { name: bus, port: 16379 }]
---
apiVersion: v1
kind: Service
metadata:
  name: redis-1
  annotations: { portlease.dev/publish: "true" }
spec:
  type: LoadBalancer
  selector: { statefulset.kubernetes.io/pod-name: redis-1 }
  ports: [{ name: client, port: 6379 }, { name: bus, port: 16379 }]
---
apiVersion: v1
kind: Service
metadata:
  name: redis-2
  annotations: { portlease.dev/publish: "true" }
spec:
  type: LoadBalancer
  selector: { statefulset.kubernetes.io/pod-name: redis-2 }
  ports: [{ name: client, port: 6379 }, { name: bus, port: 16379 }]
