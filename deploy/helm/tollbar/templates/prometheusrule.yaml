{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tollbar.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- /* A link to deploy/prometheus/alerts.yaml, which `helm package` replaces with its text. */}}
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
