{{- $hookAnnotations := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation" }}
apiVersion: v1
kind: Pod
{{ include "a2a-hub.metadata" (dict "root" . "component" "test" "annotations" $hookAnnotations) }}
spec:
  {{- include "a2a-hub.commonPodSpec" (list . .Values.defaults) | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: ready
      image: {{ quote .Values.test.image }}
      command: [curl]
      {{- /* /readyz returns 200 once identity, the directory and the router are reachable and can query their schemas. */}}
      args:
        - --silent
        - --show-error
        - --fail-with-body
        - --max-time
        - "10"
        - --retry
        - "5"
        - --retry-all-errors
        - {{ include "a2a-hub.clusterUrl" . }}/readyz
      resources: {requests: {cpu: 10m, memory: 16Mi}, limits: {memory: 64Mi}}
      securityContext:
        {{- toYaml .Values.defaults.securityContext | nindent 8 }}
