# The benchmark fills in the words in capitals.
version: 1
resolvers: [198.51.100.10]
fetch_cidrs: [127.0.0.1/32]
specs:
  disk: {}
  memory: {storage: memory}
  warm-disk: {warm: WARM}
  warm-memory: {warm: WARM, storage: memory}
  small-disk: {disk: 16MiB}
  wide-disk: &wide {cpu: CORES, memory: 4GiB}
  wide-memory: {<<: *wide, storage: memory}
  larger-disk: {<<: *wide, disk: 4GiB}
  online: {storage: memory, network: {allow: ["*"]}}
  online-disk: {disk: 16MiB, network: {allow: ["*"]}}
  wide-online: {<<: *wide, storage: memory, network: {allow: ["*"]}}
  wide-named: {<<: *wide, storage: memory, network: {allow: [bench.test]}}
  base: &base {network: {allow: ["*"]}}
  base-warm: {<<: *base, warm: WARM}
environments:
  host: {image: host}
  base: {image: host, user: user, workdir: /home/user}
  MORE_ENVIRONMENTS
templates:
  disk: {spec: disk, environment: host}
  memory: {spec: memory, environment: host}
  warm-disk: {spec: warm-disk, environment: host}
  warm-memory: {spec: warm-memory, environment: host}
  small-disk: {spec: small-disk, environment: host}
  wide-disk: {spec: wide-disk, environment: host}
  wide-memory: {spec: wide-memory, environment: host}
  larger-disk: {spec: larger-disk, environment: host}
  online: {spec: online, environment: host}
  online-disk: {spec: online-disk, environment: host}
  wide-online: {spec: wide-online, environment: host}
  wide-named: {spec: wide-named, environment: host}
  base: &e2b {spec: base, environment: base, file_roots: [workspace, tmp], concurrency: parallel}
  base-warm: {<<: *e2b, spec: base-warm}
