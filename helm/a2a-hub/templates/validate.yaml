{{- /* Reports all conflicts between values in one error. values.schema.json validates individual values. */}}
{{- $errors := list }}
{{- $values := .Values }}
{{- $egress := $values.networkPolicy.egress }}
{{- $isEgressRestricted := and $values.networkPolicy.enabled $egress.enabled }}

{{- range $store, $key := dict "postgres" "existingSecret" "redis" "existingSecret" "s3" "bucket" }}
  {{- $storeValues := get $values $store }}
  {{- if $values.trial.enabled }}
    {{- range $key, $value := pick $storeValues "existingSecret" "bucket" "endpoint" "clientCertificateSecret" }}
      {{- if $value }}
        {{- $errors = append $errors (printf "%s.%s would be ignored, because trial.enabled deploys its own stores" $store $key) }}
      {{- end }}
    {{- end }}
  {{- else }}
    {{- if not (get $storeValues $key) }}
      {{- $errors = append $errors (printf "%s.%s is required, unless trial.enabled is true" $store $key) }}
    {{- end }}
    {{- if and $isEgressRestricted (not (get $egress $store)) }}
      {{- $errors = append $errors (printf "networkPolicy.egress.%s needs a rule, or no pod could reach that store" $store) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $connectionCount := include "a2a-hub.postgresConnections" . | int }}
{{- if gt $connectionCount (int $values.postgres.maxConnections) }}
  {{- $errors = append $errors (printf "postgres.maxConnections is %d, but a rollout at the maximum replica count can open %d: increase it and Postgres's max_connections, or decrease replicas or autoscaling.maxReplicas" (int $values.postgres.maxConnections) $connectionCount) }}
{{- end }}
{{- range $name, $ca := dict "extraCA" $values.extraCA "postgres.ca" $values.postgres.ca }}
  {{- if and $ca.configMap $ca.secret }}
    {{- $errors = append $errors (print $name " accepts a configMap or a secret, not both") }}
  {{- end }}
{{- end }}
{{- if and $values.trial.enabled (or $values.postgres.ca.configMap $values.postgres.ca.secret) }}
  {{- $errors = append $errors "postgres.ca requires TLS, which the Postgres of trial.enabled does not have" }}
{{- end }}
{{- with $values.restore }}
  {{- if and .enabled (not .inPlace) (not $values.backup.enabled) }}
    {{- $errors = append $errors "restore needs backup.enabled, whose volume it reads, or restore.inPlace" }}
  {{- end }}
  {{- if and .inPlace .backup }}
    {{- $errors = append $errors "restore accepts a backup or inPlace, not both" }}
  {{- end }}
{{- end }}

{{- with $values.admission }}
  {{- if and (eq .mode "allowlist") (not .allowlist) }}
    {{- $errors = append $errors "admission.allowlist is required when admission.mode is allowlist" }}
  {{- else if and .allowlist (has .mode (list "open" "jwt")) }}
    {{- $errors = append $errors (printf "admission.allowlist is set, but admission.mode is %s; expected allowlist" .mode) }}
  {{- end }}
{{- end }}
{{- /*
Without cluster access `lookup` returns nothing. With it, even an empty list has a kind. Helm stores its releases in
Secrets, so it has the permission to list them.
*/}}
{{- if and (or $values.trial.enabled (not $values.secrets.existingSecret)) (not $values.secrets.generateOffline) }}
  {{- if not (lookup "v1" "Secret" .Release.Namespace "") }}
    {{- $errors = append $errors "secrets cannot be generated without cluster access, as under Argo CD or `helm template`, because every render would replace them: set secrets.existingSecret and disable trial. For a dry run, use --dry-run=server or secrets.generateOffline" }}
  {{- end }}
{{- end }}
{{- $secretKeys := list }}
{{- range include "a2a-hub.secretKeys" . | fromYaml }}
  {{- range values . | compact }}
    {{- if has . $secretKeys }}
      {{- $errors = append $errors (printf "secrets names the key %s twice: each secret requires a distinct key" .) }}
    {{- end }}
    {{- $secretKeys = append $secretKeys . }}
  {{- end }}
{{- end }}
{{- with $values.internalTLS }}
  {{- if and .existingSecret .certManager.enabled }}
    {{- $errors = append $errors "internalTLS accepts an existingSecret or certManager, not both" }}
  {{- else if and .certManager.issuerRef (not .certManager.enabled) }}
    {{- $errors = append $errors "internalTLS.certManager.issuerRef has no effect unless internalTLS.certManager.enabled is true" }}
  {{- end }}
{{- end }}

