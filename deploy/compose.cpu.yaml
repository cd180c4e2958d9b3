# For a host with no GPU.
services:
  server:
    build: {target: cpu}
    deploy: !reset null

  server-2:
    build: {target: cpu}
    deploy: !reset null

  prometheus:
    volumes:
      - ./prometheus/no-alerts.yaml:/etc/prometheus/gpu-alerts.yaml:ro
