{{- if and .Values.migration.enabled (not .Values.restore.enabled) }}
{{- $fullname := include "a2a-hub.fullname" . }}
{{- $job := dict "name" "migrate" "args" (list "migrate") "stores" (list "postgres") }}
{{- $_ := set $job "settings" (dict "A2A_MIGRATION_TIMEOUT" (toJson .Values.migration.timeoutSeconds)) }}
{{- $pod := include "a2a-hub.jobPod" (list . (merge $job (pick .Values.migration "resources" "podAnnotations"))) }}
{{- /*
Not a hook: a pre- hook would run before the Secrets, network policies and trial stores are applied, and a post- hook
would never run under --wait. A Job is immutable, so its name is a hash of the revision and, for tools without
revisions, its pod.
*/}}
{{- $name := printf "%s-migrate-%s" $fullname (print .Release.Revision $pod | sha256sum | trunc 8) }}
apiVersion: batch/v1
kind: Job
{{ include "a2a-hub.metadata" (dict "root" . "component" "migrate" "name" $name "annotations" .Values.migration.annotations) }}
spec:
  backoffLimit: {{ .Values.migration.backoffLimit }}
  template:
    {{- $pod | nindent 4 }}
{{- /*
--wait ignores Jobs, but Helm always waits for a hook. `migrate` succeeds only on a fully migrated database, and waits
for a concurrent run, so this hook gives the upgrade the result of the Job. Argo CD never renders an upgrade, and
waits for the Job itself.
*/}}
{{- if .Release.IsUpgrade }}
{{- $hookAnnotations := dict "helm.sh/hook" "post-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" "helm.sh/hook-output-log-policy" "hook-failed" }}
---
apiVersion: batch/v1
kind: Job
{{ include "a2a-hub.metadata" (dict "root" . "component" "migrate" "name" (print $fullname "-await-migration") "annotations" $hookAnnotations) }}
spec:
  backoffLimit: 0
  template:
    {{- $pod | nindent 4 }}
{{- end }}
{{- end }}
