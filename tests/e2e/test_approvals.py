"""Tool rules, and the calls that wait for approval."""

import contextlib
import hashlib
import io
import json
import os
import tarfile

import pytest

from box import Box, code_of, outcome, shell
from daemon import Client, Refused, records
from harness import CUBBY, audit, eventually, output, read, refused
from test_terminal import terminal  # noqa: F401
from wire import Launcher

ASK_EXEC = "{tool: exec, action: ask}"
PATHS = """
    {tool: write_file, match: {path: "config/**"}, action: ask},
    {tool: write_file, match: {path: "**/*.lock"}, action: deny},
    {tool: read_file, match: {path: "private/**"}, action: ask},
    {tool: read_file, match: {path: "**/*.key"}, action: deny},
    {tool: list_files, match: {path: "hidden/**"}, action: deny}"""


@pytest.fixture
def tools(limits):
    def apply(rules, more="", spec="storage: memory"):
        limits(spec, f"tools: [{rules}], {more}")
    return apply


@pytest.fixture
def ruled(daemon, tools, member):
    """Makes a sandbox of the member's under these rules."""
    def make(*rules, **parts):
        tools(*rules, **parts)
        return Box(member)
    return make


def waiting(caller=None, **call):
    with Client(caller) as client:
        client.send(approvals={}, **call)
        return [approval for answer in client.answers() for approval in answer.approvals]


def decide(approval, allow=True, caller=None, reason="", **call):
    with Client(caller) as client:
        client.call(decide={"id": approval, "allow": allow, "reason": reason}, **call)


@contextlib.contextmanager
def held(box, **call):
    """Makes a call that must wait. What approvers see of it is the client's `approval`."""
    with box.begin(**call) as client:
        await_question(client)
        yield client


def await_question(client):
    while (first := client.receive()).HasField("progress"):
        pass
    assert first.more and f"cubby approval allow {first.approval.id}" in first.notice
    assert not first.approval.variables and not first.approval.content
    client.approval, = [shown for shown in waiting() if shown.id == first.approval.id]


def allowed(box, **call):
    with held(box, **call) as client:
        decide(client.approval.id)
        return client.approval, client.answers()


def allow_the_next():
    approval, = eventually(waiting)
    decide(approval.id)
    return approval


def trail(approval):
    return [(record.operation, record.outcome) for record in records()
            if record.approval == approval]


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, target in files.items():
            entry = tarfile.TarInfo(name)
            if target:
                entry.type, entry.linkname = tarfile.LNKTYPE, target
            tar.addfile(entry)
    return packed.getvalue()


def test_an_approver_sees_what_will_run_and_decides_once(daemon, tools, member, neighbour):
    tools(ASK_EXEC)
    box = Box(member, variables=["EARLY=first-secret"])
    wanted = shell("echo $EARLY $LATE $PWD", variables=["LATE=last-secret"], directory="/tmp")
    with held(box, exec=wanted, agent="ann") as client:
        shown = client.approval
        assert list(shown.exec.argv) == wanted["argv"] and shown.exec.directory == "/tmp"
        assert [*shown.variables, *shown.exec.variables] == ["EARLY=first-secret",
                                                             "LATE=last-secret"]
        assert (shown.tool, shown.rule, shown.agent, shown.uid) == ("exec", 1, "ann", member.uid)
        assert shown.expires_ns - shown.asked_ns == 300 * 10**9
        box.put("meanwhile")  # It holds neither the lock nor the busy slot.
        assert not box.commands() and not waiting(neighbour) and waiting(member)
        assert code_of(decide, shown.id, caller=neighbour) == "not_found"
        assert code_of(decide, shown.id, caller=member) == "denied"
        assert code_of(decide, shown.id, reason="x" * 501) == "invalid_argument"
        decide(shown.id, reason="fine")
        assert outcome(client.answers()).stdout == b"first-secret last-secret /tmp\n"
    assert code_of(decide, shown.id) == "not_found"
    assert trail(shown.id)[0] == ("ask", "ok")
    assert trail(shown.id)[-2:] == [("decide", "allowed"), ("exec", "ok")]
    decision, = records(outcome="allowed")
    assert (decision.uid, decision.reason, decision.tenant) == (0, "fine", member.name)
    assert "secret" not in str(records())

    with held(box, exec=shell("touch ran")) as client:
        decide(client.approval.id, False, member, "not today")
        with pytest.raises(Refused, match="^denied: .*not today"):
            client.receive()
    assert trail(client.approval.id) == [("ask", "ok"), ("decide", "refused"), ("exec", "denied")]
    assert code_of(box.get, "ran") == "file_not_found"


