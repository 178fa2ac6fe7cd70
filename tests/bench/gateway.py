"""HTTP and MCP: commands, files, many clients at once, and a sandbox's port."""

import contextlib
import functools
import hashlib
import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Dict, List

import daemon
import peers
from daemon import Client, stopwatch
from live import EXEC, LIMITED, medians, with_file
from timing import SCRATCH, Trial, heading, row, timed
from web import OPTIONS, Stdio, Web

PACES = (("back to back", 15, 30, 0.0), ("50 ms apart", 12, 3, 0.05))
CLIENTS, ROUNDS = 256, 20
APP_PORT = 8000
APP = f"""
import socket
server, large = socket.create_server(("127.0.0.1", {APP_PORT})), bytes(256 << 20)
while True:
    with server.accept()[0] as client:
        while request := client.recv(65536):
            body = large if b"/large" in request[:20] else b"hello"
            head = b"HTTP/1.1 200 OK\\r\\nContent-Length: %d\\r\\n\\r\\n" % len(body)
            client.sendmsg([head, body])
"""


def run_commands(sandbox: str, web: Web, stdio: Stdio) -> None:
    trials: Dict[str, Trial] = {
        "spawn": lambda: timed("/usr/bin/true"),
        "argv": lambda: web.run(sandbox, argv=["true"]),
        "HTTP": lambda: web.run(sandbox, command="true"),
        "MCP over HTTP": lambda: web.tool("exec", sandbox=sandbox, command="true"),
        "`cubby mcp`": lambda: stdio.tool("exec", sandbox=sandbox, command="true"),
    }
    heading("A command in a live sandbox")
    for title, *pace in PACES:
        times = medians(trials, *pace)
        row(f"HTTP, {title}", "a bare spawn", times["spawn"], times["argv"], 1 / 2)
        for name in list(trials)[3:]:
            row(f"{name}, {title}", "HTTP, with a shell", times["HTTP"], times[name], 1 / 1.2)


def run_small_files(sandbox: str, web: Web, stdio: Stdio, container: List[str]) -> None:
    source, text = SCRATCH / "small", "".join(f"{os.urandom(31).hex()}.\n" for _ in range(64))
    source.write_text(text)
    target = f"/v1/sandboxes/{sandbox}/files?path=f"

    def by_tools(client: Web | Stdio) -> float:
        return (client.tool("write_file", sandbox=sandbox, path="f", content=text)
                + client.tool("read_file", sandbox=sandbox, path="f"))

    trials: Dict[str, Trial] = {
        "peer": lambda: (timed(*container, "sh", "-c", "cat >f", stdin=source)
                         + timed(*container, "cat", "f")),
        "HTTP": lambda: web.ask("PUT", target, text.encode()) + web.ask("GET", target),
        "MCP over HTTP": functools.partial(by_tools, web),
        "`cubby mcp`": functools.partial(by_tools, stdio),
    }
    heading("Put and get 4 KiB")
    for title, *pace in PACES:
        times = medians(trials, *pace)
        row(f"HTTP, {title}", f"{EXEC} with `cat`", times["peer"], times["HTTP"], 25)
        for name in list(trials)[2:]:
            row(f"{name}, {title}", "HTTP", times["HTTP"], times[name], 1 / 1.2)


def run_large_files(client: Client, web: Web, storage: str) -> None:
    source, copy, data = SCRATCH / "large", SCRATCH / "copy", os.urandom(64 << 20)
    source.write_bytes(data)
    sandbox = client.started(f"wide-{storage}")
    target = f"/v1/sandboxes/{sandbox}/files?path="
    web.ask("PUT", target + "kept", data)

    def clear() -> None:
        client.run(sandbox, "sh", "-c", "rm -f f; sync -f .")
        copy.unlink(missing_ok=True)
        os.sync()

    times = medians({
        "hash": lambda: stopwatch(hashlib.sha256, data),
        "put": lambda: with_file(source, os.O_RDONLY,
                                 lambda fd: web.upload(target + "f", fd, len(data))),
        "get": lambda: with_file(copy, os.O_WRONLY | os.O_CREAT,
                                 lambda fd: web.ask("GET", target + "kept", sink=fd)),
    }, 11, 1, between=clear)
    for name in ("put", "get"):
        row(f"{name}, HTTP, {storage} workspace", "hashing it", times["hash"], times[name], 1 / 1.2)


