"""The console's queries, among 2,000 sandboxes and a million audit records, or $RECORDS."""

import json
import os
import runpy
import signal
import statistics
import sys
import time
from pathlib import Path
from typing import Dict, List

import daemon
from daemon import Client, stopwatch
from timing import apply_policy, schema
from web import OPTIONS, Web

CROWD = runpy.run_path(str(Path(__file__).parents[1] / "e2e/crowd.py"))
RECORDS = int(os.environ.get("RECORDS", 1_000_000))
SANDBOXES, RUNNING, ROUNDS, TARGET_MS = 2000, 50, 7, 100
TENANTS = ["1001", "1001", "1001", "1002"]
NEWEST = "/v1/audit?newest_first=true"


def cursor_at(web: Web, target: str, pages: int) -> str:
    cursor = ""
    for _ in range(pages):
        web.ask("GET", f"{target}&limit=1000&cursor={cursor}")
        cursor = json.loads(web.body)["next"]
    return f"{target}&cursor={cursor}"


def queries(web: Web, ids: List[str]) -> Dict[str, str]:
    deep = f"&cursor={(b'%020d' % (RECORDS // 10)).hex()}"
    return {
        "Sandboxes": "/v1/sandboxes?newest_first=true",
        "Sandboxes, from the 1,000th": cursor_at(web, "/v1/sandboxes?newest_first=true", 1),
        "Sandboxes, by state": "/v1/sandboxes?states=running&states=paused",
        "Sandboxes, a search with no match": "/v1/sandboxes?search=absent",
        "Tenants": "/v1/tenants",
        "Policy": "/v1/policy",
        "Metrics": "/metrics",
        "Usage": "/v1/usage",
        "Usage, from the 20,000th line": cursor_at(web, "/v1/usage?live=false", 20),
        "Usage, totals": "/v1/usage?totals=true",
        "Usage, live": "/v1/usage?live=true",
        "Usage, only 100": "/v1/usage?" + "&".join(f"only={one}" for one in ids[:100]),
        "Audit": NEWEST,
        "Audit, nine tenths down": NEWEST + deep,
        "Audit, commands that ended": f"{NEWEST}&operation=exit",
        "Audit, blocked (1 in 10,000)": f"{NEWEST}&operation=resolve,connect,send&outcome=denied",
        "Audit, failed (1 in 5,000)": f"{NEWEST}&failed=true",
        "Audit, failed, nine tenths down": f"{NEWEST}&failed=true{deep}",
        "Audit, an absent operation": f"{NEWEST}&operation=reset",
        "Audit, an absent outcome": f"{NEWEST}&outcome=lost",
        "Audit, a common agent": f"{NEWEST}&agent=agent-0",
        "Audit, a rare agent": f"{NEWEST}&agent=rare",
        "Audit, an absent agent": f"{NEWEST}&agent=absent",
        "Audit, a busy sandbox": f"{NEWEST}&sandbox={ids[0]}",
        "Audit, a quiet sandbox": f"{NEWEST}&sandbox={ids[1]}",
        "Audit, two common values that never meet": f"{NEWEST}&sandbox={ids[0]}&operation=create",
        "Audit, oldest first, an absent operation": "/v1/audit?operation=reset",
    }


def run_queries(webs: List[Web], targets: Dict[str, str]) -> None:
    print(f"\n| A page of 100 over HTTP, among {SANDBOXES:,} sandboxes and {RECORDS:,} records"
          " | Root | A tenant with three quarters | Target |\n|---|--:|--:|---|")
    for name, target in targets.items():
        times = [statistics.median(web.ask("GET", target) for _ in range(ROUNDS)) for web in webs]
        print(f"| {name} | {times[0]:.1f} ms | {times[1]:.1f} ms | {TARGET_MS} ms,",
              "met |" if max(times) < TARGET_MS else "MISSED |", flush=True)


def time_commands(title: str, client: Client, sandbox: str) -> None:
    times = sorted(client.run(sandbox, "true") for _ in range(2000))
    print(f"| {title} | {times[1000]:.2f} ms | {times[1980]:.2f} ms | {times[-1]:.1f} ms |",
          flush=True)


def run_commands(client: Client, sandbox: str, web: Web, targets: Dict[str, str]) -> None:
    print("\n| A command on the socket | Median | 99th percentile | Longest |\n|---|--:|--:|--:|")
    time_commands("In that crowd", client, sandbox)
    if (asker := os.fork()) == 0:
        try:
            while True:
                for target in targets.values():
                    web.ask("GET", target)
        finally:
            os._exit(1)
    try:
        time_commands("While root asks for all of those without a pause", client, sandbox)
    finally:
        os.kill(asker, signal.SIGKILL)
        if os.waitpid(asker, 0)[1] != signal.SIGKILL:
            sys.exit("a query failed")


def await_index() -> None:
    while not CROWD["is_indexed"]():
        time.sleep(0.05)


def run() -> None:
    types = {"StoredSandbox": schema("state").StoredSandbox,
             "AuditRecord": schema("audit").AuditRecord}
    apply_policy(more="tenants: local\naudit_size: 16GiB")
    with daemon.serving(OPTIONS) as client:
        live = [client.call(tenant=TENANTS[0], create={"template": "memory", "start": True})
                for _ in range(RUNNING)]
        tokens = [client.call(tenant=tenant, add_token={"role": "ADMIN"}).token.secret
                  for tenant in ("", TENANTS[0])]
    made = CROWD["add_sandboxes"](types, TENANTS, SANDBOXES - RUNNING)
    try:
        CROWD["add_records"](types, made, RECORDS)
        with daemon.serving(OPTIONS) as client:
            print(f"\ncubbyd indexed the records in {stopwatch(await_index) / 1000:.1f} s.")
            webs = [Web(token) for token in tokens]
            targets = queries(webs[1], [sandbox for _, sandbox in made])
            run_queries(webs, targets)
            run_commands(client, live[0].sandbox.id, webs[0], targets)
    finally:
        CROWD["remove_sandboxes"](made)
        with daemon.serving() as client:
            client.destroy_all()
        for path in Path(CROWD["DATABASE"]).parent.glob("cubby.db*"):
            path.unlink()
