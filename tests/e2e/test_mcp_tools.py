"""What the MCP tools do. Both transports share this code, so most of it uses the quicker."""

import base64
import io
import json
import random
import urllib.parse
import zipfile

import pytest

import test_workloads
from box import Box
from harness import eventually, output
from mcp import Http, Result, Streams, cancellation, events

MIB = 1 << 20


@pytest.fixture
def model(gateway, limits, member):
    limits("storage: memory, memory: 512MiB", "description: For reports")
    with Streams(member) as session:
        session.create()
        yield session


def encoded(data):
    return base64.b64encode(data).decode()


def test_the_list_of_tools(model):
    tools = model.tools()
    assert "\n- default: For reports" in tools.pop("create_sandbox")["description"]
    assert "create_link" not in tools
    for tool in tools.values():
        assert tool["inputSchema"]["required"][0] == "sandbox"
        assert all(part["description"] for part in tool["inputSchema"]["properties"].values())
    assert {name for name, tool in tools.items() if tool["annotations"]["readOnlyHint"]} == {
        "read_file", "list_files", "command_output"}


def test_ordinary_workloads(model):
    for kind in ("shared memory", "own names", "threads", "terminals"):
        script, expected = test_workloads.PYTHON[kind]
        model.use("write_file", path="script.py", content=script)
        assert model.sh("python3 script.py") == expected + "\n"
    for kind in ("process substitution", "reopened output", "one filesystem", "processors",
                 "exact output", "split characters", "a child keeps the pipe", "here-documents",
                 "no litter", "interfaces"):
        script, expected = test_workloads.SHELL[kind]
        model.sh("rm -rf ./* .git")
        assert model.use("exec", command="set -e\n" + script).texts == [expected]
    assert model.sh("""whoami; node -e 'const server = http.createServer((_, reply) => reply.end());
        server.listen(0, "127.0.0.1", async () => {
            console.log((await fetch(`http://127.0.0.1:${server.address().port}`)).status);
            process.exit();
        })'""") == "sandbox\n200\n"
    model.use("write_file", path="数据 é.txt", content="é")
    assert model.use("read_file", path="数据 é.txt").texts == ["é"] == [model.sh("cat 数据*")]


def test_commands(model):
    result = model.use("exec", command="pwd; echo bad >&2; exit 3", directory="/tmp")
    assert result.texts == ["/tmp\n", "Standard error:", "bad\n", "Exit code 3."]
    assert result.data == {"command_id": 1, "reason": "exited", "exit_code": 3, "stdout": "/tmp\n",
                           "stderr": "bad\n", "stdout_cut": 0, "stderr_cut": 0,
                           "note": "Exit code 3."}
    assert "no output" in model.use("exec", command="cat").text
    assert "signal 11" in model.use("exec", command="kill -SEGV $$").text
    odd = r"printf 'a\0\377'"
    assert model.sh(odd) == "a\0\ufffd"
    assert model.use("exec", command=odd, encoding="base64").data["stdout"] == encoded(b"a\0\xff")

    long = model.use("exec", command="echo first; yes é | head -c 3000000; echo last").data
    assert long["stdout"].startswith("first\né\n") and long["stdout"].endswith("é\nlast\n")
    start, end = long["stdout"].split(f"\n[... {long['stdout_cut']} bytes cut ...]\n")
    assert 32760 < len((start + end).encode()) == 3000011 - long["stdout_cut"] <= 32768
    assert "\ufffd" not in long["stdout"] and "cut from the middle" in long["note"]

    late = model.attempt("exec", command="sleep 99; touch late", timeout_seconds=1)
    late.refused("timeout", "timeout_seconds", "background")
    assert late.data["reason"] == "timeout" and model.sh("ls; pgrep sleep || true") == ""
    model.attempt("exec", command="true", timeout_seconds=9999).refused(
        "denied", "`timeout_seconds` is over", "10m")
    model.attempt("exec", command="exec python3 -c 'b\"x\" * 2**30'").refused(
        "out_of_memory", "512 MiB")


def test_the_network(gateway, limits, rules, web, member):
    limits("storage: memory")
    with Streams(member) as model:
        model.create()
        assert "has none" in model.use("exec", command="curl -s http://allowed.test").text
        rules("allow: [allowed.test]")
        model.create()
        model.sh("""node -e 'fetch("http://allowed.test")'""")
        assert web.requests
        assert "blocked other.test" in model.use("exec", command="curl -s http://other.test").text
        started = model.use("exec", command="curl -s http://third.test", background=True).data
        assert "blocked third.test" in model.use("command_output", wait_seconds=600,
                                                 command_id=started["command_id"]).text


