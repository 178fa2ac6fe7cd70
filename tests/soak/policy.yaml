version: 1
audit_size: 64KiB
specs:
  memory: &memory {memory: 64MiB, pids: 64, storage: memory, disk: 8MiB}
  disk: &disk {<<: *memory, storage: disk}
  memory-online: {<<: *memory, network: &network {host_ports: [7099]}}
  disk-online: {<<: *disk, network: *network}
  noisy: {<<: *disk, cpu: 0.05, memory: 32MiB, pids: 32, network: *network}
  quiet: {<<: *memory, lifetime: 30d, idle_timeout: 30d}
environments: {host: {image: host}}
templates:
  memory: &template {spec: memory, environment: host, concurrency: parallel}
  disk: {<<: *template, spec: disk}
  memory-online: {<<: *template, spec: memory-online}
  disk-online: {<<: *template, spec: disk-online}
  noisy: {<<: *template, spec: noisy}
  quiet: {spec: quiet, environment: host}
tenants: local
