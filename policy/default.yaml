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

environments:
  host: {image: host}

templates:
  default:
    description: The host's programs, an empty workspace and no network
    spec: small
    environment: host
  online:
    description: The same, and any public host
    spec: online
    environment: host

# Each member of the group `cubby` is a tenant of its own, and may use all of the above.
tenants: local
