apiVersion: v1
kind: Namespace
metadata:
  name: tubelet
  labels:
    pod-security.kubernetes.io/enforce: restricted
