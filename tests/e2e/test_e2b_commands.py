"""E2B's commands and terminals: through the SDK, and on the wire."""

import base64
import contextlib

import pytest

from box import Box
from daemon import Client
from e2b import PACKAGES, STREAM, Control, envelope, envelopes, refused, run_suite
from harness import eventually, processes, status

MIB = 1 << 20
SERVICE = "process.Process/"
TERMINAL = {"process": {"cmd": "/bin/bash", "args": ["-i", "-l"], "envs": {
    "TERM": "xterm-256color", "LANG": "C.UTF-8", "LC_ALL": "C.UTF-8"}},
    "pty": {"size": {"cols": 80, "rows": 24}}}


@pytest.fixture
def create(policy, gateway, member):
    """Makes a sandbox from a template `base` that has these keys in its parts."""
    def create_one(spec="", template=""):
        policy(f"""
version: 1
specs: {{small: {{disk: 16MiB, {spec}}}}}
environments: {{host: {{image: host}}}}
templates: {{base: {{spec: small, environment: host, {template}}}}}
tenants: local
""")
        return Control(gateway, gateway.token(member)).create()
    return create_one


@pytest.fixture
def remote(create):
    return create()


def shell(text, **more):
    return {"process": {"cmd": "/bin/bash", "args": ["-l", "-c", text]}, "stdin": False, **more}


def run(remote, message, headers=None, call="Start"):
    return list(remote.stream(SERVICE + call, message, headers))


def begin(remote, message, headers=None):
    """The rest of its events, and what names it."""
    events = remote.stream(SERVICE + "Start", message, headers)
    return events, {"process": {"pid": next(events)["event"]["start"]["pid"]}}


def written(events):
    return b"".join(base64.b64decode(text) for event in events
                    for text in event.get("event", {}).get("data", {}).values())


def stdin(data):
    return {"input": {"stdin": base64.b64encode(data).decode()}}


def fails(events, code, *words):
    error = list(events)[-1]["error"]
    assert error["code"] == code and all(word in error["message"] for word in words), error


def listed(remote):
    return [process["pid"] for process in remote.unary(SERVICE + "List", {}).json(200)["processes"]]


@pytest.mark.parametrize("package", PACKAGES)
@pytest.mark.parametrize("suite", ["commands", "pty"])
def test_through_the_sdk(gateway, member, suite, package):
    run_suite(gateway, member, suite, package)


def test_the_events_of_a_command(remote):
    start, *rest = run(remote, {"process": {"cmd": "printf", "args": ["\\377"]}})
    assert list(start["event"]) == ["start"]
    assert rest == [{"event": {"data": {"stdout": "/w=="}}},
                    {"event": {"end": {"exitCode": 0, "exited": True, "status": "exit status 0"}}},
                    {}]
    assert run(remote, {"process": {"cmd": "missing"}})[-2]["event"]["end"] == {
        "exitCode": 127, "exited": True, "status": "exit status 127", "error": "exit status 127"}


def test_input_is_open_unless_it_is_declined_and_sigterm_is_passed_on(remote):
    events, process = begin(remote, {"process": {"cmd": "cat"}})
    assert remote.unary(SERVICE + "SendInput", {**process, **stdin(b"x")}).json(200) == {}
    assert written([next(events)]) == b"x"
    remote.unary(SERVICE + "SendSignal", {**process, "signal": "SIGNAL_SIGTERM"}).json(200)
    assert next(events)["event"]["end"] == {"exitCode": -1, "exited": False, **dict.fromkeys(
        ["status", "error"], "signal: terminated")}


def test_keep_alives_and_the_time_limit(remote):
    events, process = begin(remote, shell("sleep 999"), {"Keepalive-Ping-Interval": "1"})
    assert next(events) == {"event": {"keepalive": {}}}
    fails(run(remote, process, {"Connect-Timeout-Ms": "100"}, "Connect"), "deadline_exceeded")
    fails(run(remote, shell("sleep 999"), {"Connect-Timeout-Ms": "100"}), "deadline_exceeded")
    assert eventually(lambda: listed(remote) == [process["process"]["pid"]])


def test_malformed_calls_are_refused_and_start_nothing(remote):
    for message, word in [({}, "cmd"), (shell("true", tag="mine"), "`tag`"),
                          (shell("true", nice=1), "`nice`"), (shell("true", pty={}), "pty.size"),
                          (shell("a\0b"), "NUL"), (shell("true", stdin="yes"), "`stdin`")]:
        fails(run(remote, message), "invalid_argument", word)
    process = {"process": {"pid": 5}}
    for call, message, word in [
            ("SendSignal", {**process, "signal": "SIGNAL_SIGHUP"}, "SIGNAL_SIGTERM"),
            ("SendSignal", {"signal": "SIGNAL_SIGKILL"}, "`process`"),
            ("CloseStdin", {"process": {"tag": "mine"}}, "`tag`"),
            ("SendInput", process, "`input`"),
            ("SendInput", {**process, "input": {"stdin": "!"}}, "base64"),
            ("Update", {**process, "pty": {}}, "pty.size")]:
        refused(remote.unary(SERVICE + call, message), 400, "invalid_argument", word)
    refused(remote.unary(SERVICE + "CloseStdin", process), 404, "not_found")
    assert not Box(existing=remote.id).commands()


