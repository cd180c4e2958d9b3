#!/usr/bin/env bash
# Writes a token and a self-signed certificate to deploy/secrets/, and keeps any that are there.
set -euo pipefail

if [[ $# != 1 || ! $1 =~ ^[A-Za-z0-9.:-]+$ ]]; then
  echo "usage: $0 HOST   (the name or IP address that clients will use)" >&2
  exit 2
fi
kind=DNS
if [[ $1 =~ ^[0-9.]+$ || $1 == *:*:* ]]; then
  kind=IP
elif [[ $1 == *:* ]]; then
  echo "error: give the host without a port: ${1%:*}" >&2
  exit 2
fi

# The containers' users must read the files, so it is the folder that keeps other users out.
folder=$(dirname "$0")/secrets
mkdir -p "$folder"
chmod 700 "$folder"
cd "$folder"

[[ -e tokens ]] || openssl rand -hex 32 >tokens
if [[ -e tls.crt || -e tls.key ]]; then
  echo "kept the certificate in $folder. Remove tls.crt and tls.key for a new one." >&2
else
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 825 \
    -subj /CN=tubelet -addext "subjectAltName=$kind:$1" -keyout tls.key -out tls.crt
fi
chmod 644 tokens tls.crt tls.key
echo "clients need: --ca $folder/tls.crt --token-file $folder/tokens"
