#!/usr/bin/env bash
# Checks the proto files, then regenerates every stub. Needs grpcio-tools and `.ci/tools`.
#
# The baseline is the contract as this script last accepted it, and it advances only past a
# compatible change. So a field is protected from the commit that adds it, not from a release.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PWD/.tools/bin:$PATH
baseline=proto/baseline.binpb

buf lint
buf breaking --against "$baseline"
buf build --as-file-descriptor-set --exclude-source-info --output "$baseline"

rm -f client/tubelet/v1/*_pb2*
python -m grpc_tools.protoc --proto_path=proto \
  --python_out=client --pyi_out=client --grpc_python_out=client proto/tubelet/v1/*.proto
buf generate --clean
