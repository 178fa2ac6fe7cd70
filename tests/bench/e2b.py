"""E2B's JavaScript SDK, beside Cubby's own HTTP API from the same Node."""

import functools
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Callable

import daemon
import peers
from gateway import PACES
from live import medians
from timing import SCRATCH, heading, row
from web import ADDRESS, OPTIONS

NODE = Path(os.environ.get("BUILD", "build")).resolve() / "node"
PLAIN, OWN = "bubblewrap, no limits or filter", "Cubby's HTTP API"
Ask = Callable[..., float]


def run_creation(ask: Ask) -> None:
    heading("Create and first command, E2B's SDK")
    for title, pause in (("back to back", 0.0), ("50 ms apart", 0.05)):
        names = {"base": "no pool", "base-warm": "warm pool"}
        times = medians({PLAIN: peers.plain_bubblewrap(["true"]),
                         **{name: functools.partial(ask, "create", name) for name in names}},
                        15, 4, pause, functools.partial(ask, "tidy"))
        for template, name in names.items():
            row(f"{name}, {title}", PLAIN, times[PLAIN], times[template], 1 / 3)


def run_calls(ask: Ask) -> None:
    def compare(title: str, name: str, words: tuple, pace: list, target: float | None) -> None:
        times = medians({way: functools.partial(ask, f"{way} {name}", *words)
                         for way in ("own", "sdk")}, *pace)
        row(title, OWN, times["own"], times["sdk"], target)

    heading("Calls through E2B's SDK")
    for title, *pace in PACES:
        compare(f"a command, {title}", "command", ("true",), pace, 1 / 1.5)
        compare(f"write and read 4 KiB, {title}", "small", (), pace, 1 / 1.5)
    ask("sdk command", "mkdir many; touch many/{1..1000}")
    compare("list 1,000 files", "list", (), [9, 3], None)
    compare("7 MB of output", "command", ("seq 1000000",), [9, 1], None)
    compare("write 64 MiB", "put", (), [7, 1], None)
    compare("read 64 MiB", "get", (), [7, 1], None)


def run() -> None:
    (SCRATCH / "node_modules").symlink_to(NODE / "node_modules")
    script = shutil.copy(Path(__file__).with_suffix(".mjs"), SCRATCH)
    url = "http://%s:%d" % ADDRESS
    with daemon.running(4, OPTIONS) as client, subprocess.Popen(
            [NODE / "node", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
            env={"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_DOMAIN": "localhost",
                 "E2B_API_KEY": client.call(add_token={}).token.secret}) as node:
        def ask(*words: str) -> float:
            assert node.stdin and node.stdout
            print(json.dumps(words), file=node.stdin, flush=True)
            return float(node.stdout.readline())

        for _ in range(1500):  # Node compiles what it runs often.
            for way in ("sdk", "own"):
                ask(f"{way} small")
                ask(f"{way} command", "true")
        run_creation(ask)
        run_calls(ask)