def test_background_commands(model):
    def start(script):
        return model.use("exec", command=script, background=True).data["command_id"]

    def read(**arguments):
        return model.use("command_output", command_id=command, **arguments).data

    command = start(r"""printf a; printf 'b\342\202' >&2; touch half
        until [ -e go ]; do sleep 0.01; done; printf '\254'; exit 4""")
    assert eventually(lambda: read(encoding="base64")["next_offset"] == 4)
    first = read(wait_seconds=1)
    assert (first["stdout"], first["reason"], first["next_offset"]) == ("ab", "running", 2)
    assert "exit_code" not in first
    model.use("write_file", path="go", content="")
    rest = read(offset=2, wait_seconds=600)
    assert (rest["stdout"], rest["exit_code"], rest["next_offset"]) == ("€", 4, 5)

    command = start("seq 1000000")
    read(wait_seconds=600)
    assert "no longer kept" in read()["note"] and read()["stdout"].endswith("\n1000000\n")

    command = start("trap 'exit 7' TERM; echo ready; sleep 600 & wait")
    assert eventually(lambda: read()["stdout"])
    model.use("kill_command", command_id=command, signal=15)
    assert read(wait_seconds=600)["exit_code"] == 7
    model.attempt("command_output", command_id=99).refused("not_found", "`command_id`")


def test_reading_and_writing(model, member):
    box = Box(member, existing=model.sandbox)
    text = "a" + "€😀" * 400000
    assert model.use("write_file", path="d/long", content=text).data == {
        "path": "d/long", "size": len(text.encode())}
    parts, offset = [], 0
    while True:
        part, *note = model.use("read_file", path="d/long", offset=offset, length=2 * MIB).texts
        parts.append(part)
        assert len(part.encode()) <= MIB
        offset += len(part.encode())
        if not note:
            break
        assert note[0].endswith(f"`offset` {offset}.")
    assert len(parts) == 3 and "".join(parts) == text
    assert model.use("read_file", path="d/long", length=6).texts[0] == "a€"
    assert model.use("read_file", path="d/long", offset=9 * MIB).texts[0] == ""

    unescaped = json.dumps(model.prepare("write_file", path="f", content='é"\\/\b\f\r\n\t😀'),
                           ensure_ascii=False)
    model.ask(unescaped.encode() + b"\n")
    assert box.get("f").decode() == 'é"\\/\b\f\r\n\t😀'

    data = b"\0" + random.Random(1).randbytes(5 * MIB)
    model.use("write_file", path="raw", content=encoded(data), encoding="base64")
    model.use("write_file", path="raw", content="\0é", append=True)
    assert box.get("raw") == data + "\0é".encode()
    assert model.use("read_file", path="raw").content[0]["resource"]["blob"] == encoded(data[:MIB])
    assert model.use("read_file", path="raw", offset=5, length=9, encoding="base64").texts[0] == (
        encoded(data[5:14]))

    box.put("latin", b"caf\xe9")
    text, note = model.use("read_file", path="latin").texts
    assert text == "caf\ufffd" and "base64" in note
    for start, kind in [(b"\xff\xd8\xff", "jpeg"), (b"GIF89a", "gif"), (b"RIFF1234WEBP", "webp")]:
        box.put("picture", start + b"rest")
        assert model.use("read_file", path="picture").content == [
            {"type": "image", "mimeType": "image/" + kind, "data": encoded(start + b"rest")}]
    box.put("picture", b"GIF89a" + bytes(MIB))
    large = model.use("read_file", path="picture")
    assert large.content[0]["type"] == "resource" and "smaller copy" in large.text


def test_listing(model):
    assert model.use("list_files").data == {"entries": []}
    model.sh("mkdir d; printf abc >f; ln -s f l; cd d; touch $(seq 1000 1700)")
    assert model.use("list_files").texts == ["d/\nf (3 bytes)\nl -> f\n"]
    first = model.use("list_files", depth=2).data
    rest = model.use("list_files", depth=2, offset=first["next_offset"]).data
    assert len(first["entries"]) == 500 and "next_offset" not in rest
    assert [entry["path"] for entry in first["entries"] + rest["entries"]] == [
        "d", *(f"d/{n}" for n in range(1000, 1701)), "f", "l"]


