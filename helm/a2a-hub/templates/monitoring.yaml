{{- $fullname := include "a2a-hub.fullname" . }}
{{- with .Values.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "a2a-hub.metadata" (dict "root" $ "component" "monitoring" "name" $fullname "labels" .labels) }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/instance: {{ quote $.Release.Name }}
      a2a-hub/metrics: "true"
  endpoints:
    - port: ops
      path: /metrics
      interval: {{ .interval }}
      {{- /* The alerts and the dashboard require `job` and `component`. The operator adds `namespace` and `pod`. */}}
      relabelings:
        - {action: replace, targetLabel: job, replacement: a2a-hub}
        - {action: replace, targetLabel: component, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]}
      {{- with .metricRelabelings }}
      metricRelabelings:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "a2a-hub.metadata" (dict "root" . "component" "monitoring" "name" $fullname "labels" .Values.prometheusRule.labels) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | required "files/alerts.yaml is missing from the chart" | nindent 2 }}
{{- end }}