def test_tokens_decide_by_role_and_never_for_their_maker(ruled, member):
    box, other = ruled(ASK_EXEC), Box(member)

    def token(role, **call):
        with Client(member) as client:
            return client.call(add_token={"role": role}, **call).token.secret
    admin, approver = token("ADMIN"), token("APPROVER")
    with held(box, exec=shell("true"), token=admin) as client:
        asked = client.approval.id
        assert code_of(decide, asked, token=admin) == "denied"
        assert code_of(decide, asked, token=token("APPROVER", token=admin)) == "denied"
        assert code_of(decide, asked, token=token("AGENT")) == "denied"
        assert code_of(decide, asked, token=token("APPROVER", sandbox=other.id)) == "not_found"
        decide(asked, token=approver)
        assert outcome(client.answers()).status == 0
    with held(box, exec=shell("true")) as client:
        assert code_of(decide, client.approval.id, token=approver) == "denied"
    with held(box, exec=shell("true"), token=admin) as client:
        box.call(remove_token=client.approval.token)
        assert code_of(client.answers) == "unauthenticated"


def test_every_way_that_a_wait_ends_is_recorded(ruled, daemon):
    box = ruled(ASK_EXEC, spec="disk: 16MiB")
    hasty = ruled(ASK_EXEC, "approval_timeout: 1ms")
    with hasty.begin(exec=shell("true")) as client:
        asked = client.receive().approval.id
        with pytest.raises(Refused, match="^denied: nobody approved this exec within 1ms"):
            client.receive()
    assert trail(asked) == [("ask", "ok"), ("decide", "timeout"), ("exec", "denied")]

    with held(box, exec=shell("true")) as client:
        pass
    assert eventually(lambda: ("decide", "cancelled") in trail(client.approval.id))
    with held(box, exec=shell("true")) as client:
        daemon.restart()
    assert trail(client.approval.id) == [("ask", "ok"), ("decide", "unknown")]
    assert not waiting() and not box.commands()

    with held(box, exec=shell("true")) as client:
        box.call(pause={})
        decide(client.approval.id)
        assert code_of(client.answers) == "invalid_state"
    box.call(resume={})
    with held(box, exec=shell("true")) as client:
        box.call(expire={})
        assert not waiting() and code_of(client.answers) == "invalid_state"
    box = ruled(ASK_EXEC)
    with held(box, exec=shell("true")) as client:
        box.call(destroy={})
        assert code_of(client.answers) == "not_found"


def test_an_approved_command_gets_no_input(ruled, member, terminal):  # noqa: F811
    box = ruled(ASK_EXEC, "env: {TERM: dumb}")
    with held(box, exec={"argv": ["sh"], "open_input": True}) as client:
        client.send(chunk={"data": b"touch ran\n"})
        with pytest.raises(Refused, match="^denied: .*no input"):
            client.receive()
    _, answers = allowed(box, exec={"argv": ["cat"], "open_input": True, "input": "TERMINAL"})
    assert outcome(answers).status == 0

    member.write({"script": "touch ran\n"})
    with open(member.folder / "script") as script:
        process = member.start("exec", box.id, "sh", stdin=script)
    allow_the_next()
    assert "will get no input" in process.communicate()[1] and process.returncode == 0
    assert code_of(box.get, "ran") == "file_not_found"

    terminal.start(CUBBY, "exec", box.id, "sh", "-c", "cat; [ -t 1 -o -t 2 ] || echo piped")
    allow_the_next()
    terminal.expect(b"piped\r\n")
    assert terminal.status() == 0


def test_an_allow_rule_covers_only_the_plain_command(ruled, member):
    box = ruled('{tool: exec, match: {command: "echo *"}, action: allow}, '
                '{tool: exec, action: deny}')
    assert box.sh("echo 'a; b'") == "a; b\n"
    assert code_of(box.run, "echo a; touch ran") == "denied"
    assert code_of(box.run, "echo a", variables=["BASH_ENV=mine"]) == "denied"
    assert code_of(Box(member, variables=["PATH=."]).run, "echo a") == "denied"
    denial = box.records(outcome="denied")[0]
    assert (denial.tool, denial.reason, denial.program) == ("exec", "tool rule 2", "sh")
    assert denial.arguments_sha256 and not denial.arguments


