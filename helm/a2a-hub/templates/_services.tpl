{{/* Each service's port, dependencies and secrets. `connections` counts its Postgres pools and its monitor. */}}
{{- define "a2a-hub.topology" -}}
gateway:
  port: 8123
  calls: [identity, directory, router, artifacts]
  stores: []
  connections: 0
  secrets: [internalToken]
identity:
  port: 8124
  calls: []
  stores: [postgres]
  connections: 10
  secrets: [internalToken, secretKey, ownerJwtSecret, adminToken]
directory:
  port: 8125
  calls: [identity]
  stores: [postgres, redis]
  connections: 10
  secrets: [internalToken, secretKey]
router:
  port: 8126
  calls: [identity, directory]
  stores: [postgres, redis]
  connections: 17
  secrets: [internalToken, secretKey]
artifacts:
  port: 8127
  calls: [router]
  stores: [postgres, s3]
  connections: 7
  secrets: [internalToken]
{{- end }}

{{/* The services by name: each has its topology and `defaults`, overridden by `services.NAME`. */}}
{{- define "a2a-hub.services" -}}
{{- $services := include "a2a-hub.topology" . | fromYaml }}
{{- range $name, $service := $services }}
  {{- $overrides := get $.Values.services $name | default dict }}
  {{- $_ := mergeOverwrite $service (deepCopy $.Values.defaults) (deepCopy $overrides) }}
  {{- $fullname := printf "%s-%s" (include "a2a-hub.fullname" $) $name }}
  {{- $_ = set $service "name" $name }}
  {{- $_ = set $service "fullname" $fullname }}
  {{- $_ = set $service "host" (include "a2a-hub.serviceHost" (list $ $fullname)) }}
  {{- $_ = set $service "fallbackHost" (include "a2a-hub.serviceHost" (list $ (print $fullname "-fallback"))) }}
  {{- $_ = set $service "opsPort" 9464 }}
{{- end }}
{{- toYaml $services }}
{{- end }}

{{/* A rollout can double the pod count, since maxSurge excludes terminating pods. 5 are for the Jobs. */}}
{{- define "a2a-hub.postgresConnections" -}}
{{- $connectionCount := 5 }}
{{- range include "a2a-hub.services" . | fromYaml }}
  {{- $podCount := ternary .autoscaling.maxReplicas .replicas .autoscaling.enabled }}
  {{- $connectionCount = add $connectionCount (mul 2 $podCount .connections) }}
{{- end }}
{{- $connectionCount }}
{{- end }}

{{- define "a2a-hub.trialPorts" -}}
{postgres: 5432, redis: 6379, s3: 9000}
{{- end }}

{{/* gRPC paths do not include the path prefix of publicUrl. */}}
{{- define "a2a-hub.grpcPath" -}}
/lf.a2a.v1.A2AService
{{- end }}
