apiVersion: 1
providers:
  - name: opmux
    type: file
    options:
      path: /etc/grafana/dashboards
