# A demo with its own traffic:  docker compose -f deploy/compose.yaml up --build
#
#   http://localhost:10000   the application, behind Envoy
#   http://localhost:6070    tollbar's admin page (token: demo)
#   http://localhost:3000    Grafana
#   http://localhost:9090    Prometheus
name: tollbar-demo

services:
  # tollbar and the backend share Envoy's network, as in a pod, so envoy.yaml works unchanged.
  envoy:
    image: envoyproxy/envoy:v1.40.2
    volumes:
      - ./envoy/envoy.yaml:/etc/envoy/envoy.yaml:ro
    networks:
      default:
        aliases: [tollbar]
    ports:
      - 127.0.0.1:10000:10000
      - 127.0.0.1:6070:6070

  tollbar:
    build:
      context: ..
      dockerfile: deploy/docker/Dockerfile
    network_mode: service:envoy
    depends_on: [valkey]
    command: [serve, "--grpc=0.0.0.0:8081", "--http=0.0.0.0:8080"]
    environment:
      TOLLBAR_RULES: /etc/tollbar/rules.yaml
      TOLLBAR_STORE: redis://valkey:6379
      TOLLBAR_ADMIN: 0.0.0.0:6070
      TOLLBAR_ADMIN_TOKEN: ${TOLLBAR_ADMIN_TOKEN:-demo}
    volumes:
      # The whole folder: a mounted file goes stale once an editor replaces it.
      - ./envoy:/etc/tollbar:ro
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 15s

  backend:
    image: traefik/whoami:v1.11
    command: [--port, "8000"]
    network_mode: service:envoy

  valkey:
    image: valkey/valkey:9-alpine
    command: [valkey-server, --save, ""]

  traffic:
    image: curlimages/curl:8.11.1
    init: true
    depends_on: [envoy]
    entrypoint: [sh, -c]
    command:
      - |
        while sleep 2; do
          curl -s -H 'x-api-key: greedy' 'http://envoy:10000/items/[1-5]'
          curl -s --parallel --parallel-immediate 'http://envoy:10000/export/[1-8]' 'http://envoy:10000/vendor/[1-2]'
        done >/dev/null 2>&1

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
    ports:
      - 127.0.0.1:9090:9090

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tollbar.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    ports:
      - 127.0.0.1:3000:3000
