# deploy/make-secrets && docker compose --file deploy/compose.yaml up --build
name: toolgate

x-toolgate: &toolgate
  build: { context: .., dockerfile: deploy/Dockerfile, target: toolgate }
  init: true
  restart: unless-stopped
  # The handover, the running calls' grace, and their last results.
  stop_grace_period: 40s

x-traces: &traces
  OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318

x-node: &node
  <<: *toolgate
  depends_on: [etcd]
  networks: [front, back]
  volumes: [./toolgate.toml:/etc/toolgate/toolgate.toml:ro]
  environment:
    <<: *traces
    TOOLGATE_TRACE_URL: "http://127.0.0.1:16686/trace/{trace_id}"
    TOOLGATE_CONFIG: /etc/toolgate/toolgate.toml
    TOOLGATE_LISTEN: 0.0.0.0:7400
    TOOLGATE_ETCD: http://etcd:2379
    TOOLGATE_CLUSTER_SECRET: ${TOOLGATE_CLUSTER_SECRET:?run deploy/make-secrets first}

x-provider: &provider
  <<: *toolgate
  depends_on: [balancer]
  networks: [front]

services:
  etcd:
    build: { context: .., dockerfile: deploy/Dockerfile, target: etcd }
    command:
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --auto-compaction-retention=1h
    # It has no authentication, so only the nodes reach it.
    networks: [back]
    restart: unless-stopped
    volumes: [etcd:/data]

  node1: { <<: *node, command: [serve, "--advertise=node1:7400"] }
  node2: { <<: *node, command: [serve, "--advertise=node2:7400"] }
  node3: { <<: *node, command: [serve, "--advertise=node3:7400"] }

  balancer:
    image: haproxy:3.0-alpine
    depends_on: [node1, node2, node3]
    environment: { FRONT: ":7400", NODE1: "node1:7400", NODE2: "node2:7400", NODE3: "node3:7400" }
    networks: [front]
    ports: ["127.0.0.1:7400:7400"]
    restart: unless-stopped
    volumes: [./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro]

  files:
    <<: *provider
    command: [provide, files, --root=/files, --volume=files, "--gateway=balancer:7400"]
    environment: { <<: *traces, TOOLGATE_TOKEN: "${FILES_KEY:?run deploy/make-secrets first}" }
    volumes: [files:/files]

  web:
    <<: *provider
    command: [provide, web, "--gateway=balancer:7400"]
    deploy: { replicas: 2 }
    environment: { <<: *traces, TOOLGATE_TOKEN: "${WEB_KEY:?run deploy/make-secrets first}" }

  code:
    <<: *provider
    command: [provide, code, "--gateway=balancer:7400"]
    environment: { <<: *traces, TOOLGATE_TOKEN: "${CODE_KEY:?run deploy/make-secrets first}" }

  jaeger:
    image: jaegertracing/jaeger:2.5.0
    networks: [front]
    ports: ["127.0.0.1:16686:16686"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.3.1
    command: [--config.file=/etc/prometheus/prometheus.yaml, --enable-feature=exemplar-storage]
    networks: [front]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped
    secrets: [admin_key]
    volumes: [./prometheus:/etc/prometheus:ro]

  grafana:
    image: grafana/grafana:11.6.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_ADMIN_PASSWORD: ${ADMIN_KEY:?run deploy/make-secrets first}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/toolgate.json
    networks: [front]
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/toolgate.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/toolgate.yaml:ro
      - ./grafana/toolgate.json:/etc/grafana/dashboards/toolgate.json:ro

secrets:
  admin_key: { environment: ADMIN_KEY }

networks:
  front:
  back: { internal: true }

volumes:
  etcd:
  files:
