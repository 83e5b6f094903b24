global:
  # opmux_device_utilization covers 5 seconds, so a longer interval would leave gaps.
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: opmux
    static_configs:
      - targets: ["opmux:7471"]
