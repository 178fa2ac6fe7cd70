version: 1
resolvers: [198.51.100.53, "[2001:db8::53]:5353"]
upstream_proxy: http://user:p%40ss@proxy.example.com:3128/
nat64_prefixes: ["64:ff9b:1::/48"]
specs:
  web:
    network:
      allow: [Example.com., "*.example.org", "db.example.net:5432", "*:443"]
      deny:
        - ads.example.org
      allow_cidrs: [10.20.0.0/16, "fd00::/8", 192.168.1.7]
      deny_cidrs: [10.20.9.0/24]
      host_ports: [11434]
      bandwidth: 100Mbit
