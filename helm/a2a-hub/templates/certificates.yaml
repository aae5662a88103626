{{- if .Values.internalTLS.certManager.enabled }}
{{- $issuerRef := .Values.internalTLS.certManager.issuerRef }}
{{- if not $issuerRef }}
{{- $caName := print (include "a2a-hub.fullname" .) "-ca" }}
{{- $issuerRef = dict "name" $caName "kind" "Issuer" }}
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "a2a-hub.metadata" (dict "root" . "component" "ca" "name" (print $caName "-root")) }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "a2a-hub.metadata" (dict "root" . "component" "ca") }}
spec:
  isCA: true
  commonName: {{ $caName }}
  secretName: {{ $caName }}
  duration: 87600h0m0s
  {{- /* After a key rotation, pods whose certificates renew at different times would fail mutual verification. */}}
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {name: {{ $caName }}-root, kind: Issuer}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "a2a-hub.metadata" (dict "root" . "component" "ca") }}
spec:
  ca: {secretName: {{ $caName }}}
{{- end }}
{{- range include "a2a-hub.services" . | fromYaml }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "a2a-hub.metadata" (dict "root" $ "component" .name) }}
spec:
  secretName: {{ .fullname }}-tls
  commonName: {{ .fullname }}
  dnsNames: [{{ .host }}{{ if ne .name "gateway" }}, {{ .fallbackHost }}{{ end }}]
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Always}
  issuerRef:
    {{- toYaml $issuerRef | nindent 4 }}
{{- end }}
{{- end }}
