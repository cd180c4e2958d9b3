# Opens one server to other machines, behind TLS and tokens. make-secrets.sh writes the files.
services:
  server:
    environment:
      TUBELET_ALLOW_ANONYMOUS: "false"
      TUBELET_TLS_CERT: /etc/tubelet/tls.crt
      TUBELET_TLS_KEY: /etc/tubelet/tls.key
      TUBELET_TOKEN_FILE: /etc/tubelet/tokens
    ports: !override ["50051:50051"]
    secrets:
      - {source: certificate, target: /etc/tubelet/tls.crt}
      - {source: key, target: /etc/tubelet/tls.key}
      - {source: tokens, target: /etc/tubelet/tokens}

secrets:
  certificate: {file: ./secrets/tls.crt}
  key: {file: ./secrets/tls.key}
  tokens: {file: ./secrets/tokens}
