# Lends these files to ../kubernetes, which adds its own replicas.conf.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: tubelet-proxy
    files: [nginx.conf, listen.conf=listen-tls.conf]
