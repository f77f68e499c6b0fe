# Build it from deploy/Dockerfile, and push it where your cluster can pull it.
image: toolgate:0.1.0
imagePullSecrets: []

replicas: 3

etcd:
  endpoints: [http://etcd:2379]
  prefix: /toolgate
  # A user, and the Secret whose key `password` is that user's.
  user: ""
  passwordSecret: ""
  # A Secret with `ca.crt`, and one of type kubernetes.io/tls to present to etcd.
  caSecret: ""
  certSecret: ""

# The text of the settings file: --set-file settings=toolgate.toml. Empty: the chart's settings.toml.
settings: ""

# A Secret with the key `cluster-secret`. The settings must then hold your own credentials.
# Empty: the chart makes that secret and an admin key, and keeps both over upgrades. Keeping them
# needs a live cluster, so with `helm template` or Argo CD name a Secret here, and each provider's tokenSecret.
existingSecret: ""

# A Secret of type kubernetes.io/tls, to serve TLS with.
tlsSecret: ""
# For the providers below, if that certificate's authority is private: a Secret with `ca.crt`.
tlsCaSecret: ""

# How long a pod goes on serving while its Service forgets it.
preStopSeconds: 5
# At least preStopSeconds, plus cluster.handover and limits.shutdown_grace of the settings, plus 3.
terminationGracePeriodSeconds: 45

# Whether the pods' addresses are IPv6.
ipv6: false

service:
  type: ClusterIP
  port: 7400

# The limit leaves room above limits.bytes_in_flight, which is 512 MiB by default.
resources:
  requests: { cpu: 250m, memory: 256Mi }
  limits: { memory: 2Gi }

env: []
podAnnotations: {}
nodeSelector: {}
tolerations: []

# Providers to run beside the nodes, by name. Each is a Deployment, and has a `kind` or a `command`.
providers: {}
#  web:
#    kind: web                  # as in `toolgate provide KIND`
#    args: [--searxng=http://searxng:8080]
#    replicas: 2
#  maths:
#    image: maths:1             # a provider of your own, which takes --gateway and TOOLGATE_TOKEN
#    command: [python, /app/maths.py]
#  servers:
#    kind: mcp
#    servers: ""                # the text of a servers file: --set-file providers.servers.servers=FILE
#    image: ""                  # one that also has the programs which that file starts
#    key: { secrets: [github] } # fields of its key, beside those that its kind needs
#    tokenSecret: ""            # a Secret whose key `token` is a key of your own, in place of that
#    gateway: ""                # by default the Service; with TLS, a name that the certificate has
#    # Also env, envFrom, resources, volumes, volumeMounts and podAnnotations, as Kubernetes has them.
