"""Connections to a sandbox's ports: the socket's call, a template's app, and `cubby forward`."""

import concurrent.futures
import contextlib
import os
import signal
import socket
import sys

import pytest

import served
from box import Box, code_of, kill
from daemon import Refused
from harness import PATIENCE, SHIPPED_POLICY, STATE, eventually, output, processes, refused

SERVE = "app: {port: 8000, command: [python3, served.py, 127.0.0.1, '8000']}"
SLEEP = "app: {port: 8000, command: [sh, -c, 'echo $REGION; echo >>/tmp/starts; exec sleep 999']}"


@contextlib.contextmanager
def connection(box, port=8000):
    """The call, and its socket."""
    with box.begin(connect={"port": port}, descriptors=True) as call:
        assert call.receive().more
        with socket.socket(fileno=call.fds.pop()) as connected:
            connected.settimeout(PATIENCE)
            yield call, connected


def to_the_end(connected, data):
    connected.sendall(data)
    connected.shutdown(socket.SHUT_WR)
    with connected.makefile("rb") as stream:
        return stream.read()


def echoes(box, port=8000):
    with connection(box, port) as (call, connected):
        echoed = to_the_end(connected, b"hello\n")
        call.send(chunk={"end": True})
        return echoed == b"hello\n" and not call.receive().more


def refusal(box, port):
    with pytest.raises(Refused) as caught:
        echoes(box, port)
    return str(caught.value)


def apps(box):
    return [command for command in box.commands().values() if command.app]


@pytest.mark.parametrize("network", ["", "network: {allow: [example.test]}"])
def test_a_connection_reaches_the_sandboxs_loopback_alone(limits, daemon, member, neighbour,
                                                          network):
    limits(f"storage: memory, {network}")
    box = Box(member)
    assert "unavailable: sandbox" in refusal(box, 8000) and box.state() == "stopped"
    served.start(box)
    served.start(box, 8006, "::1")
    assert echoes(box) and echoes(box, 8006)
    with socket.create_server(("127.0.0.1", 0)) as on_the_host:
        assert "unavailable: nothing listens" in refusal(box, on_the_host.getsockname()[1])
    assert refusal(box, 1).startswith("denied" if network else "unavailable")
    assert "invalid_argument: sandbox" in refusal(box, 0)
    assert "invalid_argument" in refusal(box, 65536 + 8000)
    assert code_of(box.call, connect={"port": 8000}) == "invalid_argument"
    assert "not_found" in refusal(Box(neighbour, existing=box.id), 8000)

    with box.begin(exec={"argv": ["sleep", "999"]}) as foreground:
        assert foreground.receive().sandbox.busy and echoes(box)
    box.call(pause={})
    assert "invalid_state" in refusal(box, 8000)
    box.call(resume={})
    assert echoes(box)


def test_a_connection_and_its_call_end_together(limits, daemon, member):
    limits("storage: memory")
    box = Box(member)
    for end in ("hang up", "stop", "kill init", "expire", "destroy"):
        box = Box(member) if end == "destroy" else box
        if end != "stop":
            served.start(box)
        with connection(box) as (call, connected):
            if end == "hang up":
                call.close()
            elif end == "kill init":
                kill(box.init())
            else:
                box.call(**{end: {}})
            if end != "hang up":
                assert code_of(call.receive) == "unavailable"
            with pytest.raises(OSError) as caught:
                connected.recv(1)
            assert not isinstance(caught.value, TimeoutError)


def test_a_connection_ends_when_its_caller_changes_tenant(policy, daemon, member):
    def join(tenant):
        tenants = {"one": "", "two": "", tenant: member.name}
        policy(SHIPPED_POLICY.replace("tenants: local", "tenants:\n" + "".join(
            f"  {name}: {{users: [{user}], templates: [default]}}\n"
            for name, user in tenants.items())))
    join("one")
    box = Box(member)
    served.start(box)
    with connection(box) as (call, _):
        join("two")
        call.send(chunk={})
        assert code_of(call.receive) == "not_found"


