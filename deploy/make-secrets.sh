#!/usr/bin/env bash
# Writes a token and a self-signed certificate to deploy/secrets/, and keeps any that are there.
set -euo pipefail

refuse() {
  echo "$1" >&2
  exit 2
}

usage="usage: $0 HOST...   (each name or IP address that clients will use)"
(($#)) || refuse "$usage"
names=
for host in "$@"; do
  [[ $host =~ ^[A-Za-z0-9.:-]+$ ]] || refuse "$usage"
  if [[ $host =~ ^[0-9.]+$ || $host == *:*:* ]]; then
    names+=,IP:$host
  elif [[ $host == *:* ]]; then
    refuse "error: give the host without a port: ${host%:*}"
  else
    names+=,DNS:$host
  fi
done

# The containers' users must read the files, so it is the folder that keeps other users out.
folder=$(dirname "$0")/secrets
mkdir -p "$folder"
chmod 700 "$folder"
cd "$folder"

[[ -s tokens ]] || openssl rand -hex 32 >tokens
if [[ -e tls.crt || -e tls.key ]]; then
  echo "kept the certificate in $folder. Remove tls.crt and tls.key for a new one." >&2
else
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 825 \
    -subj /CN=tubelet -addext "subjectAltName=${names#,}" -keyout tls.key -out tls.crt
fi
chmod 644 tokens tls.crt tls.key
echo "clients need: --ca $folder/tls.crt --token-file $folder/tokens"
