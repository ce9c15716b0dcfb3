image:
  # Required. Build deploy/Dockerfile and push it to a registry of your own.
  repository: ""
  tag: ""  # The default is the chart's appVersion. Quote it: YAML reads 2.0 as 2, and 010 as 8.
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required. Names and their TOML: --set-file contracts.checkout=checkout.toml
# A change needs no restart. An edit applies from that service's next run.
contracts: {}

kafka:
  servers: ""  # Required: HOST:PORT, separated by commas.
  topic: ""  # Required.
  client: kafka-python  # Or confluent-kafka, if producers send tiny batches.
  # A Secret to mount at /etc/monitor/kafka, for MONITOR_KAFKA_CA_FILE and the like to point into.
  filesSecret: ""

# A Secret whose keys become environment variables: MONITOR_TOKEN, MONITOR_WEBHOOK_URL,
# MONITOR_KAFKA_USERNAME, MONITOR_KAFKA_PASSWORD. Without a token nothing can be changed.
existingSecret: ""

# Variables that are no secret, such as MONITOR_KAFKA_SASL_MECHANISM: SCRAM-SHA-512
env: {}

# More flags for `monitor run`, such as ["--stale-after", "15m"]
extraArgs: []

# With 1 or more, the monitor only decides, and these count. The topic must be keyed by user, and
# no more of them can work than it has partitions. To change between 0 and more, finish the runs.
workers:
  replicas: 0
  group: ""  # It also starts the names of three topics. The default is NAMESPACE.RELEASE.
  extraArgs: []  # For `monitor work`, such as ["--schema-registry", "http://registry:8081"]
  resources:
    requests: {cpu: "1", memory: 1Gi}

storage:
  size: 10Gi
  className: ""
  accessMode: ReadWriteOnce

resources:
  requests: {cpu: 500m, memory: 1Gi}

# For workers too, as are kafka, existingSecret and env.
nodeSelector: {}
tolerations: []

# These two need the Prometheus Operator. Their labels are what your Prometheus selects by.
serviceMonitor: {enabled: false, interval: 15s, labels: {}}
prometheusRule: {enabled: false, labels: {}}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
