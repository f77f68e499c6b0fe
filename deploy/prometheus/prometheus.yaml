global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: toolgate
    # Each node, not the balancer: a node counts only its own calls.
    static_configs:
      - targets: ["node1:7400", "node2:7400", "node3:7400"]
    authorization:
      credentials_file: /run/secrets/admin_key
