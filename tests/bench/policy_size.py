"""How `cubby policy` grows with the policy."""

import statistics
import subprocess
import time

from timing import CUBBY, SCRATCH, apply_policy


def text(templates: int, domain: str = "example.com", slip: str = "") -> str:
    """A spec and a tenant for each ten templates, and ten host names for each template."""
    names = ", ".join(f"host-{n}.{domain}" for n in range(10 * templates))
    lines = ["version: 1", "environments: {host: {}}", "specs:",
             f"  wide: {{network: {{allow: [{names}]}}}}"]
    lines += [f"  spec-{n}: {{network: {{allow: [{domain}]}}}}" for n in range(templates // 10)]
    lines += ["templates:"]
    lines += [f"  template-{n}: {{spec: spec-{n // 10}{slip}, environment: host, "
              f"env: {{SITE: {domain}}}, tools: [{{tool: exec, action: ask}}]}}"
              for n in range(templates)]
    lines += ["tenants:"]
    lines += [f"  tenant-{n}: {{users: [{50000 + n}], templates: "
              f"[{', '.join(f'template-{10 * n + i}{slip}' for i in range(10))}]}}"
              for n in range(templates // 10)]
    return "\n".join(lines)


def median(status: int, *turns: list) -> str:
    times = []
    for args in turns * 5:
        began = time.perf_counter()
        result = subprocess.run([CUBBY, "policy", *args], capture_output=True)
        times.append((time.perf_counter() - began) * 1000)
        assert result.returncode == status, result.stderr
    return f"{statistics.median(times):,.0f} ms"


def run() -> None:
    print("\n| Templates | Host names | `check` | `check`, each reference misspelt "
          "| `apply`, each name changed | `show` |\n|--:|--:|--:|--:|--:|--:|")
    one, other, wrong = (SCRATCH / name for name in ("one.yaml", "other.yaml", "wrong.yaml"))
    for count in (100, 1000):
        one.write_text(text(count))
        other.write_text(text(count, "example.org"))
        wrong.write_text(text(count, slip="x"))
        print(f"| {count:,} | {10 * count:,} |", median(0, ["check", one]), "|",
              median(1, ["check", wrong]), "|", median(0, ["apply", one], ["apply", other]), "|",
              median(0, ["show"]), "|", flush=True)
    apply_policy()
