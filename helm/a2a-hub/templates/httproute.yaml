{{- if .Values.httpRoute.enabled }}
{{- $fullname := include "a2a-hub.fullname" . }}
{{- $route := include "a2a-hub.publicRoute" . | fromYaml }}
{{- $pathsByService := dict $fullname $route.path }}
{{- /* Not a GRPCRoute: a Gateway may reject one that shares its host name with an HTTPRoute. */}}
{{- if .Values.grpc.enabled }}
  {{- $_ := set $pathsByService (print $fullname "-grpc") (include "a2a-hub.grpcPath" .) }}
{{- end }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
{{ include "a2a-hub.metadata" (dict "root" . "component" "gateway" "name" $fullname "annotations" .Values.httpRoute.annotations) }}
spec:
  parentRefs:
    {{- toYaml .Values.httpRoute.parentRefs | nindent 4 }}
  hostnames: [{{ quote $route.host }}]
  rules:
    {{- range $service, $path := $pathsByService }}
    - backendRefs:
        - {name: {{ $service }}, port: {{ $.Values.service.port }}}
      matches:
        - path: {type: PathPrefix, value: {{ quote $path }}}
      {{- with $.Values.httpRoute.timeouts }}
      timeouts:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end }}
