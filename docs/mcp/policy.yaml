version: 1
specs:
  small: {storage: memory}
environments:
  host: {image: host}
templates:
  site:
    description: Serves the folder `public` on the web
    spec: small
    environment: host
    layout: [public]
    app: {port: 8080, command: [python3, -m, http.server, "8080", -d, public]}
    tools:
      - {tool: write_file, match: {path: "public/**"}, action: ask}
tenants: local
