# For Argo CD or `helm template`: no generated secrets. Uses an Ingress with a path prefix.
image:
  repository: registry.example.com/a2a-hub
  tag: "0.1.0"
imagePullSecrets: [{name: registry}]
publicUrl: https://api.example.com/hub
trustedProxies: [10.244.0.0/16]

secrets:
  existingSecret: hub-secrets
internalTLS:
  existingSecret: hub-internal-tls

postgres:
  existingSecret: hub-postgres
  key: uri
redis:
  existingSecret: hub-stores
s3:
  endpoint: https://s3.example.com
  bucket: a2a-hub
  existingSecret: hub-stores
extraCA:
  secret: store-ca

defaults:
  # The chart cannot read Secrets under `helm template`, so Reloader restarts the pods when one changes.
  annotations:
    reloader.stakater.com/auto: "true"

ingress:
  enabled: true
  className: traefik
  tlsSecret: api-example-com

telemetry:
  otlp:
    endpoint: https://otlp.example.com
    headersSecret: hub-otlp
