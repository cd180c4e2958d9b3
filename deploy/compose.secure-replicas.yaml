# Follows compose.replicas.yaml, and opens the proxy to other machines. The proxy ends TLS, and
# the servers check tokens. make-secrets.sh writes the files.
x-tokens: &tokens
  environment:
    TUBELET_ALLOW_ANONYMOUS: "false"
    TUBELET_TOKEN_FILE: /etc/tubelet/tokens
  secrets:
    - {source: tokens, target: /etc/tubelet/tokens}
  networks: [default, guarded]

services:
  server: *tokens
  server-2: *tokens

  proxy:
    ports: !override ["50051:50051"]
    # A server that is restarted without this file takes anonymous calls. It also leaves this
    # network, so the proxy, still open to everyone, cannot reach it.
    networks: [guarded]
    volumes:
      - ./nginx/listen-tls.conf:/etc/proxy/listen.conf:ro
    secrets:
      - {source: certificate, target: /etc/tubelet/tls.crt}
      - {source: key, target: /etc/tubelet/tls.key}

networks:
  guarded:

secrets:
  certificate: {file: ./secrets/tls.crt}
  key: {file: ./secrets/tls.key}
  tokens: {file: ./secrets/tokens}
