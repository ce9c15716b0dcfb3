# A whole rollout on one machine. In this folder:
#   echo "MONITOR_TOKEN=$(openssl rand -hex 16)" > .env
#   docker compose up --build
name: canary-monitor

x-ours: &ours
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  environment:
    MONITOR_TOKEN: ${MONITOR_TOKEN:?write a line MONITOR_TOKEN=... into .env}

services:
  kafka:
    image: apache/kafka:4.0.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_HOURS: 24
    volumes: [kafka:/var/lib/kafka/data]
    healthcheck:
      # Healthy once the topic exists.
      test: >-
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092
        --create --if-not-exists --topic requests --partitions 3
      interval: 15s
      timeout: 30s
      retries: 10

  monitor:
    <<: *ours
    command:
      - run
      - /demo/checkout.toml
      - --kafka=kafka:9092
      - --topic=requests
      - --state=/var/lib/monitor/state
      - --listen=0.0.0.0:9747
    volumes: [./checkout.toml:/demo/checkout.toml:ro, monitor:/var/lib/monitor]
    ports: ["127.0.0.1:9747:9747"]
    depends_on:
      kafka: {condition: service_healthy}

  traffic:
    <<: *ours
    entrypoint: [python, /demo/traffic.py]
    command: [http://monitor:9747, kafka:9092, requests]
    volumes: [./traffic.py:/demo/traffic.py:ro]
    depends_on: [monitor]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
    ports: ["127.0.0.1:9090:9090"]

  alertmanager:
    image: prom/alertmanager:v0.28.1
    volumes: [./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro]
    ports: ["127.0.0.1:9093:9093"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/canary-monitor.json
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ../grafana/dashboard.json:/etc/dashboards/canary-monitor.json:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  kafka:
  monitor:
