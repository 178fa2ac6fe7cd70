description: Reports
spec: small
environment: host
env:
  TZ: UTC
  REGION: {default: eu, configurable: true}
file_roots: [workspace, tmp]
file_rules:
  - {path: "logs/**", allow: [read, append], max_size: 10MiB}
  - path: /tmp/secret
    allow: []
concurrency: parallel
mounts:
  - {folder: models, target: /models, writable: true}
app: {port: 8080, command: [python3, app.py]}
approval_timeout: 90s
tools:
  - {tool: write_file, match: {path: "config/**"}, action: ask}
  - {tool: exec, match: {command: "git *", directory: "*"}, action: allow}
  - {tool: "*", action: deny}
