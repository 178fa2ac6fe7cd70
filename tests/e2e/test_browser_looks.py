"""Every page of a busy console: light, dark and narrow. Screenshots go to build/screenshots."""

import concurrent.futures
import os
from pathlib import Path

import pytest

from harness import TOP, output

POLICY = """
version: 1
specs:
  small: {storage: memory, memory: 512MiB, network: {allow: [pypi.org, "*.python.org"]}}
  large: {cpu: 2, memory: 2GiB, disk: 256MiB}
environments: {host: {image: host}}
templates:
  default: {description: A shell with no network, spec: large, environment: host}
  reports:
    description: Builds the weekly reports
    spec: small
    environment: host
    env: {TZ: UTC, REGION: {default: eu, configurable: true}}
    app: {port: 8080, command: [python3, -m, http.server, "8080"]}
    concurrency: parallel
    tools:
      - {tool: write_file, match: {path: "config/**"}, action: ask}
      - {tool: exec, match: {program: git}, action: ask}
tenants:
  acme: {specs: [small, large], environments: [host], templates: [default, reports],
         max_sandboxes: 20, max_disk: 4GiB}
  globex: {specs: [small], environments: [host], templates: [reports]}
"""
WORK = """
import itertools, math, time
kept = []
for step in itertools.count():
    kept = kept[-(40 + step % 50):] + [bytearray(b"x" * 2**20)]
    with open("out/results.bin", "r+b" if step else "wb") as results:
        results.seek(step % 600 * 50000)
        results.write(bytes(50000))
    print("step", step, flush=True)
    until = time.process_time() + 0.03 * (1.2 + math.sin(step / 9))
    while time.process_time() < until:
        pass
    time.sleep(0.1)
"""
PAGES = {
    "sandboxes": "shared by 2 agents", "approvals": "git push", "activity": "exit 3",
    "activity?view=blocked": "tracker.example", "activity?view=everything": "add token",
    "templates": "weekly reports", "snapshots": "baseline", "snapshots?workspaces=1": "No named",
    "credentials": "s3.example.com", "tokens": "build agent", "usage": "Peak memory",
    "policy": "*.python.org", "host": "globex", "sandboxes/ID": "Shared by 2 agents",
    "sandboxes/ID/terminal": "$", "sandboxes/ID/files": "README.md",
    "sandboxes/ID/commands": "http.server", "sandboxes/ID/network": "tracker.example",
    "sandboxes/ID/app": "Reload", "sandboxes/ID/activity": "attach",
    "sandboxes/gone": "no such sandbox", "nowhere": "no such page",
}
LOOKS = {"light": (1280, 800), "dark": (1280, 800), "narrow": (380, 760)}

# The controls that have no name, and how far the page is wider than its window.
FLAWS = """
const controls = [...document.querySelectorAll("a, button, input, select, textarea")];
return [controls.filter((e) => e.checkVisibility() && !(e.ariaLabel || e.labels?.length ||
                                                        e.innerText)).map((e) => e.outerHTML),
        document.documentElement.scrollWidth - document.documentElement.clientWidth];
"""


@pytest.fixture
def busy(policy, gateway, root):
    def cubby(*args, tenant="acme", **options):
        words = 2 if args[0] in ("snapshot", "credential", "token") else 1
        return root.cubby(*args[:words], "--tenant", tenant, *args[words:], **options)

    policy(POLICY)
    output(cubby("create", "--agent", "nightly", "-t", "reports", tenant="globex"))
    for agent, then in (("reviewer", "stop"), ("migrator", "pause"), ("tester", "ps")):
        box = output(cubby("create", "--agent", agent, "--label", "ticket=4127")).strip()
        output(cubby("exec", box, "true"))
        output(cubby(then, box))
    shared = output(cubby("create", "--shared", "research", "-t", "reports")).strip()
    for agent in ("planner", "coder"):
        output(cubby("attach", "research", "--agent", agent))
    cubby("exec", "--agent", "coder", "research", "bash", "-c",
          "mkdir out src; echo '# Notes' >README.md; curl -s tracker.example; exit 3")
    output(cubby("snapshot", "create", "research", "--name", "baseline"))
    output(cubby("credential", "add", "store", "--endpoint", "https://s3.example.com", input="k:s"))
    output(cubby("exec", "--background", "research", "python3", "-c", WORK))
    token = output(cubby("token", "create", "--note", "build agent")).strip()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(gateway.request, "POST", "/v1/sandboxes/research/exec", token,
                    {"argv": ["git", "push", "origin", "main"], "agent": "coder"})
        pool.submit(gateway.request, "PUT", "/v1/sandboxes/research/files", token,
                    b"region: us\nreplicas: 3\n", path="config/deploy.yaml")
        yield shared
        gateway.restart()


def test_every_page_fits_its_window_and_names_its_controls(busy, page, root):
    folder = TOP / Path(os.environ.get("BUILD", "build")) / "screenshots"
    folder.mkdir(exist_ok=True)

    def look_at(name):
        for look, size in LOOKS.items():
            page.resize(*size)
            page.prefer("dark" if look == "dark" else "light")
            page.until(lambda: page.script(FLAWS) == [[], 0], (name, look, page.script(FLAWS)))
            page.driver.save_screenshot(str(folder / f"{name}-{look}.png"))
        page.resize(*LOOKS["light"])

    page.driver.get("http://127.0.0.1:7080/")
    page.see("cubby console")
    look_at("sign-in")
    page.sign_in(root)
    for route, text in PAGES.items():
        page.visit(route.replace("ID", busy))
        page.see(text, within="main")
        page.miss("Loading")
        look_at(route.translate(str.maketrans("/?=", "---")).replace("sandboxes-ID", "sandbox"))
    page.visit("templates")
    page.click("Use", near="weekly")
    page.see("REGION", within="dialog")
    look_at("create")
