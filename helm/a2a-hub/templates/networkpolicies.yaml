{{- /* (root, component) */}}
{{- define "a2a-hub.networkPolicyPeer" -}}
podSelector:
  matchLabels:
    {{- include "a2a-hub.selector" . | nindent 4 }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}

{{- /* Every pod of the release, with its port and the pods that it connects to. */}}
{{- $services := include "a2a-hub.services" . | fromYaml }}
{{- $pods := merge (dict "test" (dict "calls" (list "gateway") "stores" list)) $services }}
{{- if .Values.migration.enabled }}
  {{- $_ := set $pods "migrate" (dict "calls" list "stores" (list "postgres")) }}
{{- end }}
{{- range $name := list "backup" "restore" }}
  {{- if (get $.Values $name).enabled }}
    {{- $_ := set $pods $name (dict "calls" list "stores" (list "postgres" "s3")) }}
  {{- end }}
{{- end }}
{{- if .Values.trial.enabled }}
  {{- range $pods }}
    {{- $_ := set . "calls" (concat .calls .stores) }}
  {{- end }}
  {{- range $store, $port := include "a2a-hub.trialPorts" . | fromYaml }}
    {{- $_ := set $pods $store (dict "port" $port "calls" list) }}
  {{- end }}
{{- end }}

{{- range $name, $pod := $pods }}
  {{- $ingressRules := list }}
  {{- if .port }}
    {{- $callers := ternary $policy.gatewayFrom list (eq $name "gateway") }}
    {{- range $caller, $_ := $pods }}
      {{- if has $name (.calls | default list) }}
        {{- $callers = append $callers (include "a2a-hub.networkPolicyPeer" (list $ $caller) | fromYaml) }}
      {{- end }}
    {{- end }}
    {{- $rule := dict "ports" (list (dict "port" .port)) }}
    {{- if or (ne $name "gateway") $policy.gatewayFrom }}
      {{- $_ := set $rule "from" $callers }}
    {{- end }}
    {{- $ingressRules = list $rule }}
  {{- end }}
  {{- if and .opsPort $policy.metricsFrom }}
    {{- $ingressRules = append $ingressRules (dict "ports" (list (dict "port" .opsPort)) "from" $policy.metricsFrom) }}
  {{- end }}

  {{- $egressRules := $policy.egress.dns }}
  {{- range .calls }}
    {{- $peer := include "a2a-hub.networkPolicyPeer" (list $ .) | fromYaml }}
    {{- $egressRules = append $egressRules (dict "ports" (list (dict "port" (get $pods .).port)) "to" (list $peer)) }}
  {{- end }}
  {{- range .stores }}
    {{- $egressRules = concat $egressRules (get $policy.egress .) }}
  {{- end }}
  {{- if hasKey $services $name }}
    {{- $egressRules = concat $egressRules $policy.egress.otlp (ternary $policy.egress.webhooks list (has $name (list "router" "gateway"))) }}
  {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "a2a-hub.metadata" (dict "root" $ "component" $name) }}
spec:
  {{- include "a2a-hub.networkPolicyPeer" (list $ $name) | nindent 2 }}
  policyTypes: [Ingress{{ if $policy.egress.enabled }}, Egress{{ end }}]
  {{- include "a2a-hub.nonEmptyEntries" (dict "ingress" $ingressRules "egress" (and $policy.egress.enabled $egressRules)) | trim | nindent 2 }}
{{- end }}
{{- end }}
