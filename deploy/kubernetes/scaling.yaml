# Needs prometheus-adapter (see adapter-values.yaml), or another provider of custom metrics.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: tubelet
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: tubelet}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    # Unlike GPU use, the load passes 1 when frames are dropped, so it tells how many pods to add.
    - type: Pods
      pods:
        metric: {name: tubelet_load}
        target: {type: AverageValue, averageValue: 700m}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tubelet
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: tubelet}
