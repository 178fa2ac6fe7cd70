"""cubbyd's log, as lines and for journald."""

import fcntl
import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from box import Box, code_of, kill
from daemon import CUBBYD, SOCKET, Client
from harness import PATIENCE, eventually, processes

PAIR = r'(\w+)=("(?:[^"\\]|\\.)*"|[^ "]+)'
AGENT = 'a "b" level=error \\ é'
QUOTA = """
version: 1
specs: {small: {storage: memory}}
environments: {host: {image: host}}
templates: {default: {spec: small, environment: host}}
tenants: {acme: {users: [cubby-one], templates: [default], max_sandboxes: 1}}
"""


def parse(text):
    lines = [line for line in text.split("\n")[:-1] if not line.startswith("cubby: listening on ")]
    assert all(re.fullmatch(f"{PAIR}( {PAIR})*", line) for line in lines), text
    return [{key: json.loads(value) if value[0] == '"' else value
             for key, value in re.findall(PAIR, line)} for line in lines]


def logged(daemon, **fields):
    """Waits for an event with these fields, and returns it."""
    found = eventually(lambda: [event for event in parse(daemon.log.read_text())
                                if fields.items() <= event.items()])
    assert found, fields
    return found[-1]


def start_with(daemon, stream, *options, **variables):
    daemon.kill()
    daemon.process = subprocess.Popen([CUBBYD, *options], stdin=subprocess.DEVNULL, stdout=stream,
                                      stderr=stream, env=variables)
    assert eventually(daemon.listens)


def identity(fd):
    return f"{os.fstat(fd).st_dev}:{os.fstat(fd).st_ino}"


@pytest.fixture
def journal(mount):
    """It hides the real one, if this host has any."""
    path = Path("/run/systemd/journal/socket")
    path.parent.mkdir(parents=True, exist_ok=True)
    mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", path.parent)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(path))
        path.chmod(0o666)
        listener.settimeout(PATIENCE)
        yield listener


def test_an_admin_can_follow_what_happens(gateway, policy, member):
    logged(gateway, event="startup", level="info")
    policy(QUOTA)
    logged(gateway, event="policy", level="notice")
    token = gateway.token(member)
    box = gateway.request("POST", "/v1/sandboxes", token,
                          {"agent": AGENT, "env": {"KEY": "hush"}}).json()["id"]
    assert logged(gateway, event="create", sandbox=box).items() >= {
        "level": "info", "tenant": "acme", "template": "default", "agent": AGENT}.items()
    assert code_of(Box, member) == "limit_reached"
    logged(gateway, event="limit_reached", level="warning", tenant="acme", operation="create")
    gateway.request("GET", f"/v1/sandboxes/{token}", token).refused(404, "not_found")
    Box(member, existing=box).sh("echo hush")
    kill(*processes("cubby-gateway"))
    logged(gateway, event="gateway_died", level="error")
    gateway.request("GET", "/v1/whoami", token).json()
    assert gateway.kill(signal.SIGTERM) == 0
    assert parse(gateway.log.read_text())[-1]["event"] == "shutdown"
    gateway.start()
    assert eventually(lambda: "taken over: 1, of which 1 running" in gateway.log.read_text())
    kill(Box(existing=box).keeper())
    logged(gateway, event="lose", level="warning", sandbox=box, tenant="acme")
    text = gateway.log.read_text()
    assert token not in text and "hush" not in text
    assert f"\ncubby: listening on {SOCKET} and {gateway.url}\n" in text


def test_the_level_can_be_chosen(daemon, root):
    assert root.host(CUBBYD, "--log-level", "loud").returncode == 2
    daemon.kill()
    daemon.log.write_text("")
    daemon.options = ["--log-level", "warning"]
    daemon.start()
    box = Box()
    daemon.kill(signal.SIGTERM)
    assert daemon.log.read_text() == f"cubby: listening on {SOCKET}\n"
    daemon.options = ["--log-level", "debug"]
    daemon.start()
    box.put("f")
    logged(daemon, event="record", level="debug", sandbox=box.id, operation="put", outcome="ok")


def test_journald_gets_real_fields(journal, daemon, member):
    def entry(event):
        while True:
            pairs = [line.split("=", 1) for line in journal.recv(1 << 16).decode().splitlines()]
            assert len(dict(pairs)) == len(pairs)
            if dict(pairs)["CUBBY_EVENT"] == event:
                return dict(pairs)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        start_with(daemon, theirs, JOURNAL_STREAM=identity(theirs.fileno()))
        assert entry("listening") == {"PRIORITY": "5", "SYSLOG_IDENTIFIER": "cubbyd",
                                      "CUBBY_EVENT": "listening",
                                      "MESSAGE": f"listening on {SOCKET}"}
        box = Box(member)
        assert entry("create").items() >= {"PRIORITY": "6", "CUBBY_SANDBOX": box.id,
                                           "CUBBY_TENANT": member.name}.items()
        second = subprocess.run([CUBBYD, "--http", "127.0.0.1:0", "--tls-key", "k", "--tls-cert",
                                 "c\nPRIORITY=0"], stderr=theirs,
                                env={"JOURNAL_STREAM": identity(theirs.fileno())})
        fatal = entry("fatal")
        assert second.returncode == 1 and fatal["PRIORITY"] == "3"
        assert "c\\x0aPRIORITY=0" in fatal["MESSAGE"]
        with pytest.raises(BlockingIOError):
            ours.recv(1, socket.MSG_DONTWAIT)
        # The variable was meant for another stream.
        with open(daemon.log, "a") as log:
            start_with(daemon, log, JOURNAL_STREAM=identity(theirs.fileno()))
        box.call(destroy={})
        logged(daemon, event="destroy", sandbox=box.id)


def test_a_flood_is_counted_and_hides_nothing_else(daemon, member):
    box = Box(member)
    daemon.options = ["--log-level", "debug"]
    daemon.restart()
    daemon.log.write_text("")
    with Client(member) as client:
        for _ in range(5000):
            client.call(credentials={})
    box.call(destroy={})
    daemon.kill(signal.SIGTERM)
    events = parse(daemon.log.read_text())
    shown = sum(event.get("operation") == "list_credentials" for event in events)
    missed = sum(int(event["count"]) for event in events if event.get("kind") == "record")
    assert shown + missed == 5000 and shown >= 1000 and missed > 0
    assert "destroy" in [event["event"] for event in events]


def test_a_reader_that_stalls_stalls_nobody(daemon, member):
    reading, writing = os.pipe()
    fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
    start_with(daemon, writing, "--log-level", "debug")
    os.close(writing)
    with open(reading) as log, Client(member) as client:
        client.socket.settimeout(PATIENCE)
        for _ in range(900):
            client.call(credentials={})
        box = Box(member)
        assert any(box.id in line for line in log)
        for _ in range(50):
            box.call(stop={})
        assert daemon.kill(signal.SIGTERM) == 0
