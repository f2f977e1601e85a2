{{- define "tollbar.name" -}}
{{- $name := ternary .Release.Name (printf "%s-tollbar" .Release.Name) (contains "tollbar" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "tollbar.selector" -}}
app.kubernetes.io/name: tollbar
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "tollbar.metadata" -}}
name: {{ include "tollbar.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tollbar.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Secrets to mount, by the name of their folder under /etc/tollbar. */}}
{{- define "tollbar.secrets" -}}
{{- with .Values.store.passwordSecret }}
store-password: {{ quote . }}
{{- end }}
{{- with .Values.store.caSecret }}
store-ca: {{ quote . }}
{{- end }}
{{- with .Values.tls.secret }}
tls: {{ quote . }}
{{- end }}
{{- with .Values.admin.tokenSecret }}
admin: {{ quote . }}
{{- end }}
{{- with .Values.admin.readTokenSecret }}
admin-read: {{ quote . }}
{{- end }}
{{- end -}}
