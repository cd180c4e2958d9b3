# One GPU server, Prometheus and Grafana. Every port is published on the host's loopback only.
name: tubelet

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local} # rotates, which the default driver does not

services:
  server: &server
    <<: *confined
    build: {context: .., target: gpu}
    pull_policy: build # so that an override or a new checkout never runs an old image
    environment:
      # Such as /models/coco.onnx. Empty, the server uses the starter model. A name with no value
      # here would miss deploy/.env whenever the root's compose.yaml includes this file.
      TUBELET_MODEL: ${TUBELET_MODEL:-}
      TUBELET_MAX_SESSIONS: ${TUBELET_MAX_SESSIONS:-}
      TUBELET_MAX_QUEUED_MB: ${TUBELET_MAX_QUEUED_MB:-}
      # Only the host and this file's services can reach the port.
      TUBELET_ALLOW_ANONYMOUS: "true"
    ports: ["127.0.0.1:50051:50051"]
    volumes:
      - ./models:/models:ro
      - kernels:/var/cache/tubelet
    stop_grace_period: 35s # a drain takes at most 25
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["${TUBELET_GPU:-0}"], capabilities: [gpu]}

  # These two run only with compose.replicas.yaml. Each server is a service of its own, so that
  # it has its own GPU and can be restarted alone.
  server-2:
    <<: *server
    profiles: [replicas]
    ports: []
    volumes:
      - ./models:/models:ro
      - kernels-2:/var/cache/tubelet
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["${TUBELET_GPU_2:-1}"], capabilities: [gpu]}

  proxy:
    <<: *confined
    profiles: [replicas]
    image: nginxinc/nginx-unprivileged:1.30-alpine
    entrypoint: [nginx, -e, stderr, -c, /etc/proxy/nginx.conf]
    ports: ["127.0.0.1:50051:50051"]
    volumes:
      - ./nginx/nginx.conf:/etc/proxy/nginx.conf:ro
      - ./nginx/replicas.conf:/etc/proxy/replicas.conf:ro
      - ./nginx/listen-plain.conf:/etc/proxy/listen.conf:ro

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=0.0.0.0:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus/prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ./prometheus/targets.yaml:/etc/prometheus/targets.yaml:ro
      - ./prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - ./prometheus/gpu-alerts.yaml:/etc/prometheus/gpu-alerts.yaml:ro
      - metrics:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.3.3
    environment:
      # There is no account, and so no password. Whoever reaches the port can look, not edit.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tubelet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/tubelet.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/tubelet.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/tubelet.json:ro
      - grafana:/var/lib/grafana

  # docker compose run --rm --user "$(id -u):$(id -g)" export
  export:
    profiles: [tools]
    build: {context: .., target: export}
    pull_policy: build
    command: [export, "torchvision:fasterrcnn_resnet50_fpn_v2", --out, /models/coco.onnx]
    volumes: ["./models:/models"]

volumes:
  kernels:
  kernels-2:
  metrics:
  grafana:
