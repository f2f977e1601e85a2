{{- if .Values.rules }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tollbar.metadata" . | nindent 2 }}
data:
  {{- dict "rules.yaml" .Values.rules | toYaml | nindent 2 }}
{{- end }}
