{{- $secrets := include "tollbar.secrets" . | fromYaml -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tollbar.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  {{- if .Values.service.headless }}
  # An old pod stays until DNS caches (30s) and Envoy's refresh (5s) have found its successor.
  minReadySeconds: 40
  {{- end }}
  selector:
    matchLabels:
      {{- include "tollbar.selector" . | nindent 6 }}
  template:
    metadata:
      # No checksum of the rules: tollbar reloads them and keeps its counts, which a restart would not.
      labels:
        {{- include "tollbar.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      # Service links would add TOLLBAR_* variables of their own.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds .Values.shutdownTimeoutSeconds 5 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: tollbar
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [/bin/tollbar, serve]
          args:
            {{- with .Values }}
            - --rules=/etc/tollbar/rules
            - --grpc={{ .listenHost }}:8081
            - --http={{ .listenHost }}:8080
            - --max-keys={{ int64 .maxKeys }}
            - --drain={{ .drainSeconds }}s
            - --shutdown-timeout={{ .shutdownTimeoutSeconds }}s
            - --max-connection-age={{ .maxConnectionAge }}
            - --log-format={{ .logFormat }}
            {{- range .logDecisions }}
            - --log-decisions={{ . }}
            {{- end }}
            {{- if and .divideLimits (not .store.url) }}
            - --replicas={{ .replicaCount }}
            {{- end }}
            {{- if .store.url }}
            - --store={{ .store.url }}
            - --on-store-failure={{ .store.onFailure }}
            {{- end }}
            {{- if .store.user }}
            - --store-user={{ .store.user }}
            {{- end }}
            {{- if .store.passwordSecret }}
            - --store-password-file=/etc/tollbar/store-password/{{ .store.passwordKey }}
            {{- end }}
            {{- if .store.caSecret }}
            - --store-ca=/etc/tollbar/store-ca/ca.crt
            {{- end }}
            {{- if .tls.secret }}
            - --tls-cert=/etc/tollbar/tls/tls.crt
            - --tls-key=/etc/tollbar/tls/tls.key
            {{- end }}
            {{- if .tls.verifyClients }}
            - --tls-client-ca=/etc/tollbar/tls/ca.crt
            {{- end }}
            {{- if .admin.tokenSecret }}
            - --admin={{ .listenHost }}:6070
            - --admin-token-file=/etc/tollbar/admin/token
            {{- end }}
            {{- if .admin.readTokenSecret }}
            - --admin-read-token-file=/etc/tollbar/admin-read/token
            {{- end }}
            {{- range .extraArgs }}
            - {{ quote . }}
            {{- end }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - { name: grpc, containerPort: 8081 }
            - { name: http, containerPort: 8080 }
            {{- if .Values.admin.tokenSecret }}
            - { name: admin, containerPort: 6070 }
            {{- end }}
          startupProbe:
            httpGet: { path: /healthcheck, port: http }
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: { path: /healthcheck, port: http }
            periodSeconds: 2
            failureThreshold: 2
          # Health stays up while the store is down, so an outage there restarts nothing here.
          livenessProbe:
            httpGet: { path: /healthcheck, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: rules, mountPath: /etc/tollbar/rules, readOnly: true }
            {{- range $folder, $_ := $secrets }}
            - { name: {{ $folder }}, mountPath: /etc/tollbar/{{ $folder }}, readOnly: true }
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: rules
          configMap: { name: {{ .Values.rulesConfigMap | default (include "tollbar.name" .) | quote }} }
        {{- range $folder, $secret := $secrets }}
        - name: {{ $folder }}
          secret: { secretName: {{ quote $secret }} }
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "tollbar.selector" . | nindent 14 }}
      {{- range $field, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
