{{- $backup := .Values.backup }}
{{- $restore := .Values.restore }}
{{- $fullname := include "a2a-hub.fullname" . }}
{{- $claimName := $backup.volume.existingClaim | default (print $fullname "-backup") }}
{{- /* A subdirectory, because root owns the volume's top directory. */}}
{{- $directory := "/var/backups/a2a-hub" }}

{{- /* The job configuration that mounts the volume. */}}
{{- $volumeJob := pick $backup "resources" "podLabels" "podAnnotations" }}
{{- $_ := set $volumeJob "stores" list }}
{{- if $backup.enabled }}
  {{- $_ = set $volumeJob "extraVolumes" (list (dict "name" "backups" "persistentVolumeClaim" (dict "claimName" $claimName))) }}
  {{- $_ = set $volumeJob "extraVolumeMounts" (list (dict "name" "backups" "mountPath" (dir $directory))) }}
  {{- /* By default, every mount would traverse all backups and make them readable by the group. */}}
  {{- $_ = set $volumeJob "podSecurityContext" (dict "fsGroupChangePolicy" "OnRootMismatch") }}
{{- end }}

{{- /* The same, with access to the database and the bucket. */}}
{{- $artifacts := (include "a2a-hub.services" . | fromYaml).artifacts }}
{{- $storeJob := deepCopy $volumeJob }}
{{- range list "extraEnv" "extraVolumes" "extraVolumeMounts" }}
  {{- $_ := set $storeJob . (concat (get $artifacts . | default list) (get $volumeJob . | default list)) }}
{{- end }}
{{- $_ = set $storeJob "stores" $artifacts.stores }}
{{- $_ = set $storeJob "serviceAccountName" ($artifacts.serviceAccount.name | default $artifacts.fullname) }}
{{- $_ = set $storeJob "settings" (merge (include "a2a-hub.s3Settings" . | fromYaml) (pick (.Values.settings | default dict) "AWS_REQUEST_CHECKSUM_CALCULATION")) }}

{{- if and $backup.enabled (not $backup.volume.existingClaim) }}
{{- $retentionAnnotations := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "a2a-hub.metadata" (dict "root" . "component" "backup" "annotations" $retentionAnnotations) }}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ $backup.volume.storage }}}}
  {{- with $backup.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- /* Many storage classes bind a claim only when a pod mounts it, and --wait waits until it is bound. */}}
{{- $pod := include "a2a-hub.jobPod" (list . (merge (dict "name" "bind-volume" "args" (list "--version")) $volumeJob)) }}
---
apiVersion: batch/v1
kind: Job
{{ include "a2a-hub.metadata" (dict "root" . "component" "bind-volume" "name" (printf "%s-bind-volume-%s" $fullname (sha256sum $pod | trunc 8))) }}
spec:
  template:
    {{- $pod | nindent 4 }}
{{- end }}

{{- if $restore.enabled }}
{{- $arguments := list "restore" ($restore.inPlace | ternary "--in-place" (print $directory "/" $restore.backup | clean)) }}
{{- if $restore.keepTokens }}
  {{- $arguments = append $arguments "--keep-tokens" }}
{{- end }}
{{- $job := merge (dict "name" "restore" "args" $arguments "secrets" (list "secretKey")) $storeJob }}
{{- $_ := set $job.settings "A2A_MIGRATION_TIMEOUT" (toJson .Values.migration.timeoutSeconds) }}
{{- $hookAnnotations := dict "helm.sh/hook" "post-install,post-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" "helm.sh/hook-output-log-policy" "hook-succeeded,hook-failed" }}
---
apiVersion: batch/v1
kind: Job
{{ include "a2a-hub.metadata" (dict "root" . "component" "restore" "annotations" $hookAnnotations) }}
spec:
  {{- /* `restore` refuses to run while a draining pod is still connected. The retries follow after 10 and 30 s. */}}
  backoffLimit: 2
  template:
    {{- include "a2a-hub.jobPod" (list . $job) | nindent 4 }}

{{- else if $backup.enabled }}
{{- $job := merge (dict "name" "backup" "args" (list "backup" $directory "--keep" (toJson $backup.keep))) $storeJob }}
{{- if $backup.includeSecrets }}
  {{- $_ := set $job "secrets" (include "a2a-hub.secretKeys" . | fromYaml | keys) }}
{{- else }}
  {{- $_ := set $job "args" (append $job.args "--no-secrets") }}
{{- end }}
---
apiVersion: batch/v1
kind: CronJob
{{ include "a2a-hub.metadata" (dict "root" . "component" "backup") }}
spec:
  {{- pick $backup "schedule" "timeZone" | toYaml | nindent 2 }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: {{ int $backup.activeDeadlineSeconds }}
      {{- /* A backup that lacks a file is kept and exits with 1, so each retry could add another. */}}
      backoffLimit: 1
      template:
        {{- include "a2a-hub.jobPod" (list . $job) | nindent 8 }}
{{- end }}
