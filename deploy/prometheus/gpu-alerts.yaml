# For deployments that should be on a GPU. docs/operations.md says what to do about each.
groups:
  - name: tubelet-gpu
    rules:
      - alert: TubeletRunningOnCpu
        expr: count by (instance) (tubelet_model_info{device="cpu"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} runs on the CPU."

      - alert: TubeletEngineFallback
        expr: max by (instance, model) (tubelet_engine_fallback) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} failed its GPU self-check on {{ $labels.instance }}, and runs the slow way."
