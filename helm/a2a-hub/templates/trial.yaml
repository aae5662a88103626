{{- /* The configuration of each trial store. `user` is the uid that its image uses. */}}
{{- define "a2a-hub.trialStores" -}}
{{- $secretName := print (include "a2a-hub.fullname" .) "-trial" }}
{{- $ports := include "a2a-hub.trialPorts" . | fromYaml -}}
postgres:
  user: 70
  data: /var/lib/postgresql/data
  scratch: /var/run/postgresql
  container:
    {{- /* 10 additional connections for administrative sessions. */}}
    args: [-c, max_connections={{ add .Values.postgres.maxConnections 10 }}]
    env:
      - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
      - {name: POSTGRES_USER, value: a2a}
      - {name: POSTGRES_DB, value: a2a}
      - {name: POSTGRES_INITDB_ARGS, value: --encoding=UTF8}
      - {name: POSTGRES_PASSWORD, valueFrom: {secretKeyRef: {name: {{ $secretName }}, key: postgres-password}}}
    readinessProbe:
      exec: {command: [pg_isready, --host=127.0.0.1, --username=a2a]}
redis:
  user: 999
  scratch: /data
  container:
    command: [redis-server]
    args: [--bind, {{ trimAll "[]" .Values.listenAddress | quote }}, --port, "{{ $ports.redis }}", --save, "", --requirepass, $(PASSWORD)]
    env:
      - {name: PASSWORD, valueFrom: {secretKeyRef: {name: {{ $secretName }}, key: redis-password}}}
    readinessProbe:
      tcpSocket: {port: store}
s3:
  user: 65532
  data: /data
  container:
    command: [minio]
    args: [server, --address, "{{ .Values.listenAddress }}:{{ $ports.s3 }}", /data]
    env:
      - {name: HOME, value: /tmp}
      - {name: MINIO_BROWSER, value: "off"}
      - {name: MINIO_UPDATE, value: "off"}
      - {name: MINIO_ROOT_USER, valueFrom: {secretKeyRef: {name: {{ $secretName }}, key: s3-user}}}
      - {name: MINIO_ROOT_PASSWORD, valueFrom: {secretKeyRef: {name: {{ $secretName }}, key: s3-password}}}
    readinessProbe:
      httpGet: {path: /minio/health/cluster, port: store}
{{- end }}

{{- if .Values.trial.enabled }}
{{- range $name, $store := include "a2a-hub.trialStores" . | fromYaml }}
{{- $values := get $.Values.trial $name }}
{{- $port := get (include "a2a-hub.trialPorts" $ | fromYaml) $name }}
{{- $metadata := include "a2a-hub.metadata" (dict "root" $ "component" $name) }}
{{- $selector := include "a2a-hub.selector" (list $ $name) }}
{{- $pod := deepCopy $.Values.defaults }}
{{- range $idField, $_ := pick $pod.podSecurityContext "runAsUser" "runAsGroup" "fsGroup" }}
  {{- $_ := set $pod.podSecurityContext $idField $store.user }}
{{- end }}
---
apiVersion: v1
kind: Service
{{ $metadata }}
spec:
  ports:
    - {name: store, port: {{ $port }}, targetPort: store}
  selector:
    {{- $selector | nindent 4 }}
---
apiVersion: apps/v1
kind: StatefulSet
{{ $metadata }}
spec:
  serviceName: {{ include "a2a-hub.fullname" $ }}-{{ $name }}
  replicas: 1
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "a2a-hub.podLabels" (list $ $name dict) | nindent 8 }}
    spec:
      {{- include "a2a-hub.commonPodSpec" (list $ $pod) | nindent 6 }}
      containers:
        - name: {{ $name }}
          image: {{ quote $values.image }}
          {{- $_ := merge .container.readinessProbe (dict "periodSeconds" 3 "timeoutSeconds" 3) }}
          {{- merge .container (pick $values "resources") (pick $pod "securityContext") | toYaml | nindent 10 }}
          ports:
            - {name: store, containerPort: {{ $port }}}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- range $volume, $path := pick . "data" "scratch" }}
            - {name: {{ $volume }}, mountPath: {{ $path }}}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if .scratch }}
        - {name: scratch, emptyDir: {}}
        {{- end }}
  {{- if .data }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ $values.storage }}}}
        {{- with $.Values.trial.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
{{- end }}
{{- end }}
