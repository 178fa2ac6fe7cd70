# Scrapes a Cubby on the same host. Merge it into Prometheus's own, with cubby-alerts.yml beside it.
# The token comes from `sudo cubby token create --role monitor`.
rule_files: [cubby-alerts.yml]
scrape_configs:
  - job_name: cubby
    scrape_interval: 15s
    authorization: {credentials_file: cubby.token}
    static_configs:
      - targets: ["127.0.0.1:7080"]
