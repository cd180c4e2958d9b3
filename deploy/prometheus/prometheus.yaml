global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml, gpu-alerts.yaml]

scrape_configs:
  - job_name: tubelet
    # A list, not DNS: a stopped container leaves the DNS, and would never be reported down.
    file_sd_configs:
      - files: [targets.yaml]
