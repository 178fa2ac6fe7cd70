# Every key.
version: 1
host_folders: {shared: /usr/share}
skills: {tools: /usr/bin}
specs:
  small: &small
    cpu: 0.5
    memory: 1.5 GB
    pids: 1024
    disk: 512MiB
    command_timeout: 90s
    lifetime: 1h30m
    max_lifetime: 2d
    retention: 0
    max_import: 64M
    max_export: 64Mi
    audit_arguments: true
  quick: {<<: [*small], storage: memory}
environments:
  host: {image: host, user: dev, workdir: /home/dev}
templates:
  default:
    description: Résumés
    spec: small
    environment: host
    env: {TZ: UTC, REGION: {default: eu, configurable: yes}}
    layout: [input, output/logs]
    read_only: [input]
    mounts:
      - {folder: shared, target: /data/, writable: false}
      - {folder: shared, target: /more}
    skills: [tools]
tenants:
  acme:
    users: [root, 1234]
    groups: [0]
    specs: [small]
    environments: [host]
    templates: [default]
    host_folders: [shared]
    skills: [tools]
    max_sandboxes: 50
    max_disk: 200GiB
