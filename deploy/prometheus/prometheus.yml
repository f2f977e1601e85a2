# For the compose demo.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: tollbar
    static_configs:
      - targets: ["tollbar:8080"]
