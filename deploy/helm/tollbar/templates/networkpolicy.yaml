{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tollbar.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tollbar.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range $port, $peers := .Values.networkPolicy.from }}
    {{- /* To Kubernetes, a rule without peers admits everyone. */}}
    {{- if $peers }}
    - ports: [{ port: {{ $port }} }]
      from:
        {{- toYaml $peers | nindent 8 }}
    {{- end }}
    {{- end }}
{{- end }}
