# docs/operations.md says what to do about each.
groups:
  - name: tubelet
    rules:
      - alert: TubeletNoServer
        expr: (sum(tubelet_ready) or vector(0)) < 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No server is taking sessions.

      - alert: TubeletServerDown
        expr: up{job="tubelet"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: TubeletLatencyHigh
        expr: |
          histogram_quantile(0.99, sum by (instance, le) (
            rate(tubelet_stage_seconds_bucket{stage="total", mode="live"}[2m])
          )) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "1% of live frames on {{ $labels.instance }} take over {{ $value | humanizeDuration }}."

      - alert: TubeletDroppingFrames
        expr: |
          sum by (instance) (rate(tubelet_frames_total{mode="live", outcome="dropped"}[2m]))
            / sum by (instance) (rate(tubelet_frames_total{mode="live"}[2m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops {{ $value | humanizePercentage }} of live frames."

      - alert: TubeletCameraSilent
        # A camera that has moved to another replica still looks silent on its old one.
        expr: min by (camera) (tubelet_camera_last_frame_age_seconds) > 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.camera }} has sent no frame for {{ $value | humanizeDuration }}."
