spec: small
environment: debian
mounts:
  - {credential: store, bucket: inputs, prefix: "/day=1, 10:30/é", target: /in}
  - credential: store
    bucket: reports
    prefix: 2026/
    target: /out
    writable: true