def test_editing(model, member):
    box = Box(member, existing=model.sandbox)

    def edit(old, new, **arguments):
        return model.attempt("edit_file", path="f", old_text=old, new_text=new, **arguments)

    box.put("f", b"\xff\0 one\r\ntwo\r\ntwo aaa", mode=0o751)
    edit("three", "x").refused("invalid_argument", "not in the file")
    edit("two", "x").refused("invalid_argument", "lines 2, 3;", "replace_all")
    edit("aa", "x").refused("invalid_argument", "more than once")
    edit("", "x").refused("invalid_argument", "write_file")
    assert edit("one\ntwo", "1\n\ntwo").data["replaced"] == 1
    assert edit("two", "", replace_all=True).data["replaced"] == 2
    assert box.get("f") == b"\xff\0 1\r\n\r\n\r\n aaa" and model.sh("stat -c %a f") == "751\n"
    box.put("f", b"a" * MIB)
    edit("a", "b" * 9, replace_all=True).refused("invalid_argument", "8 MiB")
    model.sh("truncate -s 9M f")
    edit("a", "b", replace_all=True).refused("invalid_argument", "8 MiB")

    box.put("f", "".join(f"<{n}>" for n in range(20)).encode())
    model.send(*(model.prepare("edit_file", path="f", old_text=f"<{n}>", new_text=f"[{n}]")
                 for n in range(20)))
    assert not any([Result(model.receive()).failed for _ in range(20)])
    assert box.get("f").decode() == "".join(f"[{n}]" for n in range(20))


def test_failures_say_what_to_do(model, member, neighbour):
    for name, arguments, *expected in [
            ("exec", {}, "invalid_argument", "give `command`"),
            ("exec", {"command": 1}, "invalid_argument", "`command` must be a string"),
            ("exec", {"cmd": "x"}, "invalid_argument", "there are: sandbox, command"),
            ("exec", {"command": "x", "max_output": 1}, "invalid_argument", "max_output"),
            ("exec", {"command": "x", "sandbox": None}, "invalid_argument", "give `sandbox`"),
            ("exec", {"command": "x", "sandbox": Box(neighbour).id}, "not_found", "create_sandbox"),
            ("read_file", {"path": "f", "offset": -1}, "invalid_argument", "`offset`"),
            ("read_file", {"path": "none"}, "file_not_found", "list_files"),
            ("read_file", {"path": "/etc/passwd"}, "invalid_path", "exec"),
            ("write_file", {"path": "f"}, "invalid_argument", "give `content`"),
            ("write_file", {"path": "f", "content": 5}, "invalid_argument", "`content`"),
            ("write_file", {"path": "../f", "content": "x" * 3 * MIB}, "invalid_path"),
            ("write_file", {"path": "f", "content": "*", "encoding": "base64"}, "invalid_argument",
             "`content` must be base64"),
            ("extend_sandbox", {"seconds": 10**9}, "denied", "tell the user")]:
        model.attempt(name, **arguments).refused(*expected)
    box = Box(member, existing=model.sandbox)
    before = box.view().expires_ns
    model.use("extend_sandbox", seconds=60)
    assert box.view().expires_ns == before + 60 * 10**9

    running = model.prepare("exec", command="sleep 600")
    model.send(running)
    assert eventually(lambda: box.state() == "running")  # It is busy before it has an init.
    assert eventually(lambda: box.named("sleep") if box.view().busy else None)
    model.attempt("list_files").refused("busy", "Repeat this call", "`background`")
    model.send(cancellation(running))
    assert eventually(lambda: not box.view().busy and not box.named("sleep"))
    box.call(pause={})
    model.attempt("exec", command="true").refused("invalid_state", "paused")
    model.use("destroy_sandbox")
    model.attempt("list_files").refused("not_found")


def test_a_link_to_a_download(model, gateway, member):
    remote = Http(gateway, gateway.token(member))
    remote.sandbox = model.sandbox
    remote.sh("mkdir out; echo result >out/f; touch other")
    path = urllib.parse.urlsplit(remote.use("create_link", download="out").data["url"]).path
    with zipfile.ZipFile(io.BytesIO(gateway.request("GET", path).body)) as archive:
        assert archive.read("out/f") == b"result\n" and "other" not in archive.namelist()


