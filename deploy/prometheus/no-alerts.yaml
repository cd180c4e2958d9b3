# Takes the place of gpu-alerts.yaml on a host with no GPU.
groups: []
