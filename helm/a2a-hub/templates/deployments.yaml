{{- range $name, $service := include "a2a-hub.services" . | fromYaml }}
{{- $selector := include "a2a-hub.selector" (list $ $name) | fromYaml }}
{{- $volumeConfig := include "a2a-hub.volumeConfig" (list $ .) | fromYaml }}
{{- $serviceAccountName := .serviceAccount.name | default .fullname }}
{{- if .serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "a2a-hub.metadata" (dict "root" $ "component" $name "name" $serviceAccountName "annotations" .serviceAccount.annotations) }}
automountServiceAccountToken: false
{{- end }}
{{- if not $.Values.restore.enabled }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "a2a-hub.metadata" (dict "root" $ "component" $name "annotations" .annotations) }}
spec:
  {{- if not .autoscaling.enabled }}
  replicas: {{ .replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  minReadySeconds: 5
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "a2a-hub.podLabels" (list $ $name .podLabels) | nindent 8 }}
      annotations:
        {{- $checksum := dict "checksum/secrets" (include "a2a-hub.secretChecksum" (list $ .)) }}
        {{- merge $checksum .podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "a2a-hub.commonPodSpec" (list $ .) | nindent 6 }}
      serviceAccountName: {{ quote $serviceAccountName }}
      terminationGracePeriodSeconds: {{ add .drainSeconds 10 }}
      {{- /* Service names are resolved every second. ndots 2 skips the search domains for those queries. */}}
      dnsConfig:
        options: [{name: ndots, value: "2"}]
      {{- range .topologySpreadConstraints }}
        {{- if not .labelSelector }}
          {{- $_ := merge . (dict "labelSelector" (dict "matchLabels" $selector) "matchLabelKeys" (list "pod-template-hash")) }}
        {{- end }}
      {{- end }}
      {{- $optionalFields := set (pick . "affinity" "priorityClassName" "topologySpreadConstraints") "volumes" $volumeConfig.volumes }}
      {{- include "a2a-hub.nonEmptyEntries" $optionalFields | trim | nindent 6 }}
      containers:
        - name: {{ $name }}
          image: {{ include "a2a-hub.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args: [serve, {{ $name }}]
          env:
            {{- include "a2a-hub.env" (list $ .) | nindent 12 }}
          ports:
            - {name: api, containerPort: {{ .port }}}
            - {name: ops, containerPort: {{ .opsPort }}}
          {{- range $probe, $path := dict "startup" "/healthz" "readiness" "/readyz" "liveness" "/healthz" }}
          {{ $probe }}Probe:
            {{- merge (dict "httpGet" (dict "path" $path "port" "ops")) (get $service.probes $probe) | toYaml | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "a2a-hub.nonEmptyEntries" (set (pick . "resources" "securityContext") "volumeMounts" $volumeConfig.mounts) | trim | nindent 10 }}
{{- end }}
{{- end }}
