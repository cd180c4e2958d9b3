apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tubelet # replicas.conf names it too

resources:
  - namespace.yaml
  - server.yaml
  - scaling.yaml
  - scraping.yaml
  - proxy.yaml
  - ../nginx

configMapGenerator:
  - name: tubelet-proxy
    behavior: merge
    files: [replicas.conf]

images:
  # Build the Dockerfile's gpu target, push it, and name it here.
  - name: tubelet
    newName: registry.example.com/tubelet
    newTag: 0.1.0
