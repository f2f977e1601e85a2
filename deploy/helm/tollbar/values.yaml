# The image with its tag. In a chart from the repository, set the one built from deploy/docker/Dockerfile.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Required, one of the two: the text of a rule file (--set-file rules=FILE), or the name of your
# own ConfigMap of *.yaml files. Changes apply without a restart.
rules: ""
rulesConfigMap: ""

# More than one needs store.url or divideLimits.
replicaCount: 1
# Without a store, give each replica 1/replicaCount of every limit. It is only as exact as the
# spread of each client's calls over the replicas is even.
divideLimits: false

store:
  # redis://, rediss://, redis+sentinel:// or redis+cluster://. Empty counts in memory.
  url: ""
  user: ""
  # A Secret, and the key in it that holds the password.
  passwordSecret: ""
  passwordKey: password
  # A Secret with ca.crt, for a store whose certificate a private CA signed.
  caSecret: ""
  # local, allow, deny or error.
  onFailure: local

tls:
  # A Secret with tls.crt and tls.key turns on TLS for gRPC.
  secret: ""
  # Demand a client certificate signed by the same Secret's ca.crt.
  verifyClients: false

admin:
  # A Secret with the key `token` adds the admin port to the Service. Without one, the admin page
  # is reached only through kubectl port-forward.
  tokenSecret: ""
  # A Secret with the key `token`, for a second token that only reads, such as a dashboard's.
  readTokenSecret: ""

service:
  # Give DNS a record for each pod, so that Envoy balances calls and checks each pod's health.
  headless: false

# "[::]" in a cluster with IPv6.
listenHost: 0.0.0.0
# A key takes up to 100 bytes, or 250 for a sliding window. Keep resources.limits.memory in step.
maxKeys: 1000000
# How long a stopping pod keeps answering, while Services and Envoy take it out of use.
drainSeconds: 5
shutdownTimeoutSeconds: 10
# Envoy reconnects this often, which brings traffic to new pods behind a ClusterIP.
maxConnectionAge: 5m
logFormat: json
# The decisions that get a line in the log: any of refused, shadow, unmatched, near and blocked.
logDecisions: []

# More flags of `tollbar serve`, and more of the container's variables.
extraArgs: []
extraEnv: []
# More of the pod's volumes and of the container's mounts, for files that those flags name.
extraVolumes: []
extraVolumeMounts: []

# Closes each port to all but the peers listed for it, which read as a NetworkPolicy's `from`:
#   grpc: [{ namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: istio-system } } }]
# The kubelet's probes and kubectl port-forward need no entry.
networkPolicy:
  enabled: false
  from:
    # Envoy.
    grpc: []
    # Prometheus. These peers can also spend any limit, through /json.
    http: []
    admin: []

# No CPU limit: a throttled process pauses for longer than Envoy waits.
resources:
  requests: { cpu: 100m, memory: 128Mi }
  limits: { memory: 512Mi }

# Applies with more than one replica.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# These two need the Prometheus Operator, which finds them by their labels.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
# The alerts cover every tollbar that Prometheus scrapes, so enable them in one release only.
prometheusRule:
  enabled: false
  labels: {}

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
