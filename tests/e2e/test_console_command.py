"""`cubby console`: its link, and root's switch for HTTP."""

import concurrent.futures
import contextlib
import os
import re
import signal
import socket

import pytest

from box import Box, code_of
from daemon import Client, records
from gateway import PORT, Gateway
from harness import LIBEXEC, children, eventually, output, read, refused, same_file

URL = f"http://127.0.0.1:{PORT}"
WEB = Gateway(None)  # Only as a client.


def parts(link):
    return re.fullmatch(r"(\S+)/console/#ticket=(e2b_[0-9a-f]{40})\n", link).groups()


def sign_in(caller, *flags):
    url, ticket = parts(output(caller.cubby("console", *flags)))
    assert url == URL
    return WEB.request("POST", "/v1/redeem", ticket).json()


def listens(port=PORT):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(autouse=True)
def free_ports():
    """An earlier test's gateway outlives its daemon for a moment."""
    assert eventually(lambda: not listens() and not listens(7081))


def gateways(daemon):
    return [pid for pid in children(daemon.process.pid)
            if same_file(f"/proc/{pid}/exe", LIBEXEC / "cubby-gateway")]


def switches():
    return [(record.operation, record.outcome, record.tenant, record.destination)
            for record in records() if record.operation.startswith("http_")]


def test_root_turns_http_on_until_it_turns_it_off(daemon, root, member):
    refused(member.cubby("console"), "unavailable", "`sudo cubby console`", status=1)
    refused(root.cubby("console", "--tenant", "absent"), "not_found", status=1)
    assert not listens()
    first, second = root.cubby("console"), root.cubby("console", "--http", f"127.0.0.1:{PORT}")
    assert parts(output(first))[0] == parts(output(second))[0] == URL
    assert "`sudo cubby console --off`" in first.stderr and not second.stderr
    refused(root.cubby("console", "--http", "127.0.0.1:7081"), "in_use", "--off", status=1)

    daemon.restart()
    assert sign_in(member)["tenant"] == member.name
    with contextlib.closing(WEB.connection()) as connection:
        connection.request("GET", "/healthz")
        connection.getresponse().read()
        output(root.cubby("console", "--off"))
        assert not listens() and connection.sock.recv(1) == b""
    output(root.cubby("console", "--off"))
    daemon.restart()
    assert not listens() and not gateways(daemon)
    assert switches() == [("http_on", "ok", "root", f"127.0.0.1:{PORT}"),
                          ("http_on", "in_use", "root", "127.0.0.1:7081"),
                          ("http_off", "ok", "root", f"127.0.0.1:{PORT}")]


def test_only_root_itself_switches_and_only_on_loopback(daemon, root, member):
    token = Gateway.token(root, "--role", "admin")
    refused(root.cubby("console", env={"CUBBY_TOKEN": token}), "unavailable", status=1)
    for switch in ({"on": True}, {"off": True}):
        with Client(member) as client, Client() as roots:
            assert code_of(client.call, gateway=switch) == "denied"
            assert code_of(roots.call, gateway=switch, token=token) == "denied"
    for address in ("0.0.0.0:7080", "[::]:7080", "cubby.test:7080", "127.0.0.1", "7080"):
        refused(root.cubby("console", "--http", address), "invalid_argument", "loopback", status=1)
    refused(root.cubby("console", "--off", "--role", "agent"), "invalid_argument", status=2)
    for role in ("link", "monitor"):
        refused(root.cubby("console", "--role", role), "invalid_argument", status=2)
    assert not listens()
    assert [outcome for _, outcome, *_ in switches()] == ["denied"] * 4 + ["invalid_argument"] * 5


def test_a_taken_port_is_an_error_and_never_in_a_link(daemon, root, member):
    with socket.create_server(("127.0.0.1", PORT)):
        refused(root.cubby("console"), "in_use", f"127.0.0.1:{PORT}", "--http", status=1)
    url, _ = parts(output(root.cubby("console", "--http", "localhost:7081")))
    port = int(url.removeprefix("http://127.0.0.1:"))
    daemon.kill()
    assert eventually(lambda: not listens(port))
    with socket.create_server(("127.0.0.1", port)):
        daemon.start()
        assert eventually(lambda: "HTTP is off: cannot listen" in daemon.log.read_text())
        refused(member.cubby("console"), "unavailable", status=1)
    assert parts(output(root.cubby("console")))[0] == url and listens(port)


