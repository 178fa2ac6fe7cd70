version: 1
fetch_cidrs: [10.0.5.0/24, 127.0.0.1, "fd00::/8"]
nat64_prefixes: ["64:ff9b:1::/96"]
host_folders: {shared: /usr/share}
specs: {small: {storage: memory}}
environments:
  debian: {image: debian-12.5, user: root, writable_root: true}
templates:
  reports:
    spec: small
    environment: debian
    mounts:
      - {credential: store, bucket: inputs, prefix: 2026/01, target: /data/in}
      - {folder: shared, target: /data/shared}
      - credential: store
        bucket: my.reports-1
        prefix: /
        target: /workspace/out/
        writable: true
