apiVersion: 1
providers:
  - { name: toolgate, options: { path: /etc/grafana/dashboards } }
