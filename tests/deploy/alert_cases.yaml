# For `promtool test rules`. Each alert has a case that fires beside one that must not.
rule_files:
  - ../../deploy/prometheus/alerts.yaml
  - ../../deploy/prometheus/gpu-alerts.yaml
evaluation_interval: 1m

tests:
  - name: a restart is quiet, and an outage is not
    interval: 1m
    input_series:
      - {series: 'up{job="tubelet", instance="restarted"}', values: "1 0 1 1 1 1"}
      - {series: 'up{job="tubelet", instance="dead"}', values: "1 0 0 0 0 0"}
      - {series: 'up{job="other", instance="unrelated"}', values: "0+0x5"}
      - {series: 'tubelet_ready{instance="restarted"}', values: "1 stale 1 1 1 1"}
    alert_rule_test:
      - {alertname: TubeletServerDown, eval_time: 2m}
      - {alertname: TubeletNoServer, eval_time: 4m}
      - alertname: TubeletServerDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, job: tubelet, instance: dead}
            exp_annotations: {summary: dead does not answer.}

  - name: the last server vanishes from discovery
    interval: 1m
    input_series:
      - {series: 'tubelet_ready{instance="a"}', values: "1 stale"}
    alert_rule_test:
      - alertname: TubeletNoServer
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No server is taking sessions.}

  - name: only live frames count for latency
    interval: 1m
    input_series:
      - {series: 'tubelet_stage_seconds_bucket{instance="slow", stage="total", mode="live", le="0.5"}', values: "0+98x10"}
      - {series: 'tubelet_stage_seconds_bucket{instance="slow", stage="total", mode="live", le="1"}', values: "0+100x10"}
      - {series: 'tubelet_stage_seconds_bucket{instance="slow", stage="total", mode="live", le="+Inf"}', values: "0+100x10"}
      - {series: 'tubelet_stage_seconds_bucket{instance="quick", stage="total", mode="live", le="0.5"}', values: "0+100x10"}
      - {series: 'tubelet_stage_seconds_bucket{instance="quick", stage="total", mode="live", le="1"}', values: "0+100x10"}
      - {series: 'tubelet_stage_seconds_bucket{instance="quick", stage="total", mode="live", le="+Inf"}', values: "0+100x10"}
      - {series: 'tubelet_stage_seconds_bucket{instance="quick", stage="total", mode="archive", le="0.5"}', values: "0+0x10"}
      - {series: 'tubelet_stage_seconds_bucket{instance="quick", stage="total", mode="archive", le="1"}', values: "0+100x10"}
      - {series: 'tubelet_stage_seconds_bucket{instance="quick", stage="total", mode="archive", le="+Inf"}', values: "0+100x10"}
    alert_rule_test:
      - {alertname: TubeletLatencyHigh, eval_time: 4m}
      - alertname: TubeletLatencyHigh
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: slow}
            exp_annotations: {summary: 1% of live frames on slow take over 750ms.}

  - name: archive work does not hide drops, and an idle server is quiet
    interval: 1m
    input_series:
      - {series: 'tubelet_frames_total{instance="busy", mode="live", outcome="ok"}', values: "0+90x10"}
      - {series: 'tubelet_frames_total{instance="busy", mode="live", outcome="dropped"}', values: "0+10x10"}
      - {series: 'tubelet_frames_total{instance="busy", mode="archive", outcome="ok"}', values: "0+9000x10"}
      - {series: 'tubelet_frames_total{instance="fine", mode="live", outcome="ok"}', values: "0+999x10"}
      - {series: 'tubelet_frames_total{instance="fine", mode="live", outcome="dropped"}', values: "0+1x10"}
      - {series: 'tubelet_frames_total{instance="idle", mode="live", outcome="dropped"}', values: "0+0x10"}
    alert_rule_test:
      - alertname: TubeletDroppingFrames
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: busy}
            exp_annotations: {summary: busy drops 10% of live frames.}

  - name: a camera that moved to another replica is not silent
    interval: 1m
    input_series:
      - {series: 'tubelet_camera_last_frame_age_seconds{instance="a", camera="gate"}', values: "0+60x5"}
      - {series: 'tubelet_camera_last_frame_age_seconds{instance="a", camera="moved"}', values: "0+60x5"}
      - {series: 'tubelet_camera_last_frame_age_seconds{instance="b", camera="moved"}', values: "0+0x5"}
    alert_rule_test:
      - alertname: TubeletCameraSilent
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, camera: gate}
            exp_annotations: {summary: gate has sent no frame for 4m 0s.}

  - name: a GPU deployment on the CPU, or on the slow path
    interval: 1m
    input_series:
      - {series: 'tubelet_model_info{instance="a", model="coco", device="cpu"}', values: "1+0x3"}
      - {series: 'tubelet_model_info{instance="b", model="coco", device="cuda"}', values: "1+0x3"}
      - {series: 'tubelet_engine_fallback{instance="a", model="coco"}', values: "0+0x3"}
      - {series: 'tubelet_engine_fallback{instance="b", model="coco"}', values: "1+0x3"}
    alert_rule_test:
      - alertname: TubeletRunningOnCpu
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: a runs on the CPU.}
      - alertname: TubeletEngineFallback
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b, model: coco}
            exp_annotations: {summary: "coco failed its GPU self-check on b, and runs the slow way."}
