apiVersion: v1
kind: Service
metadata:
  {{- include "tollbar.metadata" . | nindent 2 }}
spec:
  {{- if .Values.service.headless }}
  clusterIP: None
  {{- end }}
  selector:
    {{- include "tollbar.selector" . | nindent 4 }}
  ports:
    - { name: grpc, port: 8081, targetPort: grpc, appProtocol: {{ if .Values.tls.secret }}tls{{ else }}grpc{{ end }} }
    - { name: http, port: 8080, targetPort: http }
    {{- if .Values.admin.tokenSecret }}
    - { name: admin, port: 6070, targetPort: admin }
    {{- end }}