def test_every_operation_has_its_tool(ruled, limits):
    box = ruled('{tool: "*", action: ask}', "app: {port: 8080, command: [sleep, '600']}")
    limits()  # It keeps the rules that it was created with.
    for tool, calls in {
        "exec": [{"exec": shell("true", background=True)}],
        "read_file": [{"get": {"path": "a"}}, {"export": {}}],
        "write_file": [{"put": {"path": "a"}}, {"put": {"path": "a", "append": True}},
                       {"mkdir": "a"}, {"move": {"path": "a", "to": "b"}},
                       {"remove": {"path": "a"}}],
        "list_files": [{"list_files": {}}, {"stat": "a"}, {"watch": {}}],
        "command_output": [{"logs": {"command": 1}}],
        "kill_command": [{"kill": {"command": 1}}, {"stop": {}}],
        "extend_sandbox": [{"extend": {"by_ms": 1}}],
        "destroy_sandbox": [{"destroy": {}}, {"destroy": {"export": {}}}, {"expire": {}}],
        "reset_sandbox": [{"reset": {}}],
        "create_snapshot": [{"snapshot": {}}],
        "open_port": [{"connect": {}, "descriptors": True}],
    }.items():
        for call in calls:
            with held(box, **call) as client:
                assert client.approval.tool == tool, call
                decide(client.approval.id, False)
                assert code_of(client.answers) == "denied"
    assert client.approval.port == 8080
    assert not allowed(box, list_files={})[1][0].entries
    Box(existing=box.id).call(destroy={})  # No tenant's rule keeps root from that.


def test_a_path_is_judged_where_it_lands(ruled):
    box = ruled(PATHS)
    box.sh("mkdir -p config private hidden tree free; ln -s config link; "
           "touch config/old private/a hidden/a tree/a.lock free/a a.key")
    for spelling in ("config/a", "/workspace//config/./a", "link/a"):
        approval, _ = allowed(box, put={"path": spelling, "data": b"new"})
        assert (approval.path, approval.content) == ("config/a", b"new")
    for call in ({"put": {"path": "a.lock"}}, {"mkdir": "b.lock"}, {"get": {"path": "a.key"}},
                 {"move": {"path": "a.key", "to": "open"}}, {"stat": "hidden/a"},
                 {"move": {"path": "tree", "to": "other"}},
                 {"move": {"path": "free/a", "to": "c.lock"}},
                 {"remove": {"path": "tree", "recursive": True}},
                 {"put": {"path": "a.key", "replaces_sha256": hashlib.sha256().hexdigest()}}):
        assert code_of(box.call, **call) == "denied", call
    assert [(r.tool, r.reason) for r in box.records(operation="get")] == [("read_file",
                                                                           "tool rule 4")]
    listed = {entry.path for answer in box.answers(list_files={"depth": 9})
              for entry in answer.entries}
    assert {"a.key", "private/a", "tree/a.lock"} <= listed and not {"hidden", "hidden/a"} & listed

    before = box.sh("find . | sort")
    for call in ({"move": {"path": "private", "to": "open"}}, {"mkdir": "link/new/deep"},
                 {"remove": {"path": "config", "recursive": True}}):
        with held(box, **call):
            assert box.sh("find . | sort") == before
    approval, _ = allowed(box, move={"path": "free", "to": "link/free"})
    assert (approval.path, approval.to) == ("free", "config/free")

    with held(box, put={"path": "link/b"}) as put, \
            held(box, move={"path": "config/old", "to": "link/c"}) as move:
        box.sh("ln -sfn config/free link")
        for client in (put, move):
            decide(client.approval.id)
            with pytest.raises(Refused, match="^denied: .*elsewhere"):
                client.answers()
    assert box.sh("ls config/free") == "a\n"


def test_an_upload_is_whole_before_the_question(ruled, member):
    box = ruled(PATHS, spec="storage: memory, max_transfer: 2MiB")
    data = os.urandom(2**20 + 1)
    with box.begin(put={"path": "config/a", "data": data[:10], "more": True}) as client:
        client.send(chunk={"data": data[10:]})
        assert not waiting()
        client.send(chunk={"end": True})
        await_question(client)
        shown = client.approval
        assert (shown.size, shown.content) == (len(data), data[:65536])
        client.send(chunk={"data": b"too late", "end": True})
        decide(shown.id)
        assert client.answers()[-1].entry.sha256 == shown.sha256 == hashlib.sha256(data).hexdigest()

    member.write({"file": data[:300000], "large": data * 2})
    process = member.start("put", box.id, "config/a", "file", "--append")
    assert allow_the_next().operation == "append"
    assert "waits up to 5m" in process.communicate()[1] and process.returncode == 0
    assert box.get("config/a") == data + data[:300000]
    refused(member.cubby("put", box.id, "config/b", input=data.hex()), "transfer_too_large",
            status=1)
    output(member.cubby("put", box.id, "free", "file"))


