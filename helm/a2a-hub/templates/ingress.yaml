{{- if .Values.ingress.enabled }}
{{- $ingress := .Values.ingress }}
{{- $fullname := include "a2a-hub.fullname" . }}
{{- $route := include "a2a-hub.publicRoute" . | fromYaml }}
{{- /* Controllers set the backend protocol per Ingress or Service, so gRPC has a separate Ingress and Service. */}}
{{- $ingresses := list (dict "name" $fullname "annotations" $ingress.annotations "path" $route.path "type" "Prefix") }}
{{- if .Values.grpc.enabled }}
  {{- /* ingress-nginx rejects dots in a Prefix path. */}}
  {{- $path := print (include "a2a-hub.grpcPath" .) "/" }}
  {{- $ingresses = append $ingresses (dict "name" (print $fullname "-grpc") "annotations" $ingress.grpcAnnotations "path" $path "type" "ImplementationSpecific") }}
{{- end }}
{{- range $ingresses }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "a2a-hub.metadata" (dict "root" $ "component" "gateway" "name" .name "annotations" .annotations) }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls:
    - {hosts: [{{ quote $route.host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $route.host }}
      http:
        paths:
          - path: {{ quote .path }}
            pathType: {{ .type }}
            backend:
              service: {name: {{ .name }}, port: {number: {{ $.Values.service.port }}}}
{{- end }}
{{- end }}