def test_pinning(gateway, limits, member):
    limits("storage: memory")
    other = Box(member)
    other.put("theirs")

    def check(session):
        tools = session.tools()
        assert "exec" in tools and not {"create_sandbox", "destroy_sandbox"} & set(tools)
        assert not any("sandbox" in tool["inputSchema"]["properties"] for tool in tools.values())
        assert session.sh("ls") == "mine\n"
        assert session.attempt("read_file", sandbox=other.id, path="theirs").failed
        for name, arguments in [("create_sandbox", {}), ("destroy_sandbox", {}),
                                ("destroy_sandbox", {"sandbox": own.id})]:
            reply = session.ask(session.prepare(name, **arguments))
            assert "error" in reply or Result(reply).failed

    def count():
        return sum(len(answer.sandboxes) for answer in other.answers(list={}))

    def find_own():
        return Box(member, existing=output(member.cubby("create", "--agent", "coder")).strip())

    with Streams(member, "--template", "default", "--agent", "coder") as model:
        assert model.tools() and count() == 1
        model.send(*(model.prepare("write_file", path="mine", content="") for _ in range(4)))
        assert [len(Result(model.receive()).texts) for _ in range(4)] == [1] * 4
        assert count() == 2
        own = find_own()
        check(model)
        token, confined = gateway.token(member), gateway.token(member, "--sandbox", own.id)
        for flags, env in [(["--sandbox", own.id], {}), ([], {"CUBBY_TOKEN": confined})]:
            with Streams(member, *flags, **env) as session:
                check(session)
        by_agent = Http(gateway, token, "/mcp?template=default&agent=coder")
        for session in (by_agent, Http(gateway, token, f"/mcp?sandbox={own.id}"),
                        Http(gateway, confined)):
            check(session)

        for end in ("expire", "destroy"):
            find_own().call(**{end: {}})
            fresh = model.use("exec", command="ls").data
            assert fresh["stdout"] == "" and "a new one" in fresh["note"]
            assert model.use("exec", command="touch mine; ls").texts == ["mine\n"]
        find_own().call(expire={})
        assert "new sandbox" in by_agent.use("list_files").data["note"]
        Http(gateway, confined).attempt("exec", command="true").refused(
            "invalid_state", "Tell the user")


def test_approvals(gateway, limits, root, member):
    limits("storage: memory", 'tools: [{tool: write_file, action: ask}, '
           '{tool: list_files, action: deny}]')
    token = gateway.token(root, "--tenant", member.name)

    def held(notification):
        assert notification["method"] == "notifications/progress"
        assert notification["params"]["progressToken"] == "p"
        return notification["params"]["message"].removeprefix("waiting for approval ")

    def hold(name, **arguments):
        request = model.prepare(name, {"progressToken": "p"}, path="f", **arguments)
        model.send(request)
        while (approval := held(model.receive())) == "running":
            continue
        return request, approval

    def waiting():
        return [approval for answer in box.answers(approvals={}) for approval in answer.approvals]

    def decide(*words):
        output(member.cubby("approval", *words))
        while "id" not in (reply := model.receive()):
            continue
        return Result(reply)

    with Streams(member, CUBBY_TOKEN=token) as model:
        box = Box(member, existing=model.create())
        model.attempt("list_files").refused("denied")
        _, approval = hold("write_file", content="x" * MIB + "one")
        assert decide("allow", approval).data["size"] == MIB + 3
        _, approval = hold("write_file", content="two")
        decide("deny", approval, "--reason", "not today").refused("denied", "not today")

        _, approval = hold("edit_file", old_text="one", new_text="two")
        box.sh("echo one more >f")
        decide("allow", approval).refused("in_use", "has changed")
        assert box.get("f") == b"one more\n"

        request, _ = hold("write_file", content="never")
        assert waiting()
        model.send(cancellation(request))
        assert eventually(lambda: not waiting())

    remote = Http(gateway, token)
    request = remote.prepare("write_file", sandbox=box.id, path="f", content="")
    with remote.begin(request) as connection:
        stream = events(connection.getresponse())
        assert next(stream) is None
        approval, = eventually(waiting)
        output(member.cubby("approval", "allow", approval.id))
        assert [Result(reply).data["size"] for reply in stream if reply] == [0]
