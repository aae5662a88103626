# A complete hub on one machine, with traces, metrics and a dashboard. See docs/operations.md.
#
#   deploy/make-secrets.sh && docker compose --file deploy/compose.yaml up --build --detach

name: a2a-hub

x-container: &container
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]

x-hub-image: &hub-image
  <<: *container
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  cap_drop: [ALL]

x-hub-service: &hub-service
  <<: *hub-image
  depends_on:
    migrate: {condition: service_completed_successfully}

# Each service receives only the groups of settings that it reads.
x-settings:
  common: &common
    A2A_LISTEN: 0.0.0.0:8123
    A2A_OPS_LISTEN: 0.0.0.0:9464
    A2A_PUBLIC_URL: ${A2A_PUBLIC_URL:-http://localhost:8123}
    A2A_ALLOW_LOOPBACK_URL: "true" # The gateway is published on the host's loopback interface.
    A2A_IDENTITY_URL: http://identity:8123
    A2A_DIRECTORY_URL: http://directory:8123
    A2A_ROUTER_URL: http://router:8123
    A2A_ARTIFACTS_URL: http://artifacts:8123
    A2A_INTERNAL_TOKEN: ${A2A_INTERNAL_TOKEN:?run deploy/make-secrets.sh}
    A2A_INTERNAL_TOKEN_SECONDARY: ${A2A_INTERNAL_TOKEN_SECONDARY:-}
    OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4317
    OTEL_EXPORTER_OTLP_PROTOCOL: grpc
    OTEL_METRICS_EXPORTER: none # Prometheus scrapes the metrics.
  secret-key: &secret-key
    A2A_SECRET_KEY: ${A2A_SECRET_KEY:?run deploy/make-secrets.sh}
    A2A_SECRET_KEY_SECONDARY: ${A2A_SECRET_KEY_SECONDARY:-}
    A2A_RESET_SECRET_KEY: ${A2A_RESET_SECRET_KEY:-}
  database: &database
    A2A_DATABASE_URL: postgres://hub:${POSTGRES_PASSWORD:?run deploy/make-secrets.sh}@postgres:5432/hub
  redis: &redis
    A2A_REDIS_URL: redis://:${REDIS_PASSWORD:?run deploy/make-secrets.sh}@redis:6379
  egress: &egress
    A2A_PUSH_ALLOW: ${A2A_PUSH_ALLOW:-}
  storage: &storage
    A2A_MAX_STORAGE_BYTES_PER_OWNER: ${A2A_MAX_STORAGE_BYTES_PER_OWNER:-}

services:
  migrate:
    <<: *hub-image
    command: [migrate]
    restart: "no"
    environment:
      <<: *database
      A2A_MIGRATION_TIMEOUT: ${A2A_MIGRATION_TIMEOUT:-}
    depends_on:
      postgres: {condition: service_healthy}

  gateway:
    <<: *hub-service
    command: [serve, gateway]
    environment:
      <<: [*common, *egress]
      A2A_CORS_ORIGINS: ${A2A_CORS_ORIGINS:-}
      A2A_IDLE_TIMEOUT: ${A2A_IDLE_TIMEOUT:-}
      A2A_MAX_BUFFERED_RESPONSE_BYTES: ${A2A_MAX_BUFFERED_RESPONSE_BYTES:-}
      A2A_MAX_CONNECTIONS: ${A2A_MAX_CONNECTIONS:-}
      A2A_MAX_STREAMS_PER_OWNER: ${A2A_MAX_STREAMS_PER_OWNER:-}
    ports: ["127.0.0.1:8123:8123"]

  identity:
    <<: *hub-service
    command: [serve, identity]
    environment:
      <<: [*common, *secret-key, *database]
      A2A_ADMISSION: ${A2A_ADMISSION:-open}
      A2A_ALLOWLIST: ${A2A_ALLOWLIST:-}
      A2A_MAX_REMOTE_AGENTS_PER_USER: ${A2A_MAX_REMOTE_AGENTS_PER_USER:-}
      A2A_ADMIN_TOKEN: ${A2A_ADMIN_TOKEN:?run deploy/make-secrets.sh}
      A2A_OWNER_JWT_SECRET: ${A2A_OWNER_JWT_SECRET:-}
      A2A_OWNER_JWT_SECRET_SECONDARY: ${A2A_OWNER_JWT_SECRET_SECONDARY:-}
      A2A_OWNER_JWT_AUDIENCE: ${A2A_OWNER_JWT_AUDIENCE:-}
      A2A_OWNER_JWT_ISSUER: ${A2A_OWNER_JWT_ISSUER:-}

  directory:
    <<: *hub-service
    command: [serve, directory]
    environment:
      <<: [*common, *secret-key, *database, *redis]

  router:
    <<: *hub-service
    command: [serve, router]
    environment:
      <<: [*common, *secret-key, *database, *redis, *egress, *storage]

  artifacts:
    <<: *hub-service
    command: [serve, artifacts]
    environment:
      <<: [*common, *database, *storage]
      A2A_S3_ENDPOINT: http://minio:9000
      AWS_ACCESS_KEY_ID: hub
      AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?run deploy/make-secrets.sh}
      AWS_EC2_METADATA_DISABLED: "true"

  postgres:
    <<: *container
    image: postgres:17.12-alpine3.25
    environment:
      POSTGRES_USER: hub
      POSTGRES_DB: hub
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-secrets.sh}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Uses TCP, because the temporary server that initializes a new volume listens only on its Unix socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=hub]
      interval: 2s
      retries: 30

  redis:
    <<: *container
    image: redis:8.12.2-alpine3.23
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?run deploy/make-secrets.sh}"]

  minio:
    <<: *container
    # MinIO no longer publishes images, and this build of it has no version tags.
    image: cgr.dev/chainguard/minio@sha256:cff197fef764642223ef9f4444c903d51aee9b544a7be8bc007fef6b7b00d136
    command: [server, /data]
    environment:
      MINIO_ROOT_USER: hub
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:?run deploy/make-secrets.sh}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: ["files:/data"]

  collector:
    <<: *container
    image: otel/opentelemetry-collector:0.136.0
    volumes: ["./collector.yaml:/etc/otelcol/config.yaml:ro"]
    # Receives spans from agents on the host.
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]

  jaeger:
    <<: *container
    image: jaegertracing/jaeger:2.11.0
    ports: ["127.0.0.1:16686:16686"]

  prometheus:
    <<: *container
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/a2a-hub/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    <<: *container
    image: grafana/grafana:12.1.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run deploy/make-secrets.sh}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/a2a-hub.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/a2a-hub.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/a2a-hub.yaml:ro
      - ./grafana/a2a-hub.json:/etc/grafana/dashboards/a2a-hub.json:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  postgres:
  files:
  prometheus:
