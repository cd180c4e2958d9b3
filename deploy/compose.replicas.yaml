# Two servers behind nginx. A third also goes in nginx/replicas.conf and
# prometheus/replica-targets.yaml.
services:
  server:
    ports: !reset []

  server-2:
    profiles: !reset []

  proxy:
    profiles: !reset []

  prometheus:
    volumes:
      - ./prometheus/replica-targets.yaml:/etc/prometheus/targets.yaml:ro
