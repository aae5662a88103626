{{- $secretNames := list }}
{{- if not .Values.secrets.existingSecret }}
  {{- $secretNames = append $secretNames (include "a2a-hub.secretName" .) }}
{{- end }}
{{- if .Values.trial.enabled }}
  {{- $secretNames = append $secretNames (print (include "a2a-hub.fullname" .) "-trial") }}
{{- end }}
{{- /* The stored data persists after an uninstall, and cannot be fully read without these Secrets. */}}
{{- $retentionAnnotations := dict "helm.sh/resource-policy" "keep" }}
{{- range $secretNames }}
---
apiVersion: v1
kind: Secret
{{ include "a2a-hub.metadata" (dict "root" $ "component" "secrets" "name" . "annotations" $retentionAnnotations) }}
type: Opaque
data:
  {{- include "a2a-hub.secretData" (list $ .) | nindent 2 }}
{{- end }}