def test_a_silent_init_holds_up_only_its_own_connections(limits, daemon, member):
    limits("storage: memory")
    box, other = Box(member), Box(member)
    served.start(other)
    box.sh("true")
    kill(box.init(), number=signal.SIGSTOP)
    with box.begin(connect={"port": 8000}, descriptors=True) as call:
        assert echoes(other)
        box.call(stop={})
        assert code_of(call.receive) == "unavailable"


def test_connections_are_bounded_and_share_records(limits, daemon, member, many_descriptors):
    limits("storage: memory")
    box = Box(member)
    box.start("exec python3 -c \"import socket, time; s = socket.create_server(('', 8000), "
              "backlog=999); print('ready', flush=True); time.sleep(999)\"")
    assert eventually(lambda: box.logs(1).stdout)
    with contextlib.ExitStack() as stack:
        calls = [stack.enter_context(connection(box))[0] for _ in range(256)]
        assert "limit_reached" in refusal(box, 8000)
        calls[0].call(chunk={"end": True})
        stack.enter_context(connection(box))
        first = box.records(operation="connect_port")[0]
        assert (first.port, first.uid, first.outcome) == (8000, member.uid, "ok")
        box.call(stop={})

    def made():
        return [record.count or 1 for record in box.records(operation="connect_port", outcome="ok")]
    assert eventually(lambda: sum(made()) == 257) and len(made()) < 40


def test_an_app_starts_once_with_each_start(limits, daemon, member):
    limits("storage: memory", SLEEP)
    box = Box(member, variables=["REGION=eu"])
    assert box.view().app_port == 8000 and not apps(box)
    assert "port 8000" in output(member.cubby("inspect", box.id))

    def starts():
        return box.sh("until [ -s /tmp/starts ]; do sleep 0.01; done; wc -l </tmp/starts").strip()
    assert starts() == "1"
    app, = apps(box)
    assert app.background and eventually(lambda: box.logs(app.id).stdout) == b"eu\n"
    assert "(app)" in output(member.cubby("ps", box.id))
    daemon.restart()
    assert starts() == "1" and [one.HasField("exit") for one in apps(box)] == [False]

    box.call(kill={"command": app.id})
    daemon.restart()
    assert starts() == "1" and len(apps(box)) == 1
    for count, change in enumerate(("stop", "reset"), 2):
        box.call(**{change: {}})
        box.sh("true")
        assert len(apps(box)) == count and not apps(box)[-1].HasField("exit")
    assert [record.reason for record in box.records(operation="exec")].count("app") == 3
    assert output(member.sh("ls /tmp; pgrep -c sleep; true")) == "0\n"


def test_a_warm_sandbox_starts_its_app_when_it_is_taken(limits, daemon, member):
    limits("storage: memory, warm: 1", SLEEP)
    assert eventually(lambda: len(processes("cubby-init")) >= 3)  # With its lane and spare.
    warm = [path.name for path in STATE.glob("records/*")]
    box = Box(member, variables=["REGION=us"])
    assert box.id in warm
    app, = eventually(lambda: apps(box))
    assert eventually(lambda: box.logs(app.id).stdout) == b"us\n"


def test_a_connection_starts_the_app_and_says_why_it_died(limits, daemon, member):
    limits("storage: memory", SERVE)
    box = Box(member)
    assert "unavailable: the app" in refusal(box, 0)
    message = refusal(box, 8000)
    first, second = apps(box)
    assert "status 2" in message and f"`cubby logs {box.id} {second.id}`" in message
    assert second.started_ns - first.started_ns > 0.99e9
    assert b"served.py" in box.logs(second.id).stderr

    box.put("served.py", served.SOURCE)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        calls = [box.begin(connect={}, descriptors=True) for _ in range(8)]
        assert all(answer.more for answer in pool.map(lambda call: call.receive(), calls))
    for call in calls:
        call.close()
    assert len(apps(box)) == 3
    assert "nothing listens" in refusal(box, 8001)


