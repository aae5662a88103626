{{/* (root, `defaults` or a service): the pod spec fields that all pods share. */}}
{{- define "a2a-hub.commonPodSpec" -}}
{{- $pod := last . -}}
automountServiceAccountToken: false
{{- /* Service link variables could collide with A2A_* settings. */}}
enableServiceLinks: false
{{- $optionalFields := pick $pod "nodeSelector" "tolerations" }}
{{- $_ := set $optionalFields "imagePullSecrets" (first .).Values.imagePullSecrets }}
{{- $_ = set $optionalFields "securityContext" $pod.podSecurityContext }}
{{- include "a2a-hub.nonEmptyEntries" $optionalFields }}
{{- end }}

{{/* Renders each non-empty entry of a map on a new line. */}}
{{- define "a2a-hub.nonEmptyEntries" -}}
{{- range $key, $value := . }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "a2a-hub.hasInternalTLS" -}}
{{ if or .Values.internalTLS.existingSecret .Values.internalTLS.certManager.enabled }}true{{ end }}
{{- end }}

{{/* (root, service or job): its `volumes`, their `mounts`, and the `variables` that contain their paths. */}}
{{- define "a2a-hub.volumeConfig" -}}
{{- $root := first . }}
{{- $service := last . }}
{{- $values := $root.Values }}

{{- /* Each source has a `secret` or a `configMap`, and maps variables to its keys. */}}
{{- $sources := dict }}
{{- $variables := dict }}
{{- if and (include "a2a-hub.hasInternalTLS" $root) $service.port }}
  {{- $keys := dict "A2A_INTERNAL_TLS_CERT" "tls.crt" "A2A_INTERNAL_TLS_KEY" "tls.key" "A2A_INTERNAL_TLS_CA" "ca.crt" }}
  {{- $secretName := $values.internalTLS.existingSecret | default (print $service.fullname "-tls") }}
  {{- $_ := set $sources "internal-tls" (dict "secret" $secretName "keys" $keys) }}
{{- end }}
{{- with $values.extraCA }}
  {{- if or .configMap .secret }}
    {{- $_ := set $sources "extra-ca" (merge (dict "keys" (dict "SSL_CERT_FILE" .key)) .) }}
    {{- /* SSL_CERT_FILE alone would replace the image's CA certificates, which webhooks, remote agents and AWS require. */}}
    {{- $_ = set $variables "SSL_CERT_DIR" "/etc/ssl/certs" }}
  {{- end }}
{{- end }}
{{- if has "postgres" $service.stores }}
  {{- with $values.postgres.ca }}
    {{- if or .configMap .secret }}
      {{- $_ := set $sources "postgres-ca" (merge (dict "keys" (dict "PGSSLROOTCERT" .key)) .) }}
      {{- $_ = set $variables "PGSSLMODE" "verify-full" }}
    {{- end }}
  {{- end }}
  {{- with $values.postgres.clientCertificateSecret }}
    {{- $_ := set $sources "postgres-client" (dict "secret" . "keys" (dict "PGSSLCERT" "tls.crt" "PGSSLKEY" "tls.key")) }}
  {{- end }}
{{- end }}

{{- $volumes := $service.extraVolumes | default list }}
{{- $mounts := $service.extraVolumeMounts | default list }}
{{- range $name, $source := $sources }}
  {{- $directory := print "/etc/a2a-hub/" $name }}
  {{- $items := list }}
  {{- range $variable, $key := $source.keys }}
    {{- $items = append $items (dict "key" $key "path" $key) }}
    {{- $_ := set $variables $variable (print $directory "/" $key) }}
  {{- end }}
  {{- if $source.secret }}
    {{- $volumes = append $volumes (dict "name" $name "secret" (dict "secretName" $source.secret "items" $items)) }}
  {{- else }}
    {{- $volumes = append $volumes (dict "name" $name "configMap" (dict "name" $source.configMap "items" $items)) }}
  {{- end }}
  {{- $mounts = append $mounts (dict "name" $name "mountPath" $directory "readOnly" true) }}
{{- end }}
{{- dict "volumes" $volumes "mounts" $mounts "variables" $variables | toYaml }}
{{- end }}

{{- define "a2a-hub.s3Settings" -}}
{{- if .Values.trial.enabled }}
{{- $host := include "a2a-hub.serviceHost" (list . (print (include "a2a-hub.fullname" .) "-s3")) }}
A2A_S3_ENDPOINT: http://{{ $host }}:{{ (include "a2a-hub.trialPorts" . | fromYaml).s3 }}
{{- else }}
A2A_S3_ENDPOINT: {{ quote .Values.s3.endpoint }}
A2A_S3_BUCKET: {{ quote .Values.s3.bucket }}
AWS_REGION: {{ quote .Values.s3.region }}
{{- end }}
{{- end }}

{{/* (root, service): the non-secret variables of `a2a-hub serve`. "a2a-hub.env" omits empty values. */}}
{{- define "a2a-hub.settings" -}}
{{- $root := first . }}
{{- $service := last . }}
{{- $values := $root.Values -}}
A2A_LISTEN: "{{ $values.listenAddress }}:{{ $service.port }}"
A2A_OPS_LISTEN: "{{ $values.listenAddress }}:{{ $service.opsPort }}"
A2A_DRAIN_DELAY: "{{ $service.drainSeconds }}"
A2A_PUBLIC_URL: {{ include "a2a-hub.publicUrl" $root | quote }}
TOKIO_WORKER_THREADS: "{{ $service.threads }}"
{{- $scheme := include "a2a-hub.hasInternalTLS" $root | empty | ternary "http" "https" }}
{{- range omit (include "a2a-hub.services" $root | fromYaml) "gateway" }}
A2A_{{ upper .name }}_URL: {{ $scheme }}://{{ .host }}:{{ .port }},{{ $scheme }}://{{ .fallbackHost }}:{{ .port }}
{{- end }}

