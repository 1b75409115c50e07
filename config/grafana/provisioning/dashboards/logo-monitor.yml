apiVersion: 1
providers:
  - name: logo-monitor
    type: file
    options:
      path: /etc/grafana/dashboards
