global:
  scrape_interval: 15s
  evaluation_interval: 15s

# Compose mounts the chart's rules in this file's directory.
rule_files: [alerts.yaml]

scrape_configs:
  - job_name: a2a-hub
    # Uses DNS discovery, so that every replica of a scaled service is scraped.
    dns_sd_configs:
      - names: [gateway, identity, directory, router, artifacts]
        type: A
        port: 9464
        refresh_interval: 10s
    relabel_configs:
      - source_labels: [__meta_dns_name]
        target_label: component