def test_archives(ruled, member):
    box = ruled(PATHS)
    box.sh("touch open a.key")
    answers = box.answers(export={})
    assert "'a.key': the template's tool rules" in "".join(answer.notice for answer in answers)
    box.sh("mkdir private; touch private/a")
    assert code_of(box.call, export={"excludes": ["private"]}) == "ok"
    process = member.start("destroy", box.id, "--out", "saved")
    assert allow_the_next().tool == "read_file"
    process.communicate()
    assert process.returncode == 0
    assert sorted(os.listdir(member.folder / "saved")) == ["open", "private"]

    for files, code in (({"a": ""}, "ok"), ({"config/a": ""}, "denied"), ({"a.lock": ""}, "denied"),
                        ({"a.key": "", "open": "a.key"}, "denied")):
        with Client(member) as client:
            client.send(create={"import": True})
            client.send(chunk={"data": archive(files), "end": True})
            assert code_of(client.answers) == code, files


def test_snapshots_workspaces_and_creation(ruled, tools, member):
    box = ruled(PATHS, spec="disk: 16MiB")
    assert code_of(box.call, snapshot={}) == "denied"
    assert code_of(box.call, reset={}) == "denied"
    assert code_of(Box, member, workspaces=[{"name": "kept"}]) == "denied"

    box = ruled(PATHS + ", {tool: create_snapshot, action: allow}", spec="disk: 16MiB")
    snapshot = box.call(snapshot={}).storage[0].id
    assert code_of(Box, member, snapshot=snapshot, template="default") == "denied"
    assert code_of(Box(member, snapshot=snapshot).get, "a.key") == "denied"

    tools("{tool: create_sandbox, action: ask}")
    member.write({"in/a": "text"})
    process = member.start("create", "--in", "in", "-e", "A=1")
    approval = allow_the_next()
    assert (approval.template, approval.variables, approval.sandbox) == ("default", ["A=1"], "")
    assert Box(member, existing=process.communicate()[0].strip()).get("a") == b"text"


def test_a_port_by_number_or_as_the_apps(ruled):
    box = ruled("{tool: open_port, match: {port: 8080}, action: deny}, {tool: exec, action: deny}",
                "app: {port: 8080, command: [touch, started]}")
    for port in (8080, 0):
        assert code_of(box.call, connect={"port": port}, descriptors=True) == "denied"
    assert code_of(box.call, connect={"port": 8081}, descriptors=True) != "denied"
    assert eventually(lambda: code_of(box.get, "started") == "ok")  # No rule binds the app.


def test_a_transient_sandbox_can_always_be_ended(ruled, member):
    box = ruled("{tool: destroy_sandbox, action: deny}")
    assert code_of(box.call, destroy={}) == code_of(box.call, reset={}) == "denied"
    with Client(member) as client:
        box = Box(member, existing=client.call(create={"transient": True}).sandbox.id)
        confined = box.call(add_token={}).token.secret
        assert code_of(box.call, destroy={}, token=confined) == "denied"
        box.call(destroy={})


def test_an_approved_watch_follows_new_folders(ruled):
    box = ruled("{tool: list_files, action: ask}")
    with held(box, watch={"recursive": True}) as client:
        decide(client.approval.id)
        assert not client.receive().events
        box.put("new/deep")
        while "new/deep" not in [event.path for event in client.receive().events]:
            pass


def test_a_long_command_is_judged_aside(ruled, daemon):
    rule = '{tool: exec, match: {command: "%sx"}, action: deny}, ' % ("*" * 1000)
    box = ruled(rule * 127 + "{tool: exec, action: deny}")

    def ticks(task=""):
        fields = read(f"/proc/{daemon.process.pid}/{task}stat").rpartition(") ")[2].split()
        return int(fields[11]) + int(fields[12])
    main = f"task/{daemon.process.pid}/"
    in_all, in_main = ticks(), ticks(main)
    while ticks() - in_all < 30:
        with pytest.raises(Refused, match="rule 128"):
            box.run("a;" * 30000)
    assert ticks(main) - in_main < (ticks() - in_all) / 2


def test_a_caller_that_would_ignore_the_rules_gets_no_sandbox(tools, member):
    tools(ASK_EXEC)
    with Launcher(member) as launcher:
        assert "restart cubbyd" in launcher.create().failure.message