def test_only_a_connection_keeps_an_app_from_idling(limits, daemon, member):
    limits("storage: memory, idle_timeout: 1s", SERVE)
    box, witness = Box(member), Box(member)
    box.put("served.py", served.SOURCE)
    witness.put("served.py", served.SOURCE)
    with connection(box) as (_, connected):
        assert echoes(witness)
        assert eventually(lambda: witness.state() == "stopped")
        assert to_the_end(connected, b"still here\n") == b"still here\n"
    assert eventually(lambda: box.state() == "stopped")


@contextlib.contextmanager
def forward(caller, sandbox, ports="0:8000"):
    with caller.start("forward", sandbox, ports) as process:
        try:
            host, _, port = process.stdout.readline().partition(":")
            assert host == "127.0.0.1", process.stderr.read()
            process.port = int(port)
            yield process
        finally:
            process.kill()


def dial(process):
    return socket.create_connection(("127.0.0.1", process.port), PATIENCE)


def through(process, data):
    with dial(process) as connected:
        return to_the_end(connected, data)


def test_forward_relays_until_the_sandbox_is_gone(limits, daemon, member):
    limits("storage: memory")
    box = Box(member, shared="web")
    server = served.start(box)
    with forward(member, "web") as process:
        large = b"\n" + os.urandom(20 << 20)
        assert through(process, large) == large
        with concurrent.futures.ThreadPoolExecutor(50) as pool:
            texts = [b"%d\n" % number for number in range(100)]
            assert list(pool.map(lambda text: through(process, text), texts)) == texts
        assert f"127.0.0.1:{process.port} " in output(member.host("ss", "-ltn"))
        refused(member.cubby("forward", "web", f"{process.port}:8000"), "in_use", "0:8000",
                status=1)

        with dial(process) as before:
            before.sendall(b"GET /stay?one HTTP/1.1\r\n\r\n")
            assert before.recv(3) == b"one"
            daemon.kill()
            with dial(process) as meanwhile:
                daemon.start()
                assert to_the_end(meanwhile, b"two\n") == b"two\n"
            assert to_the_end(before, b"") == b""

        with dial(process) as cut:
            cut.sendall(b"GET /stay?one HTTP/1.1\r\n\r\n")
            assert cut.recv(3) == b"one"
            box.call(stop={})
            with pytest.raises(ConnectionResetError):
                cut.recv(1)
        assert box.wait(server).status == 137
        with pytest.raises(ConnectionResetError), dial(process) as unheard:
            unheard.recv(1)
        assert "nothing listens on port 8000" in process.stderr.readline()
        box.call(destroy={})
        assert process.wait(PATIENCE) == 1 and "not_found" in process.stderr.read()


def test_forward_refuses_other_users_and_bad_usage(limits, daemon, member, neighbour):
    limits("storage: memory")
    box = Box(member)
    served.start(box)
    with forward(member, box.id) as process:
        url = f"http://127.0.0.1:{process.port}/"
        assert "GET / " in output(member.host("curl", "-sS", url))
        assert neighbour.host("curl", "-sS", url).returncode != 0
        assert f"uid {neighbour.uid}" in process.stderr.readline()

        # The kernel shows a socket that has been closed as root's.
        process.send_signal(signal.SIGSTOP)
        assert os.waitid(os.P_PID, process.pid, os.WSTOPPED)
        output(neighbour.host(sys.executable, "-c", "import socket; socket.create_connection("
                              f"('127.0.0.1', {process.port})).send(b'GET /stay HTTP/1.1')"))
        process.send_signal(signal.SIGCONT)
        assert neighbour.host("curl", "-sS", url).returncode != 0
        assert "owner is unknown" in process.stderr.readline() + process.stderr.readline()

        box.call(expire={})
        assert process.wait(PATIENCE) == 1 and "has expired" in process.stderr.read()
    refused(neighbour.cubby("forward", box.id, "8000"), "not_found", status=1)
    for ports in ("0", "80:0", "65536", "a:80", ":80", "1:2:3", "80:"):
        refused(member.cubby("forward", box.id, ports), "invalid_argument", status=2)
