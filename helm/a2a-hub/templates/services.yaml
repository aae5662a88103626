{{- $fullname := include "a2a-hub.fullname" . }}
{{- $gatewaySelector := include "a2a-hub.selector" (list . "gateway") }}
{{- with .Values.service }}
apiVersion: v1
kind: Service
{{ include "a2a-hub.metadata" (dict "root" $ "component" "gateway" "name" $fullname "annotations" .annotations) }}
spec:
  {{- include "a2a-hub.nonEmptyEntries" (pick . "type" "externalTrafficPolicy" "loadBalancerSourceRanges") | trim | nindent 2 }}
  ports:
    - {name: http, port: {{ .port }}, targetPort: api}
  selector:
    {{- $gatewaySelector | nindent 4 }}
{{- end }}

{{- if and .Values.grpc.enabled (or .Values.ingress.enabled .Values.httpRoute.enabled) }}
---
apiVersion: v1
kind: Service
{{ include "a2a-hub.metadata" (dict "root" . "component" "gateway" "name" (print $fullname "-grpc") "annotations" .Values.grpc.serviceAnnotations) }}
spec:
  ports:
    - {name: grpc, port: {{ .Values.service.port }}, targetPort: api, appProtocol: kubernetes.io/h2c}
  selector:
    {{- $gatewaySelector | nindent 4 }}
{{- end }}

{{- /* Headless, so that DNS returns every pod. With a cluster IP, a gRPC connection would use only one pod. */}}
{{- range include "a2a-hub.services" . | fromYaml }}
---
apiVersion: v1
kind: Service
{{ include "a2a-hub.metadata" (dict "root" $ "component" .name "labels" (dict "a2a-hub/metrics" "true")) }}
spec:
  clusterIP: None
  ports:
    {{- if ne .name "gateway" }}
    - {name: api, port: {{ .port }}, targetPort: api}
    {{- end }}
    - {name: ops, port: {{ .opsPort }}, targetPort: ops}
  selector:
    {{- include "a2a-hub.selector" (list $ .name) | nindent 4 }}
{{- /*
DNS caches a headless Service's old addresses, or its absence, for about 30 s. A cluster IP never changes, so callers
use it while none of the cached addresses serves.
*/}}
{{- if ne .name "gateway" }}
---
apiVersion: v1
kind: Service
{{ include "a2a-hub.metadata" (dict "root" $ "component" .name "name" (print .fullname "-fallback")) }}
spec:
  ports:
    - {name: api, port: {{ .port }}, targetPort: api}
  selector:
    {{- include "a2a-hub.selector" (list $ .name) | nindent 4 }}
{{- end }}
{{- end }}
