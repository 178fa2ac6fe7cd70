# yaml-language-server: $schema=/var/lib/cubby/policy.schema.json
# Cubby's policy. After a change: sudo cubby policy apply /etc/cubby/policy.yaml
version: 1

specs:
  small: &small
    cpu: 1
    memory: 1GiB
    pids: 512
    disk: 2GiB
    command_timeout: 10m
  online:
    <<: *small
    network:
      allow: ["*"]  # Any public host. Private addresses and this host stay closed.
  base:
    <<: *small
    lifetime: 5m
    idle_timeout: 24h
    retention: 1m  # E2B's clients leave a sandbox to time out, and expect it to go.
    max_transfer: 1GiB
    network:
      allow: ["*"]

environments:
  host: {image: host}
  base: {image: host, user: user, workdir: /home/user}

templates:
  default:
    description: The host's programs, an empty workspace and no network
    spec: small
    environment: host
  online:
    description: The same, and any public host
    spec: online
    environment: host
  base:
    description: For E2B's SDKs, with any public host
    spec: base
    environment: base
    file_roots: [workspace, tmp]
    concurrency: parallel

# Each member of the group `cubby` is a tenant of its own, and may use all of the above.
tenants: local