def run_one_shots(web: Web) -> None:
    request = json.dumps({"template": "memory", "argv": ["true"]}).encode()
    times = medians({LIMITED: peers.limited_bubblewrap(["true"]),
                     "HTTP": lambda: web.ask("POST", "/v1/runs", request)}, 10, 5, 0.05,
                    peers.remove_cgroups)
    peers.remove_cgroups()
    row("One-shot run, HTTP, 50 ms apart", LIMITED, times[LIMITED], times["HTTP"])


def run_port(client: Client, token: str) -> None:
    sandbox = client.started("wide-memory")
    client.call(sandbox=sandbox, exec={"argv": ["python3", "-c", APP], "background": True})
    with subprocess.Popen(["python3", "-c", APP]) as native, open(os.devnull, "wb") as null:
        time.sleep(1)
        webs = {"native": Web("", address=("127.0.0.1", APP_PORT)),
                "port": Web(token, f"{APP_PORT}-{sandbox}.localhost")}
        for title, target, size in (("A small page", "/", 50), ("256 MiB", "/large", 1)):
            times = medians({name: functools.partial(web.ask, "GET", target, sink=null.fileno())
                             for name, web in webs.items()}, 7, size)
            row(f"{title} from a sandbox's port", "the same server on the host", times["native"],
                times["port"])
        native.kill()


def run_terminal(sandbox: str, token: str) -> None:
    keys, screen, base = Web(token), Web(token), f"/v1/sandboxes/{sandbox}"
    keys.ask("POST", f"{base}/exec", b'{"argv": ["cat"], "background": true, "terminal": {}}')
    base += f"/commands/{json.loads(keys.body)['id']}"
    screen.socket.sendall(screen.head("GET", f"{base}/logs?follow=true&encoding=base64", 0,
                                      "Accept: text/event-stream\r\n"))

    def press() -> None:
        keys.socket.sendall(keys.head("POST", f"{base}/input", 16) + b'{"data": "YQ=="}')
        while b"event: stdout" not in screen.receive():
            continue
        keys.receive()

    times = medians({"call": lambda: keys.ask("GET", "/v1/whoami"),
                     "key": lambda: stopwatch(press)}, 10, 10, 0.05)
    row("A key's echo in a terminal, 50 ms apart", "`GET /v1/whoami`", times["call"], times["key"])


def run_many(client: Client, token: str) -> None:
    """Any reply but a right one ends the benchmark."""
    sandboxes = [client.started("memory") for _ in range(CLIENTS)]

    def rounds(sandbox: str) -> None:
        web, target = Web(token), f"/v1/sandboxes/{sandbox}/files?path=f"
        for _ in range(ROUNDS):
            data = os.urandom(4096)
            web.ask("PUT", target, data)
            web.run(sandbox, argv=["true"])
            web.ask("GET", target)
            if web.body != data:
                raise SystemExit("a file came back changed")

    alone = stopwatch(rounds, sandboxes[0])
    with ThreadPoolExecutor(CLIENTS) as pool:
        together = stopwatch(lambda: list(pool.map(rounds, sandboxes)))
    row(f"{CLIENTS} clients put, run and get, with no error", "one client",
        3000 * ROUNDS / alone, 3000 * ROUNDS * CLIENTS / together, unit="calls/s")


def run() -> None:
    with daemon.running(options=OPTIONS) as client:
        token = client.call(add_token={}).token.secret
        sandbox = client.started("disk")
        with peers.crun_container() as container, contextlib.closing(Stdio()) as stdio:
            run_commands(sandbox, Web(token), stdio)
            run_small_files(sandbox, Web(token), stdio, container)
        heading("64 MiB")
        for storage in ("disk", "memory"):
            run_large_files(client, Web(token), storage)
        heading("The gateway")
        run_one_shots(Web(token))
        run_terminal(sandbox, token)
        run_port(client, token)
        run_many(client, token)
