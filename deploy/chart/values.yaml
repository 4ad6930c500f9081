image:
  # In a released chart this is portlease's own image, or your mirror of it. In a clone's it is any Node image, which runs the
  # code that the chart mounts, or an image built from deploy/Dockerfile.
  repository: node
  # Only in a clone's chart. If empty, the exact version in node-images.json, which is Node 22 in a cluster with 32-bit Arm.
  tag: ""
  pullPolicy: IfNotPresent

# By default one replica on a cluster with one node, and otherwise two.
# replicas: 2

# With this memory request the replicas also get a limit of 512Mi, unless you set another.
resources:
  requests:
    cpu: 20m
    memory: 128Mi

# portlease's config. Where it leaves out defaultClass or pools, the stored config's stay. In a new installation portlease
# chooses them to suit the cluster.
config: {}

webhook:
  # The secret at the end of the webhook's path. If empty, portlease makes one.
  secret: ""
  # For cert-manager: {cert-manager.io/inject-ca-from: NAMESPACE/CERTIFICATE}
  annotations: {}

tls:
  # A kubernetes.io/tls Secret for portlease.NAMESPACE.svc. If empty, portlease makes and renews its own certificate.
  secretName: ""

# Runs `portlease node` on each node, which reports the ports that programs there listen on. Its pods use the host's
# network, so the namespace needs the Pod Security level `privileged`.
node:
  enabled: true

# For portlease.dev/publish. It lets portlease read every ConfigMap in the cluster, and write those that it publishes.
publish:
  enabled: true

# A read-only page that lists each LoadBalancer Service, on private addresses only.
page:
  enabled: false

# For a pool whose dataPlane is proxy, or whose addresses name interfaces.
agent:
  enabled: false
  pool: ""
  # Choose the node that has the pool's addresses.
  nodeSelector: {}
  # Runs it as root with only NET_BIND_SERVICE, so that it can listen below port 1024.
  lowPorts: false
  # Health and metrics, on the node's 127.0.0.1.
  healthPort: 10261
