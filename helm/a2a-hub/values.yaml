# The reference for this chart. docs/kubernetes.md is the guide, and ci/ has complete examples.
# The minimum configuration is `trial.enabled=true`, or the three stores below.

# ---- The hub ----

image:
  # No image is published: build deploy/Dockerfile and push it to your registry.
  repository: a2a-hub
  # Default: the chart's appVersion. A digest (sha256:…) overrides the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
# The image pull Secrets of every pod, as [{name: …}].
imagePullSecrets: []

# The hub's external URL, such as https://hub.example.com. It may have a path prefix. The Ingress and the
# HTTPRoute take their host and path from it. Default: the gateway's Service, for agents inside the cluster.
# A loopback URL, for `kubectl port-forward`, needs settings.A2A_ALLOW_LOOPBACK_URL.
publicUrl: ""

# CIDRs of the proxies whose X-Forwarded-For is trusted: usually the pod network of the Gateway.
# Required with `httpRoute` or `ingress`, or all clients would share one registration rate limit and login lockout.
trustedProxies: []

admission:
  # Who can register an agent: jwt, allowlist, open or closed. See docs/security.md.
  mode: jwt
  # Owner names, for the mode allowlist.
  allowlist: []

# Lifetimes, limits and the other variables of docs/settings.md that have no dedicated key in this file.
#   A2A_RETENTION: 604800
#   A2A_PUSH_ALLOW: 10.20.0.0/16
#   AWS_REQUEST_CHECKSUM_CALCULATION: when_required
settings: {}

# ---- Secrets ----

secrets:
  # An existing Secret with the keys below, each a different value from `openssl rand -hex 32`. If empty, the chart
  # creates NAME-generated, reuses it on each upgrade and retains it on uninstall.
  # Required when rendering without cluster access, as Argo CD and `helm template` do.
  existingSecret: ""
  # Allows such a render without existingSecret, or with `trial`. Every render then has new secrets, so use this only
  # to inspect the output or to apply it once.
  generateOffline: false
  # `key` signs. `secondaryKey` only verifies, which allows rotation without an outage.
  internalToken: {key: A2A_INTERNAL_TOKEN, secondaryKey: ""}
  secretKey: {key: A2A_SECRET_KEY, secondaryKey: ""}
  ownerJwtSecret: {key: A2A_OWNER_JWT_SECRET, secondaryKey: ""}
  # An empty key disables the admin API.
  adminToken: {key: A2A_ADMIN_TOKEN}

# Mutual TLS between the five services, from one of two sources. Renewed certificates need no restart.
internalTLS:
  # A Secret with tls.crt, tls.key and ca.crt. The certificate needs server and client usage, and the names
  # NAME-{identity,directory,router,artifacts}{,-fallback}.NAMESPACE.svc.cluster.local.
  existingSecret: ""
  certManager:
    # A certificate for each service.
    enabled: false
    # {name, kind, group} of an issuer that populates ca.crt. Default: a CA that only this release uses.
    issuerRef: {}

# ---- Stores ----

postgres:
  # A Secret that contains postgres://USER:PASSWORD@HOST[,HOST]/DATABASE?sslmode=verify-full.
  existingSecret: ""
  key: A2A_DATABASE_URL
  # The Postgres connections available to the hub. The chart rejects replica counts that could exceed this number.
  maxConnections: 200
  # The server's CA, in a ConfigMap or a Secret. It makes verify-full the default sslmode. Only Postgres uses it.
  ca:
    configMap: ""
    secret: ""
    key: ca.crt
  # A Secret with the tls.crt and tls.key of a client certificate. Renewal needs no restart.
  clientCertificateSecret: ""

redis:
  # A Secret that contains one of these URLs. Without TLS, the scheme starts with redis instead of rediss.
  #   rediss://:PASSWORD@HOST:6379/0
  #   rediss+sentinel://:PASSWORD@HOST:26379,HOST:26379/MASTER
  #   rediss+cluster://:PASSWORD@HOST:6379,HOST:6379
  existingSecret: ""
  key: A2A_REDIS_URL

s3:
  bucket: ""
  region: ""
  # The endpoint URL of an S3-compatible store other than AWS.
  endpoint: ""
  # A Secret with static keys. For workload identity leave it empty, and see services.artifacts.serviceAccount.
  existingSecret: ""
  accessKeyIdKey: AWS_ACCESS_KEY_ID
  secretAccessKeyKey: AWS_SECRET_ACCESS_KEY

# PEM certificates to trust in addition to the image's, for stores with a private CA. Name a ConfigMap or a Secret.
extraCA:
  configMap: ""
  secret: ""
  key: ca.crt

