# Follows compose.replicas.yaml, and opens the proxy to other machines. The proxy ends TLS, and
# the servers check tokens. make-secrets.sh writes the files.
x-tokens: &tokens
  environment:
    TUBELET_ALLOW_ANONYMOUS: "false"
    TUBELET_TOKEN_FILE: /etc/tubelet/tokens
  secrets:
    - {source: tokens, target: /etc/tubelet/tokens}

services:
  server: *tokens
  server-2: *tokens

  proxy:
    ports: !override ["50051:50051"]
    volumes:
      - ./nginx/listen-tls.conf:/etc/proxy/listen.conf:ro
    secrets:
      - {source: certificate, target: /etc/tubelet/tls.crt}
      - {source: key, target: /etc/tubelet/tls.key}

secrets:
  certificate: {file: ./secrets/tls.crt}
  key: {file: ./secrets/tls.key}
  tokens: {file: ./secrets/tokens}
