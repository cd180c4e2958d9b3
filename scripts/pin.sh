#!/usr/bin/env bash
# Pins the images' dependencies from pyproject.toml. Pins that still fit are kept, unless this is
# given --upgrade. Needs uv.
set -euo pipefail
cd "$(dirname "$0")/.."

pin() {
  local name=$1
  shift
  uv pip compile --quiet --python-version "$(<.python-version)" --python-platform x86_64-manylinux_2_36 \
    --only-binary :all: --no-annotate --custom-compile-command scripts/pin.sh \
    --output-file "deploy/requirements/$name.txt" "$@" >/dev/null
}

python -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' |
  pin build - "$@"
pin gpu pyproject.toml --extra cuda "$@"
# The CPU image takes onnxruntime's CPU build, a tenth of the size, at the GPU image's version.
grep '^onnxruntime-gpu==' deploy/requirements/gpu.txt | sed s/-gpu// |
  pin cpu pyproject.toml - --extra server --constraints deploy/requirements/gpu.txt \
    --no-emit-package onnxruntime-gpu "$@"
pin export pyproject.toml --extra export "$@"
