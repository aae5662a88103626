# Stubs of other projects' custom resources: for each kind, the fields of `spec` that the examples use.
monitoring.coreos.com:
  ServiceMonitor:
    selector: {matchLabels: map}
    endpoints:
      - port: string
        path: string
        interval: string
        relabelings: [{action: string, sourceLabels: [string], targetLabel: string, replacement: string}]
  PrometheusRule:
    groups:
      - name: string
        interval: string
        rules:
          - {alert: string, record: string, expr: string, for: string, keep_firing_for: string, labels: map, annotations: map}
cert-manager.io:
  Issuer:
    selfSigned: {}
    ca: {secretName: string}
  Certificate:
    secretName: string
    commonName: string
    isCA: boolean
    duration: string
    dnsNames: [string]
    usages: [string]
    privateKey: {algorithm: string, size: integer, encoding: string, rotationPolicy: string}
    issuerRef: {name: string, kind: string, group: string}
gateway.networking.k8s.io:
  HTTPRoute:
    parentRefs: [{name: string, namespace: string, sectionName: string}]
    hostnames: [string]
    rules:
      - matches: [{path: {type: string, value: string}}]
        backendRefs: [{name: string, port: integer}]
        timeouts: {request: string}
