# Scrapes `gatewayd --metrics 9108` on the same machine. Add a target for each other gateway.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: gatewayd
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:9108"]
