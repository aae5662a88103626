{{/* At most 40 characters, so that every suffixed name is within the 63-character limit. */}}
{{- define "a2a-hub.fullname" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-a2a-hub") (contains "a2a-hub" .Release.Name) }}
{{- $name = .Values.fullnameOverride | default $name | replace "." "-" }}
{{- if gt (len $name) 40 }}
  {{- $name = printf "%s-%s" (trunc 33 $name | trimSuffix "-") (sha256sum $name | trunc 6) }}
{{- end }}
{{- $name }}
{{- end }}

{{/* (root, Service name) */}}
{{- define "a2a-hub.serviceHost" -}}
{{- $root := first . }}
{{- printf "%s.%s.svc.%s" (last .) $root.Release.Namespace $root.Values.clusterDomain }}
{{- end }}

{{- define "a2a-hub.clusterUrl" -}}
http://{{ include "a2a-hub.serviceHost" (list . (include "a2a-hub.fullname" .)) }}:{{ .Values.service.port }}
{{- end }}

{{- define "a2a-hub.publicUrl" -}}
{{ .Values.publicUrl | default (include "a2a-hub.clusterUrl" .) | trimSuffix "/" }}
{{- end }}

{{/* The host and path that a proxy routes to the hub. */}}
{{- define "a2a-hub.publicRoute" -}}
{{- $url := urlParse (include "a2a-hub.publicUrl" .) }}
{{- dict "host" (lower $url.hostname) "path" ($url.path | default "/") | toYaml }}
{{- end }}

{{/* Returns "true" if the host of publicUrl is a loopback address. */}}
{{- define "a2a-hub.isLoopbackUrl" -}}
{{ if regexMatch `^((.*\.)?localhost\.?|127\.[0-9.]+|::1)$` (include "a2a-hub.publicRoute" . | fromYaml).host }}true{{ end }}
{{- end }}

{{- define "a2a-hub.image" -}}
{{- with .Values.image }}
{{- .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* (root, component) */}}
{{- define "a2a-hub.selector" -}}
app.kubernetes.io/name: a2a-hub
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* (root, component, additional labels). Omits the chart version, so that a version change restarts no pods. */}}
{{- define "a2a-hub.podLabels" -}}
{{- $root := first . }}
{{- $selector := include "a2a-hub.selector" (initial .) | fromYaml }}
{{- merge $selector (last . | default dict) $root.Values.commonLabels | toYaml }}
{{- end }}

{{/* An object's metadata, from `root`, `component` and optionally `name`, `labels` and `annotations`. */}}
{{- define "a2a-hub.metadata" -}}
{{- $chart := .root.Chart }}
{{- $labels := dict
  "app.kubernetes.io/managed-by" .root.Release.Service
  "app.kubernetes.io/version" $chart.AppVersion
  "helm.sh/chart" (printf "%s-%s" $chart.Name $chart.Version | replace "+" "_") -}}
metadata:
  name: {{ .name | default (printf "%s-%s" (include "a2a-hub.fullname" .root) .component) | quote }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels:
    {{- include "a2a-hub.podLabels" (list .root .component (merge $labels (.labels | default dict))) | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