{{- if eq $service.name "gateway" }}
A2A_TRUSTED_PROXIES: {{ join "," $values.trustedProxies | quote }}
{{- else if eq $service.name "identity" }}
A2A_ADMISSION: {{ $values.admission.mode }}
A2A_ALLOWLIST: {{ join "," $values.admission.allowlist | quote }}
{{- else if eq $service.name "artifacts" }}
{{ include "a2a-hub.s3Settings" $root }}
{{- end }}

{{- with $values.telemetry.otlp }}
{{- if .endpoint }}
OTEL_EXPORTER_OTLP_ENDPOINT: {{ quote .endpoint }}
OTEL_EXPORTER_OTLP_PROTOCOL: {{ .protocol }}
OTEL_TRACES_EXPORTER: {{ ternary "otlp" "none" .traces }}
OTEL_METRICS_EXPORTER: {{ ternary "otlp" "none" .metrics }}
OTEL_TRACES_SAMPLER: parentbased_traceidratio
OTEL_TRACES_SAMPLER_ARG: {{ float64 .sampleRatio | toJson | quote }}
{{- end }}
{{- end }}

{{- /* Encoded as JSON, because Helm would format a large number as 1e+09. */}}
{{- range $name, $value := $values.settings }}
{{ $name }}: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
{{- end }}
{{- end }}

{{/* (root, service or job): a container's `env`. */}}
{{- define "a2a-hub.env" -}}
{{- $root := first . }}
{{- $service := last . }}
{{- $literalVariables := merge (include "a2a-hub.volumeConfig" . | fromYaml).variables (dict "RUST_LOG" $root.Values.telemetry.logLevel) }}
{{- $env := list }}

{{- $_ := merge $literalVariables ($service.settings | default dict) }}
{{- if $service.port }}
  {{- $_ := merge $literalVariables (include "a2a-hub.settings" . | fromYaml) }}
  {{- if $root.Values.telemetry.otlp.endpoint }}
    {{- $attributes := print "k8s.pod.name=$(POD_NAME),k8s.namespace.name=" $root.Release.Namespace }}
    {{- range $name, $value := $root.Values.telemetry.otlp.resourceAttributes }}
      {{- $attributes = printf "%s,%s=%s" $attributes $name $value }}
    {{- end }}
    {{- $env = list
      (dict "name" "POD_NAME" "valueFrom" (dict "fieldRef" (dict "fieldPath" "metadata.name")))
      (dict "name" "OTEL_RESOURCE_ATTRIBUTES" "value" $attributes) }}
  {{- end }}
{{- end }}
{{- range $name, $value := $literalVariables }}
  {{- if $value }}
    {{- /* Kubernetes expands $(NAME) unless `$` is escaped as `$$`. */}}
    {{- $env = append $env (dict "name" $name "value" (replace "$" "$$" $value)) }}
  {{- end }}
{{- end }}
{{- range $name, $secretRef := include "a2a-hub.secretRefs" . | fromYaml }}
  {{- $env = append $env (dict "name" $name "valueFrom" (dict "secretKeyRef" $secretRef)) }}
{{- end }}

{{- range $extraVariable := $service.extraEnv }}
  {{- range $env }}
    {{- if eq .name $extraVariable.name }}
      {{- fail (printf "extraEnv of %s sets %s, which the chart already sets: use the corresponding chart value instead" $service.name .name) }}
    {{- end }}
  {{- end }}
  {{- $env = append $env $extraVariable }}
{{- end }}
{{- toYaml $env }}
{{- end }}

{{/*
(root, job): the pod template of a Job that runs `a2a-hub`. The job has a `name`, `args`, `stores` and `resources`, and
optionally `settings`, `secrets`, `serviceAccountName` and the pod keys of `defaults`.
*/}}
{{- define "a2a-hub.jobPod" -}}
{{- $root := first . }}
{{- $job := last . }}
{{- $defaults := $root.Values.defaults }}
{{- $volumeConfig := include "a2a-hub.volumeConfig" . | fromYaml -}}
metadata:
  labels:
    {{- include "a2a-hub.podLabels" (list $root $job.name $job.podLabels) | nindent 4 }}
  {{- with $job.podAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- include "a2a-hub.commonPodSpec" (list $root (mergeOverwrite (deepCopy $defaults) (pick $job "podSecurityContext"))) | nindent 2 }}
  restartPolicy: Never
  {{- include "a2a-hub.nonEmptyEntries" (set (pick $job "serviceAccountName") "volumes" $volumeConfig.volumes) | trim | nindent 2 }}
  containers:
    - name: {{ $job.name }}
      image: {{ include "a2a-hub.image" $root | quote }}
      imagePullPolicy: {{ $root.Values.image.pullPolicy }}
      args: {{ toJson $job.args }}
      env:
        {{- include "a2a-hub.env" . | nindent 8 }}
      terminationMessagePolicy: FallbackToLogsOnError
      {{- $optionalFields := dict "resources" $job.resources "securityContext" $defaults.securityContext "volumeMounts" $volumeConfig.mounts }}
      {{- include "a2a-hub.nonEmptyEntries" $optionalFields | trim | nindent 6 }}
{{- end }}
