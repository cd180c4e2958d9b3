apiVersion: 1
providers:
  - name: tubelet
    type: file
    options:
      path: /etc/grafana/dashboards