# One small Postgres, Redis and MinIO instead of the stores above. They have no replica or TLS.
trial:
  enabled: false
  # Default: the cluster's default StorageClass.
  storageClass: ""
  postgres:
    image: docker.io/library/postgres:17.12-alpine3.25
    storage: 2Gi
    resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 1Gi}}
  redis:
    image: docker.io/library/redis:8.12.2-alpine3.23
    resources: {requests: {cpu: 25m, memory: 32Mi}, limits: {memory: 256Mi}}
  s3:
    # MinIO no longer publishes images, and this build has no version tags. Any image with `minio` on its PATH works.
    image: cgr.dev/chainguard/minio@sha256:cff197fef764642223ef9f4444c903d51aee9b544a7be8bc007fef6b7b00d136
    storage: 5Gi
    resources: {requests: {cpu: 50m, memory: 256Mi}, limits: {memory: 1Gi}}

# ---- Backups (docs/backup.md) ----

# A CronJob that runs `a2a-hub backup`. To reach the bucket, its pod has the ServiceAccount, extraEnv, extraVolumes and
# extraVolumeMounts of services.artifacts.
backup:
  enabled: false
  schedule: "0 3 * * *"
  timeZone: Etc/UTC
  # The number of backups to retain. They share unchanged files as hard links.
  keep: 7
  # Writes the hub's secrets into each backup, unencrypted. A restore requires the same A2A_SECRET_KEY.
  includeSecrets: true
  # Seconds after which a backup is terminated, so that it cannot block later ones.
  activeDeadlineSeconds: 21600
  volume:
    # A PersistentVolumeClaim. If empty, the chart creates NAME-backup and retains it on uninstall.
    existingClaim: ""
    # Default: the cluster's default StorageClass.
    storageClass: ""
    storage: 20Gi
  # The restore Job also uses these three values.
  resources: {requests: {cpu: 100m, memory: 128Mi}, limits: {memory: 1Gi}}
  podLabels: {}
  podAnnotations: {}

# Removes the five Deployments and the CronJob, and runs `a2a-hub restore` as a hook. helm/restore.sh enables this for
# one revision.
restore:
  enabled: false
  # The name of a backup on the backup volume, such as 20270110T030000.000Z. Default: the newest.
  backup: ""
  # For a database that was restored by other means. It reads no backup.
  inPlace: false
  # Keeps agent and guest tokens valid, including those that were revoked after the backup.
  keepTokens: false

# ---- Pods ----

# Default values for the five services. The Jobs, the test and the trial stores also use these security contexts,
# nodeSelector and tolerations.
defaults:
  # Ignored if `autoscaling.enabled` is true.
  replicas: 2
  autoscaling:
    # Requires the Kubernetes metrics API.
    enabled: false
    minReplicas: 2
    maxReplicas: 4
    # Percent of the CPU request.
    targetCPU: 70
    # Additional entries for the HorizontalPodAutoscaler's `metrics`.
    extraMetrics: []
    # Removing a pod closes its streams, so scale down slowly.
    behavior:
      scaleDown:
        stabilizationWindowSeconds: 600
        policies: [{type: Pods, value: 1, periodSeconds: 120}]
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  # Worker threads. If unset, a process starts one per core of its node.
  threads: 4
  # Seconds for which a pod continues to serve after SIGTERM. An internal service notifies its callers immediately, so
  # this only has to cover their calls in progress and the update of the Service. The grace period is 10 s longer.
  drainSeconds: 5
  probes:
    startup: {periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 30}
    readiness: {periodSeconds: 3, timeoutSeconds: 3, failureThreshold: 3}
    liveness: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
  # A constraint without a labelSelector counts the service's pods of one version.
  topologySpreadConstraints:
    - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
    - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  # Deployment annotations, for example for a controller that restarts it when a Secret changes.
  annotations: {}
  # Each service has its own ServiceAccount, with no permissions and no mounted token.
  serviceAccount:
    create: true
    # Default: the Deployment's name. Required if `create` is false.
    name: ""
    annotations: {}
  # These two contexts satisfy the restricted Pod Security level. On OpenShift set the three ids to null.
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# Per-service overrides of any key of `defaults`. Maps are merged and lists are replaced.
services:
  gateway:
    # Must exceed the time that proxies and load balancers take to deregister the pod.
    drainSeconds: 15
    # The gateway may buffer A2A_MAX_BUFFERED_BYTES of requests and A2A_MAX_BUFFERED_RESPONSE_BYTES of responses
    # (512 MiB each), in addition to its connections.
    resources: {limits: {memory: 2Gi}}
  identity: {}
  directory: {}
  router: {}
  artifacts:
    # Configure workload identity here, so that no other service can access the bucket.
    #   annotations: {eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/a2a-hub-files}
    serviceAccount: {}
    # Uploads in progress buffer at most 800 MiB.
    resources: {limits: {memory: 2Gi}}