{{- $host := (include "a2a-hub.publicRoute" . | fromYaml).host }}
{{- if has $host (list "0.0.0.0" "::") }}
  {{- $errors = append $errors "publicUrl must be an address that clients can reach, not a wildcard address" }}
{{- else if and (include "a2a-hub.isLoopbackUrl" .) (not ($values.settings).A2A_ALLOW_LOOPBACK_URL) }}
  {{- $errors = append $errors "publicUrl is on loopback: if clients connect through `kubectl port-forward`, set settings.A2A_ALLOW_LOOPBACK_URL" }}
{{- end }}
{{- range $proxy := list "ingress" "httpRoute" }}
  {{- if (get $values $proxy).enabled }}
    {{- if or (not $values.publicUrl) (regexMatch `^[0-9.]+$|:` $host) }}
      {{- $errors = append $errors (print $proxy " needs a publicUrl with a host name") }}
    {{- end }}
    {{- if not $values.trustedProxies }}
      {{- $errors = append $errors (print $proxy " needs trustedProxies, or all clients would share the proxy's registration rate limit and login lockout") }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if and $values.ingress.enabled $values.ingress.tlsSecret (hasPrefix "http://" $values.publicUrl) }}
  {{- $errors = append $errors "ingress.tlsSecret is set, so publicUrl must start with https://" }}
{{- end }}
{{- if and $values.httpRoute.enabled (not $values.httpRoute.parentRefs) }}
  {{- $errors = append $errors "httpRoute.parentRefs must name a Gateway" }}
{{- end }}
{{- with $values.service }}
  {{- if and (ne .type "ClusterIP") (not $values.publicUrl) }}
    {{- $errors = append $errors (printf "service.type %s needs a publicUrl, or cards would contain a cluster-internal address" .type) }}
  {{- end }}
  {{- if and .externalTrafficPolicy (eq .type "ClusterIP") }}
    {{- $errors = append $errors "service.externalTrafficPolicy needs service.type LoadBalancer or NodePort" }}
  {{- end }}
  {{- if and .loadBalancerSourceRanges (ne .type "LoadBalancer") }}
    {{- $errors = append $errors "service.loadBalancerSourceRanges needs service.type LoadBalancer" }}
  {{- end }}
{{- end }}

{{- if and $egress.enabled (not $values.networkPolicy.enabled) }}
  {{- $errors = append $errors "networkPolicy.egress.enabled has no effect unless networkPolicy.enabled is true" }}
{{- end }}
{{- if and $values.serviceMonitor.enabled $values.networkPolicy.enabled (not $values.networkPolicy.metricsFrom) }}
  {{- $errors = append $errors "serviceMonitor needs networkPolicy.metricsFrom, or Prometheus could not reach the pods" }}
{{- end }}
{{- with $values.telemetry.otlp }}
  {{- if and .endpoint $isEgressRestricted (not $egress.otlp) }}
    {{- $errors = append $errors "networkPolicy.egress.otlp needs a rule, or no pod could reach the collector" }}
  {{- end }}
  {{- if and .headersSecret (not .endpoint) }}
    {{- $errors = append $errors "telemetry.otlp.headersSecret has no effect without telemetry.otlp.endpoint" }}
  {{- end }}
{{- end }}

{{- $serviceAccountNames := list }}
{{- range include "a2a-hub.services" . | fromYaml }}
  {{- if and .autoscaling.enabled (gt (int .autoscaling.minReplicas) (int .autoscaling.maxReplicas)) }}
    {{- $errors = append $errors (print .name ": autoscaling.minReplicas exceeds autoscaling.maxReplicas") }}
  {{- end }}
  {{- if and .autoscaling.enabled (not ((.resources).requests).cpu) }}
    {{- $errors = append $errors (print .name ": autoscaling needs resources.requests.cpu") }}
  {{- end }}
  {{- if not (or .serviceAccount.create .serviceAccount.name) }}
    {{- $errors = append $errors (print .name ": serviceAccount.name is required when serviceAccount.create is false") }}
  {{- else if and .serviceAccount.create .serviceAccount.name }}
    {{- if has .serviceAccount.name $serviceAccountNames }}
      {{- $errors = append $errors (printf "%s: another service creates the account %s too; to share it, set serviceAccount.create to false" .name .serviceAccount.name) }}
    {{- end }}
    {{- $serviceAccountNames = append $serviceAccountNames .serviceAccount.name }}
  {{- end }}
{{- end }}

{{- if $errors }}
  {{- fail (print "invalid values:\n  " (join "\n  " $errors)) }}
{{- end }}
