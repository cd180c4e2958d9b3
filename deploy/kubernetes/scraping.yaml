# Needs the Prometheus Operator.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: tubelet
spec:
  jobLabel: app.kubernetes.io/name # gives job="tubelet", which the alerts and the dashboard use
  selector:
    matchLabels: {app.kubernetes.io/name: tubelet}
  podMetricsEndpoints:
    - {port: metrics, interval: 15s}