# `a2a-hub migrate`, as one Job per revision. New pods are not ready until their schema is migrated.
# Before upgrading from format 1, stop all pods: see docs/kubernetes.md.
migration:
  # Disable it only if you run the command yourself.
  enabled: true
  # A2A_MIGRATION_TIMEOUT: how long each attempt waits for Postgres and for locks. 0 is unlimited.
  timeoutSeconds: 300
  # Further attempts, with exponential backoff.
  backoffLimit: 4
  resources: {requests: {cpu: 50m, memory: 64Mi}, limits: {memory: 256Mi}}
  # Annotations of the Job and of its pod. The hook that awaits the Job after an upgrade has only the latter.
  annotations: {}
  podAnnotations: {}

# The pod that `helm test` runs.
test:
  image: docker.io/curlimages/curl:8.16.0

# ---- Network ----

# The gateway's Service: HTTP/1.1, HTTP/2 and gRPC on one port, without TLS.
service:
  type: ClusterIP
  port: 80
  annotations: {}
  # Local preserves client addresses behind a LoadBalancer or NodePort.
  externalTrafficPolicy: ""
  loadBalancerSourceRanges: []

# A second Service for gRPC, created with `ingress` or `httpRoute`. Proxies connect to it by HTTP/2.
grpc:
  enabled: true
  serviceAnnotations:
    traefik.ingress.kubernetes.io/service.serversscheme: h2c

# Gateway API.
httpRoute:
  enabled: false
  # The Gateways to attach to, as [{name, namespace, sectionName}].
  parentRefs: []
  annotations: {}
  # 0s disables the timeout, as streams require. Set it to null if your implementation rejects `timeouts`.
  timeouts: {request: 0s}

# For a cluster without the Gateway API.
ingress:
  enabled: false
  className: ""
  # The certificate for the host of `publicUrl`. Leave it empty if TLS terminates before the controller, or to use
  # the controller's default certificate.
  tlsSecret: ""
  # Streams and uploads must not be buffered, and a long poll can be idle for 60 s. These annotations configure the
  # retired ingress-nginx and controllers that emulate it. The hub limits body sizes itself.
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"
  # For the second Ingress, which has gRPC's paths. It does not inherit the annotations above.
  grpcAnnotations:
    nginx.ingress.kubernetes.io/backend-protocol: GRPC
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"

# A policy for each service and trial store. An internal service accepts connections only from its callers.
networkPolicy:
  enabled: true
  # Peers that may connect to the gateway, such as the proxy's pods. Default: all.
  gatewayFrom: []
  # Peers that may scrape metrics. Default: none. Required with `serviceMonitor`.
  metricsFrom: []
  egress:
    # Restricts each pod's outbound connections to the services that it calls and the rules below.
    enabled: false
    # Egress rules for every pod.
    dns:
      - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    # Egress rules for the pods that use each store. Required unless `trial` is enabled. For workload identity, `s3`
    # must also allow the token service: STS, or the node's agent with EKS Pod Identity. `redis` must allow every
    # node, and any Sentinels.
    postgres: []
    redis: []
    s3: []
    # Egress rules for the five services. Required with `telemetry.otlp.endpoint`.
    otlp: []
    # Egress rules for the router (webhooks) and the gateway (remote agents). Add the networks in A2A_PUSH_ALLOW.
    webhooks:
      - to:
          - ipBlock:
              cidr: 0.0.0.0/0
              except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
          - ipBlock: {cidr: "2000::/3"}

# The bind address. Set it to "[::]" on an IPv6 cluster.
listenAddress: 0.0.0.0
clusterDomain: cluster.local

# ---- Telemetry (docs/operations.md) ----

telemetry:
  # The value of RUST_LOG.
  logLevel: info
  otlp:
    # A collector, such as http://otel-collector.monitoring:4318. If empty, export is disabled.
    endpoint: ""
    # http/protobuf or grpc.
    protocol: http/protobuf
    traces: true
    # The fraction of new traces that is sampled. A caller's sampling decision takes precedence.
    sampleRatio: 0.1
    # Disable it if Prometheus also scrapes the metrics.
    metrics: true
    # Attributes in addition to the service, pod and namespace, such as {deployment.environment.name: staging}.
    resourceAttributes: {}
    # A Secret that contains OTEL_EXPORTER_OTLP_HEADERS.
    headersSecret: ""
    headersKey: OTEL_EXPORTER_OTLP_HEADERS

# For the Prometheus Operator. `labels` are those by which your Prometheus selects each object.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
  metricRelabelings: []
# The alerts of files/alerts.yaml. They cover every hub that a Prometheus scrapes, so enable them in only one release.
prometheusRule:
  enabled: false
  labels: {}

# ---- Names ----

# The prefix of every object's name, NAME above. Default: RELEASE-a2a-hub, or RELEASE if that contains a2a-hub.
fullnameOverride: ""
# Labels added to every object and pod.
commonLabels: {}