def test_a_port_that_the_kernel_chose_is_kept_and_a_low_one_refused(daemon, root):
    refused(root.cubby("console", "--http", "127.0.0.1:80"), "unavailable", "1024", status=1)
    url, _ = parts(output(root.cubby("console", "--http", "127.0.0.1:0")))
    daemon.restart()
    assert parts(output(root.cubby("console")))[0] == url and listens(int(url.split(":")[2]))


def test_the_daemons_own_option_wins(daemon, root):
    output(root.cubby("console", "--http", "127.0.0.1:7081"))
    for options, url in [(["--http", f"0.0.0.0:{PORT}", "--plain-http"], URL),
                         (["--http", f"127.0.0.1:{PORT}", "--origin", "https://Cubby.test:8443/",
                           "--origin", "https://other.test"], "https://cubby.test:8443")]:
        daemon.options = options
        daemon.restart()
        assert parts(output(root.cubby("console")))[0] == url
        assert eventually(lambda: not listens(7081))
    refused(root.cubby("console", "--off"), "invalid_state", "--http", status=1)
    assert listens()
    daemon.options = []
    daemon.restart()
    assert not gateways(daemon)


def test_switching_at_once_and_while_the_gateway_is_down(daemon, root):
    def switch(name):
        with Client() as client:
            assert bool(client.call(gateway={name: True}).gateway.url) == (name == "on")
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        list(threads.map(switch, ["on", "off"] * 8))
    switch("on")
    assert eventually(lambda: len(gateways(daemon)) == 1)
    os.kill(gateways(daemon)[0], signal.SIGKILL)
    assert eventually(lambda: "starting it again" in daemon.log.read_text())
    switch("off")
    assert not listens() and eventually(lambda: not gateways(daemon))
    assert sign_in(root)["tenant"] == "root"


def test_whom_the_link_signs_in(gateway, limits, root, member):
    limits("storage: memory")
    box = Box(member)
    for caller, flags, wanted, hours in [
            (root, [], ("root", "admin", ""), 12),
            (member, [], (member.name, "admin", ""), 12),
            (root, ["--tenant", member.name, "--role", "approver", "--expires", "1h"],
             (member.name, "approver", ""), 1),
            (member, ["--sandbox", box.id], (member.name, "admin", box.id), 12)]:
        token = sign_in(caller, *flags)
        assert (token["tenant"], token["role"], token["sandbox"]) == wanted
        assert WEB.request("GET", f"/v1/sandboxes/{box.id}", token["secret"]).status == 200
        with Client() as client:
            view = client.call(token=token["secret"], whoami={}).token
        assert (view.note, view.expires_ns - view.created_ns) == ("console", hours * 3600 * 10**9)


@pytest.mark.parametrize("who, display, opens", [
    ("member", ":0", True), ("member", "", False), ("root", ":0", False)])
def test_on_a_terminal_it_says_what_to_do(gateway, request, who, display, opens):
    caller = request.getfixturevalue(who)
    caller.write({"xdg-open": '#!/bin/sh\necho noise; echo "$@" >>"$HOME/opened"\n'})
    (caller.folder / "xdg-open").chmod(0o755)
    env = {"PATH": str(caller.folder), "DISPLAY": display}
    assert not caller.cubby("console", env=env).stderr
    outer, inner = os.openpty()
    with open(outer) as screen, open(inner):
        result = caller.cubby("console", env=env, stdout=inner)
        link = screen.readline()
    assert result.returncode == 0 and parts(link)[0] == URL
    assert (f"ssh -L {PORT}:127.0.0.1:{PORT} {socket.gethostname()}" in result.stderr) != opens
    assert ("in your browser" in result.stderr) == opens
    if opens:
        assert eventually(lambda: read(caller.folder / "opened")) == link
