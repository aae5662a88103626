{{- define "a2a-hub.secretName" -}}
{{ .Values.secrets.existingSecret | default (print (include "a2a-hub.fullname" .) "-generated") }}
{{- end }}

{{/* The {key, secondaryKey} of each secret, by name. */}}
{{- define "a2a-hub.secretKeys" -}}
{{ omit .Values.secrets "existingSecret" "generateOffline" | toYaml }}
{{- end }}

{{/*
(root, Secret name): the Secret's base64 data after this revision is applied. Empty if the Secret is external and
cannot be read. The result is cached in the root context, so that all templates get the same random values.
*/}}
{{- define "a2a-hub.secretData" -}}
{{- $root := first . }}
{{- $name := last . }}
{{- $cacheKey := print "a2a-hub.secret/" $name }}
{{- if not (hasKey $root $cacheKey) }}
  {{- $data := (lookup "v1" "Secret" $root.Release.Namespace $name).data | default dict }}
  {{- $fullname := include "a2a-hub.fullname" $root }}
  {{- if and (eq $name (print $fullname "-generated")) (not $root.Values.secrets.existingSecret) }}
    {{- $data = include "a2a-hub.generatedSecrets" (list $root $data) | fromYaml }}
  {{- else if and (eq $name (print $fullname "-trial")) $root.Values.trial.enabled }}
    {{- $data = include "a2a-hub.trialSecrets" (list $root $data) | fromYaml }}
  {{- end }}
  {{- $_ := set $root $cacheKey $data }}
{{- end }}
{{- get $root $cacheKey | toYaml }}
{{- end }}

{{/* (root, stored data): the stored or a new random value for each key in `secrets`. */}}
{{- define "a2a-hub.generatedSecrets" -}}
{{- $root := first . }}
{{- $storedData := last . }}
{{- $name := include "a2a-hub.secretName" $root }}
{{- if and $root.Release.IsUpgrade (not $storedData) }}
  {{- fail (printf "the generated Secret %s cannot be read, and new secrets would invalidate tokens and make stored webhooks undecryptable: restore it, or set secrets.existingSecret. For a dry run use --dry-run=server" $name) }}
{{- end }}
{{- $data := dict }}
{{- range $secretName, $keys := include "a2a-hub.secretKeys" $root | fromYaml }}
  {{- if and $storedData (ne $secretName "adminToken") (not (hasKey $storedData $keys.key)) }}
    {{- fail (printf "secrets.%s.key: the Secret %s has no key %s. To rotate, first add it as secondaryKey. After a reinstall, set it to an existing key: %s" $secretName $name $keys.key (keys $storedData | sortAlpha | join ", ")) }}
  {{- end }}
  {{- range values $keys | compact }}
    {{- $_ := set $data . (get $storedData . | default (randAlphaNum 48 | b64enc)) }}
  {{- end }}
{{- end }}
{{- toYaml $data }}
{{- end }}

{{/* (root, stored data): a password for each trial store, and the hub's connection URLs and S3 user. */}}
{{- define "a2a-hub.trialSecrets" -}}
{{- $root := first . }}
{{- $storedData := last . }}
{{- $addresses := dict }}
{{- $passwords := dict }}
{{- range $store, $port := include "a2a-hub.trialPorts" $root | fromYaml }}
  {{- $host := include "a2a-hub.serviceHost" (list $root (printf "%s-%s" (include "a2a-hub.fullname" $root) $store)) }}
  {{- $_ := set $addresses $store (printf "%s:%v" $host $port) }}
  {{- $_ = set $passwords $store (get $storedData (print $store "-password") | b64dec | default (randAlphaNum 32)) }}
{{ $store }}-password: {{ get $passwords $store | b64enc | quote }}
{{- end }}
postgres-url: {{ printf "postgres://a2a:%s@%s/a2a" $passwords.postgres $addresses.postgres | b64enc | quote }}
redis-url: {{ printf "redis://:%s@%s/0" $passwords.redis $addresses.redis | b64enc | quote }}
s3-user: {{ b64enc "a2a" | quote }}
{{- end }}

{{/* (root, service): the {name, key} of each variable that the service reads from a Secret. */}}
{{- define "a2a-hub.secretRefs" -}}
{{- $root := first . }}
{{- $service := last . }}
{{- $values := $root.Values }}
{{- $secretRefs := dict }}

{{- range $service.secrets }}
  {{- $keys := get $values.secrets . }}
  {{- $variable := print "A2A_" (snakecase . | upper) }}
  {{- range $suffix, $key := dict "" $keys.key "_SECONDARY" $keys.secondaryKey }}
    {{- if $key }}
      {{- $_ := set $secretRefs (print $variable $suffix) (dict "name" (include "a2a-hub.secretName" $root) "key" $key) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- range list
  (list "postgres" "A2A_DATABASE_URL" "key" "postgres-url")
  (list "redis" "A2A_REDIS_URL" "key" "redis-url")
  (list "s3" "AWS_ACCESS_KEY_ID" "accessKeyIdKey" "s3-user")
  (list "s3" "AWS_SECRET_ACCESS_KEY" "secretAccessKeyKey" "s3-password") }}
  {{- $store := get $values (index . 0) }}
  {{- $secretRef := dict "name" $store.existingSecret "key" (get $store (index . 2)) }}
  {{- if $values.trial.enabled }}
    {{- $secretRef = dict "name" (print (include "a2a-hub.fullname" $root) "-trial") "key" (index . 3) }}
  {{- end }}
  {{- if and $secretRef.name (has (index . 0) $service.stores) }}
    {{- $_ := set $secretRefs (index . 1) $secretRef }}
  {{- end }}
{{- end }}

{{- with $values.telemetry.otlp }}
  {{- if and .headersSecret $service.port }}
    {{- $_ := set $secretRefs "OTEL_EXPORTER_OTLP_HEADERS" (dict "name" .headersSecret "key" .headersKey) }}
  {{- end }}
{{- end }}
{{- toYaml $secretRefs }}
{{- end }}

{{/*
(root, service): a checksum of the secrets that the service uses. It always includes the internal token, so it cannot
be used to brute-force a weak password.
*/}}
{{- define "a2a-hub.secretChecksum" -}}
{{- $root := first . }}
{{- $secretValues := dict }}
{{- range $variable, $secretRef := include "a2a-hub.secretRefs" . | fromYaml }}
  {{- $data := include "a2a-hub.secretData" (list $root $secretRef.name) | fromYaml }}
  {{- if and $data (not (hasKey $data $secretRef.key)) }}
    {{- fail (printf "the Secret %s has no key %s, which is needed for %s" $secretRef.name $secretRef.key $variable) }}
  {{- end }}
  {{- $_ := set $secretValues $variable (get $data $secretRef.key) }}
{{- end }}
{{- if $secretValues.A2A_INTERNAL_TOKEN }}{{ toJson $secretValues | sha256sum }}{{ else }}unknown{{ end }}
{{- end }}
