apiVersion: 1
providers:
  - name: tollbar
    type: file
    options:
      path: /etc/grafana/dashboards
