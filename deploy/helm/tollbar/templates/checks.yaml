{{- /* Refuses values that would install, but not do what they seem to. */ -}}
{{- with .Values }}
{{- if not .image }}
{{- fail "set image to the one that you built from deploy/docker/Dockerfile" }}
{{- end }}
{{- if eq (empty .rules) (empty .rulesConfigMap) }}
{{- fail "give either rules (--set-file rules=FILE) or rulesConfigMap" }}
{{- end }}
{{- if and (gt (int .replicaCount) 1) (not .store.url) (not .divideLimits) }}
{{- fail "each replica would admit the whole of every limit: set store.url to share counts, or divideLimits=true" }}
{{- end }}
{{- if contains "@" .store.url }}
{{- fail "store.url is readable in the pod's spec: move its credentials to store.user and store.passwordSecret" }}
{{- end }}
{{- if and .tls.verifyClients (not .tls.secret) }}
{{- fail "tls.verifyClients needs tls.secret" }}
{{- end }}
{{- if and .networkPolicy.enabled (not .networkPolicy.from.grpc) }}
{{- fail "the NetworkPolicy would shut Envoy out, which then limits nothing: set networkPolicy.from.grpc" }}
{{- end }}
{{- if and .networkPolicy.enabled .serviceMonitor.enabled (not .networkPolicy.from.http) }}
{{- fail "the NetworkPolicy would shut Prometheus out: set networkPolicy.from.http" }}
{{- end }}
{{- if and .networkPolicy.from.admin (not .admin.tokenSecret) }}
{{- fail "networkPolicy.from.admin needs admin.tokenSecret" }}
{{- end }}
{{- if and .admin.readTokenSecret (not .admin.tokenSecret) }}
{{- fail "admin.readTokenSecret needs admin.tokenSecret" }}
{{- end }}
{{- end }}
