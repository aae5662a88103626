# An evaluation hub with bundled stores and one pod per service. Connect with `kubectl port-forward`.
trial:
  enabled: true
# Card and file URLs use the forwarded port. For agents in the cluster, remove `publicUrl` and `settings`.
publicUrl: http://127.0.0.1:8123
settings:
  A2A_ALLOW_LOOPBACK_URL: true
admission:
  mode: open
defaults:
  replicas: 1
