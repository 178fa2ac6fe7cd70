%YAML 1.1
---
version: !!int "1"
specs: &a
  ? [k]
  : |
    text
  s: {<<: [{cpu: x}, 3], cpu: 1, cpu: 2}
tenants: local
---
*a