def test_waiting_calls_are_bounded(ruled, member):
    boxes = [ruled(ASK_EXEC), *(Box(member) for _ in range(4))]

    def fill(box, count, script="true"):
        for _ in range(count):
            assert stack.enter_context(box.begin(exec=shell(script))).receive().approval.id
    with contextlib.ExitStack() as stack:
        fill(boxes[0], 16)
        assert code_of(fill, boxes[0], 1) == "limit_reached"
        for box in boxes[1:4]:
            fill(box, 16)
        assert code_of(fill, boxes[4], 1) == "limit_reached"
    assert eventually(lambda: not waiting())
    with contextlib.ExitStack() as stack:
        fill(boxes[0], 8, "x" * 4_000_000)
        assert code_of(fill, boxes[0], 1, "x" * 4_000_000) == "limit_reached"


def test_the_spool_is_bounded(ruled, member):
    box = ruled("{tool: write_file, action: ask}", spec="storage: memory, max_transfer: 1GiB")
    with open(member.folder / "large", "w") as large:
        large.truncate(257 * 2**20)
    refused(member.cubby("put", box.id, "a", "large"), "limit_reached", "256 MiB", status=1)


def test_the_command_line_shows_all_and_hides_nothing(ruled, member, root):
    box = ruled('{tool: "*", action: ask}')
    with held(box, exec=shell('ls\n\x1b[2K"\u202e数', variables=["A=\r"])) as command, \
            held(box, put={"path": "a\nb", "data": b"one\n\0\xff"}) as put:
        shown = output(member.cubby("approval", "ls"))
        for text in (r'"sh" "-c" "ls\n\x1b[2K\"\xe2\x80\xae数"', r'"A=\x0d"', r'"a\nb"',
                     r'"one\n"', r'"\x00\xff"', put.approval.sha256):
            assert text in shown
        listed = json.loads(output(member.cubby("approval", "ls", "--json")))
        assert [item["id"] for item in listed] == [command.approval.id, put.approval.id]
        refused(member.cubby("approval", "allow", put.approval.id), "denied", status=1)
        output(member.cubby("approval", "deny", command.approval.id, "--reason", "no"))
        output(root.cubby("approval", "allow", put.approval.id))
        assert (code_of(command.answers), code_of(put.answers)) == ("denied", "ok")
    for args, printed in ((["get", box.id, "a\nb", "--length", "3"], "one"),
                          (["files", "ls", box.id, "--json"], '"size"'),
                          (["exec", box.id, "--background", "--", "echo", "out"], "1"),
                          (["logs", box.id, "1", "--follow"], "out")):
        process = member.start(*args)
        allow_the_next()
        assert printed in process.communicate()[0] and process.returncode == 0


def test_a_tenants_own_template(daemon, member):
    member.write({"own.yaml": "{spec: small, environment: host, tools: [%s]}" % PATHS})
    output(member.cubby("template", "add", "own", "own.yaml"))
    box = Box(member, template="own")
    assert code_of(box.put, "a.lock") == "denied"
    for wrong in ({"tools": [{"tool": "edit_file", "action": "DENY"}]},
                  {"tools": [{"tool": "exec"}]}, {"approval_timeout_ms": 2**63},
                  {"tools": [{"tool": "exec", "action": "DENY", "match": {"path": "a"}}]},
                  {"tools": [{"tool": "exec", "action": "DENY"}] * 129},
                  {"app": {"port": 65536, "command": ["a"]}}, {"app": {"port": 80}}):
        template = {"name": "bad", "spec": "small", "environment": "host", **wrong}
        assert code_of(box.call, add_template=template) == "invalid_argument", wrong


def test_run_has_nobody_to_ask(tools, member):
    tools(PATHS + ', {tool: exec, match: {program: id}, action: ask}'
                  ', {tool: exec, match: {command: "rm *"}, action: deny}')
    refused(member.cubby("run", "id"), "denied", "rule 6", "nobody can be asked")
    refused(member.sh("true; rm x"), "denied", "rule 7")
    assert [(record["tool"], record["reason"], record["program"]) for record in audit()
            if record["outcome"] == "denied"] == [("exec", "tool rule 6", "id"),
                                                  ("exec", "tool rule 7", "bash")]
    member.write({"in/config/a": ""})
    refused(member.sh("true", "--in", "in"), "denied", "rule 1")
    assert [record["reason"] for record in audit() if record["operation"] == "import"] == [
        "tool rule 1"]
    result = member.sh("mkdir private; touch open a.key private/a", "--out", "out")
    assert result.returncode == 0 and "'a.key'" in result.stderr and "'private'" in result.stderr
    assert os.listdir(member.folder / "out") == ["open"]

    tools("{tool: read_file, action: ask}")
    result = member.sh("echo ran", "--out", "none")
    refused(result, "denied", "read_file")
    assert not result.stdout
