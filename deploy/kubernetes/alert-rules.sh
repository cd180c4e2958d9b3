#!/usr/bin/env bash
# Prints the alerts of ../prometheus as the Prometheus Operator's objects, for `kubectl apply -f -`.
# Kustomize cannot wrap a plain file in one, and a second copy of the rules would drift.
set -euo pipefail
cd "$(dirname "$0")/../prometheus"

for name in alerts gpu-alerts; do
  cat <<END
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: tubelet-$name, namespace: tubelet}
spec:
$(sed 's/^/  /' "$name.yaml")
END
done
