# Lets a bare `docker compose up` work here. docs/deploy.md describes the overrides.
name: tubelet
include:
  - deploy/compose.yaml
