# On AWS: managed stores, workload identity, the Gateway API, cert-manager and the Prometheus Operator.
image:
  repository: registry.example.com/a2a-hub
publicUrl: https://hub.example.com
trustedProxies: [10.0.0.0/16]
settings:
  A2A_RETENTION: 1209600
  A2A_MAX_STORAGE_BYTES_PER_OWNER: 10737418240

secrets:
  existingSecret: hub-secrets
internalTLS:
  certManager:
    enabled: true

postgres:
  existingSecret: hub-stores
  maxConnections: 500
  ca:
    configMap: postgres-ca
redis:
  existingSecret: hub-stores
s3:
  bucket: example-a2a-hub
  region: eu-west-1
extraCA:
  configMap: store-ca

backup:
  enabled: true
  volume:
    storage: 200Gi

defaults:
  autoscaling:
    enabled: true
  resources:
    requests: {cpu: 500m, memory: 256Mi}
services:
  gateway:
    autoscaling: {minReplicas: 3, maxReplicas: 12}
  router:
    autoscaling: {minReplicas: 3, maxReplicas: 6}
  artifacts:
    serviceAccount:
      annotations:
        eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/a2a-hub-files

httpRoute:
  enabled: true
  # This listener terminates TLS for hub.example.com, and must allow routes from the hub's namespace.
  parentRefs:
    - {name: public, namespace: gateways, sectionName: https}

networkPolicy:
  # The namespace of the Gateway's proxy pods.
  gatewayFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: gateways}}
  metricsFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  egress:
    enabled: true
    postgres:
      - {to: [{ipBlock: {cidr: 10.1.0.0/24}}], ports: [{port: 5432}]}
    redis:
      - {to: [{ipBlock: {cidr: 10.1.1.0/24}}], ports: [{port: 6379}]}
    # S3 and STS.
    s3:
      - ports: [{port: 443}]
    otlp:
      - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
        ports: [{port: 4317}]

telemetry:
  otlp:
    endpoint: http://otel-collector.monitoring:4317
    protocol: grpc
    metrics: false
serviceMonitor:
  enabled: true
prometheusRule:
  enabled: true
