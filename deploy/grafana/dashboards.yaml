apiVersion: 1
providers:
  - name: A2A Hub
    type: file
    options:
      path: /etc/grafana/dashboards
