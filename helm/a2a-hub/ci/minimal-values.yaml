# External stores, generated secrets, and agents inside the cluster.
postgres:
  existingSecret: hub-stores
redis:
  existingSecret: hub-stores
s3:
  endpoint: https://s3.example.com
  bucket: a2a-hub
  existingSecret: hub-stores