def test_a_stream_of_input(remote):
    events, process = begin(remote, shell("cat", stdin=True))
    start, data = envelope({"start": process}), envelope({"data": stdin(b"x")})
    for body, word in [(b"", "`start`"), (data, "`start`"), (start + envelope({}), "`data`"),
                       (start + envelope({"data": {}}), "`input`"), (start + data[:-1], "ends")]:
        fails(run(remote, body, call="StreamInput"), "invalid_argument", word)

    def conversation():
        yield from (start[:3], start[3:] + envelope({"keepalive": {}}), data)
        assert written([next(events)]) == b"x"
    assert run(remote, conversation(), call="StreamInput") == [{}, {}]


def test_a_long_output_takes_little_memory(remote, gateway):
    size = sum(len(written([event])) for event in remote.stream(
        SERVICE + "Start", shell(f"head -c {200 * MIB} /dev/zero")))
    assert size == 200 * MIB
    for pid in [gateway.process.pid, *processes("cubby-gateway")]:
        assert int(status(pid)["VmHWM"].split()[0]) < 64 * 1024


def test_running_out_of_memory_is_named(create):
    remote = create("memory: 32MiB")
    end = run(remote, shell("tail /dev/zero"))[-2]["event"]["end"]
    assert end["error"] == "signal: killed (the sandbox ran out of memory)"


def test_a_sandbox_that_expires_under_a_command(remote):
    events, _ = begin(remote, shell("sleep 999"))
    Box(existing=remote.id).call(expire={})
    fails(events, "unavailable", "was not found")
    assert remote.unary(SERVICE + "List", {}).status == 502


def test_a_command_is_found_again_after_a_restart(remote, gateway):
    events, process = begin(remote, shell("cat", stdin=True))
    gateway.restart()
    events.close()
    assert listed(remote) == [process["process"]["pid"]]
    assert eventually(lambda: remote.unary(SERVICE + "Update", process).status == 200)
    events = remote.stream(SERVICE + "Connect", process)
    assert next(events)["event"]["start"] == process["process"]
    remote.unary(SERVICE + "SendInput", {**process, **stdin(b"x")}).json(200)
    remote.unary(SERVICE + "CloseStdin", process).json(200)
    assert written(events) == b"x"


def test_commands_are_limited_and_audited(remote):
    for _ in range(64):
        begin(remote, shell("exec sleep 999"))[0].close()
    fails(run(remote, shell("true")), "resource_exhausted", "64 commands")
    records = Box(existing=remote.id).records(operation="exec")
    assert [record.outcome for record in records] == ["ok"] * 64 + ["limit_reached"]
    assert records[0].program == "/bin/bash" and records[0].token


def test_another_tenant_reaches_no_command(remote, gateway, neighbour):
    events, process = begin(remote, shell("cat", stdin=True))
    theirs = {"X-Access-Token": Control(gateway, gateway.token(neighbour)).create().headers[
        "X-Access-Token"]}
    for call, message in [("List", {}), ("SendInput", {**process, **stdin(b"no")}),
                          ("SendSignal", {**process, "signal": "SIGNAL_SIGKILL"})]:
        assert remote.unary(SERVICE + call, message, theirs).status in (401, 502)
    for call, body in [("Start", shell("true")), ("Connect", process),
                       ("StreamInput", {"start": process})]:
        reply = remote.request("POST", f"/{SERVICE}{call}", envelope(body), {**STREAM, **theirs})
        assert reply.status in (401, 502)
    remote.unary(SERVICE + "CloseStdin", process).json(200)
    assert written(events) == b""


def test_tool_rules_bind_commands(create):
    remote = create(template="""env: {TERM: dumb, LANG: C}, tools: [
        {tool: exec, match: {command: "sleep *"}, action: allow},
        {tool: exec, match: {command: bash -i -l}, action: allow},
        {tool: exec, match: {program: id}, action: ask}, {tool: "*", action: deny}]""")
    for text in ("true", "sleep 0; true"):
        fails(run(remote, shell(text)), "permission_denied", "rule 4")
    _, process = begin(remote, shell("sleep 999"))
    fails(run(remote, process, call="Connect"), "permission_denied", "command_output")
    refused(remote.unary(SERVICE + "SendSignal", {**process, "signal": "SIGNAL_SIGKILL"}),
            403, "permission_denied", "kill_command")
    events, process = begin(remote, TERMINAL)
    remote.unary(SERVICE + "SendInput", {**process, **stdin(b"echo $TERM-$LANG; exit\n")}).json()
    assert b"dumb-C" in written(events)

    with contextlib.closing(remote.gateway.connection()) as waiting, Client() as approver:
        waiting.request("POST", f"/{SERVICE}Start", envelope(shell("id -u")),
                        {**remote.headers, **STREAM})

        def pending():
            approver.send(approvals={})
            return [approval for answer in approver.answers() for approval in answer.approvals]
        approver.call(decide={"id": eventually(pending)[0].id, "allow": True})
        assert written(envelopes(waiting.getresponse())) == b"1000\n"
    fails(run(remote, shell("id", stdin=True)), "permission_denied", "no input")
