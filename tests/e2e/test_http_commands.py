"""Commands and one-shot runs over HTTP."""

import base64
import io
import json
import random
import tarfile

import pytest

from api import EVENTS, Api, form
from harness import eventually

SPLIT_BY_A_SIGNAL = r"""
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [15])
os.write(1, b"a\342\202")
signal.sigwait([15])
os.write(1, b"\254")
os.write(2, b"\342")
exit(4)
"""


@pytest.fixture
def api(gateway, limits, member):
    limits("storage: memory")
    return Api(gateway, gateway.token(member))


def text_of(events, stream="stdout"):
    return "".join(data["data"] for name, data in events if name == stream)


def tar(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def test_a_result_is_exact(api):
    box = api.create()
    result = api.sh(box, "pwd; echo $K; cat; echo x >/dev/stderr; exit 3", env={"K": "a=b"},
                    directory="/tmp", stdin="in")
    assert (result["stdout"], result["stderr"]) == ("/tmp\na=b\nin", "x\n")
    assert (result["exit_code"], result["reason"], result["sandbox"]) == (3, "exited", box)
    assert result["wall_us"] > 0 and result["refused"] == []
    for command, said in [
        (r"printf 'x\n\ny'", "x\n\ny"), ("echo 'x!y'", "x!y\n"), ("cat <(echo ok)", "ok\n"),
        ("cat <<E\none\ntwo\nE", "one\ntwo\n"), ("whoami; nproc", "sandbox\n1\n"), ("cat", ""),
        ("sleep 1000 & echo ok", "ok\n"), (r"printf 'a\0\377\"\342\202'", 'a\0\ufffd"\ufffd\ufffd'),
    ]:
        assert api.sh(box, command)["stdout"] == said
    assert api.sh(box, r"printf 'a\0\377'", encoding="base64")["stdout"] == "YQD/"
    result = api.sh(box, "sleep 1000; touch late", timeout_ms=100)
    assert (result["exit_code"], result["reason"]) == (124, "timeout")
    api("statFile", box, path="late").refused(404, "file_not_found")
    assert api("exec", box, body={"argv": ["no-such"]}).json()["exit_code"] == 127
    # As in an image that has no bash.
    api.sh(box, "mkdir bin; ln -s /bin/sh bin/sh")
    assert api.sh(box, "echo $0", env={"PATH": "/workspace/bin"})["stdout"] == "sh\n"


def test_much_input_and_output(api):
    box = api.create()
    data = random.Random(1).randbytes(5 << 20)
    given = base64.b64encode(data).decode()
    result = api.sh(box, "cat", stdin_base64=given, encoding="base64", max_output=8 << 20)
    assert result["stdout"] == given and result["stdout_cut"] == 0
    assert api.sh(box, "echo deaf", stdin_base64=given)["stdout"] == "deaf\n"
    result = api.sh(box, "echo start; head -c 9000000 /dev/zero | tr '\\0' x; echo end")
    assert result["stdout_cut"] == 9000010 - (1 << 20) and result["stderr_cut"] == 0
    start, note, end = result["stdout"].split("\n")[1:4]
    assert note == f"[... {result['stdout_cut']} bytes cut ...]"
    assert (start, end) == ("x" * ((1 << 19) - 6), "x" * ((1 << 19) - 4) + "end")
    assert api.sh(box, "printf '€%.0s' {1..9}", max_output=16)["stdout"] == \
        "€€\n[... 15 bytes cut ...]\n€€"
    with api.events("exec", box, body={"command": "yes | head -c 3000000"}) as events:
        assert text_of(events) == "y\n" * 1500000


def test_events_come_as_they_happen_and_hanging_up_kills(api):
    box = api.create()
    with api.events("exec", box, body={"argv": ["python3", "-c", SPLIT_BY_A_SIGNAL]}) as events:
        name, started = next(events)
        assert (name, started["sandbox"]) == ("started", box)
        assert next(events) == ("stdout", {"data": "a", "offset": 0})
        api("exec", box, body={"argv": ["true"]}, headers=EVENTS).refused(409, "busy")
        api("killCommand", box, started["id"], body={"signal": 15}).json()
        rest = list(events)
    assert (text_of(rest), text_of(rest, "stderr")) == ("€", "\ufffd")
    assert (rest[-1][0], rest[-1][1]["exit_code"]) == ("exit", 4)
    for headers in ({}, EVENTS):
        with api.begin("exec", box, body={"argv": ["sleep", "1000"]}, headers=headers):
            assert eventually(lambda: api("getSandbox", box).json()["busy"])
        assert eventually(lambda: not api("getSandbox", box).json()["busy"])
        command = api.items("listCommands", box)[-1]["id"]
        assert api("waitForCommand", box, command).json()["signal"] == 9
    with api.events("watchFiles", box) as events:
        assert next(events)[0] == "ready"
        api("destroySandbox", box)
        assert list(events)[-1][0] == "error"


def test_logs_go_on_from_an_offset(api):
    box = api.create()
    script = r"printf 'a\342\202'; until [ -e go ]; do sleep 0.01; done; printf '\254'; echo e >&2"
    command = api("exec", box, body={"command": script, "background": True}).json(202)["id"]
    assert eventually(lambda: api("getLogs", box, command).json()["stdout"])
    logs = api("getLogs", box, command).json()
    assert (logs["stdout"], logs["next_offset"], logs["lost"]) == ("a", 1, 0)
    with api.events("getLogs", box, command) as events:
        assert list(events)[-1][0] == "running"
    with api.events("getLogs", box, command, follow="true") as events:
        assert next(events)[1]["data"] == "a"
        api("putFile", box, path="go").json()
        rest = list(events)
    assert (text_of(rest), text_of(rest, "stderr"), rest[-1][0]) == ("€", "e\n", "exit")
    logs = api("getLogs", box, command, offset=1, follow="true").json()
    assert (logs["stdout"], logs["stderr"], logs["next_offset"]) == ("€", "e\n", 6)
    with api.events("waitForCommand", box, command) as events:
        assert [(name, data["exit_code"]) for name, data in events] == [("exit", 0)]
    command = api("exec", box, body={"command": "seq 999999", "background": True}).json(202)["id"]
    api("waitForCommand", box, command).json()
    logs = api("getLogs", box, command, max_output=8 << 20).json()
    assert logs["lost"] > 0 and logs["lost"] + len(logs["stdout"]) == logs["next_offset"] == 6888888


def test_a_held_command_says_so(api, gateway, limits, member):
    limits("storage: memory", "tools: [{tool: exec, action: ask}]")
    box, approver = api.create(), gateway.token(member, "--role", "approver")
    api("exec", box, body={"argv": ["sh"], "stdin": "unseen"}).refused(403, "denied", "`stdin`")
    for decision, last in [("allowCall", "exit"), ("denyCall", "error")]:
        with api.events("exec", box, body={"argv": ["echo", "yes"]}) as events:
            name, approval = next(events)
            assert (name, approval["exec"]["argv"]) == ("approval", ["echo", "yes"])
            api(decision, approval["id"], token=approver).json()
            rest = list(events)
        assert (rest[-1][0], text_of(rest)) == (last, "yes\n" * (last == "exit"))


def test_a_run_takes_its_input_and_leaves_nothing(api, gateway):
    own = api.create(agent="coder")
    files = [{"path": "go", "content": "#!/bin/sh\ncat data; echo $K", "mode": "755"},
             {"path": "data", "content_base64": "b25l"}]
    result = api("run", body={"argv": ["./go"], "files": files, "env": {"K": "V"},
                              "agent": "coder"}).json()
    assert result["stdout"] == "oneV\n" and result["sandbox"] != own
    archive = tar({"in": b"two", "big": bytes(3 << 20)})
    assert api("run", body=archive, headers={"Content-Type": "application/x-tar"},
               argv=["sh", "-c", "cat in; echo $K"], env="K=V").json()["stdout"] == "twoV\n"
    request = ("request", None, json.dumps({"command": "cat in; ls", "excludes": ["big"]}).encode())
    with api.events("run", **form(request, ("archive", "a.tar", archive))) as events:
        assert text_of(events) == "twoin\n"
    api("run", body={"argv": ["true"], "files": [{"path": "../x"}]}).refused(400, "invalid_path")
    api("run", body={"argv": ["true"], "shared": "x"}).refused(400, "invalid_argument", "`shared`")
    api("run", body={"argv": ["true"]}, headers={"Idempotency-Key": "k"}).refused(
        400, "invalid_argument", "Idempotency-Key")
    assert [one["id"] for one in api.items("listSandboxes")] == [own]
    with api.events("run", body={"argv": ["sleep", "1000"]}) as events:
        assert next(events)[0] == "started"
    assert eventually(lambda: len(api.items("listSandboxes")) == 1)

    result = api("run", body={"command": "echo made >out; exit 1", "link": True}).json()
    assert api("getSandbox", result["sandbox"]).json()["state"] == "expired"
    assert result["link"]["url"].startswith(gateway.url + "/v1/links/")
    download = gateway.request("GET", result["link"]["url"].removeprefix(gateway.url))
    with tarfile.open(fileobj=io.BytesIO(download.body), mode="r:gz") as archive:
        assert archive.extractfile("out").read() == b"made\n"
    secret = result["link"]["url"].rpartition("/")[2]
    assert api("getFile", result["sandbox"], path="out", token=secret).status in (401, 403)
    result = api("run", body={"command": "echo kept", "link": True, "lifetime_ms": 10**12}).json()
    assert (result["stdout"], result["link_failure"]["code"]) == ("kept\n", "invalid_argument")
    result = api("run", body={"argv": ["true"], "link": True, "lifetime_ms": 1}).json()
    assert eventually(lambda: api("getSandbox", result["sandbox"]).status == 404)
    api("followLink", result["link"]["url"].rpartition("/")[2]).refused(401, "unauthenticated")


def test_a_run_starts_from_a_url(api, web, world):
    (web.files / "run.tar").write_bytes(tar({"in": b"fetched"}))
    assert api("run", body={"url": "http://allowed.test/run.tar",
                            "argv": ["cat", "in"]}).json()["stdout"] == "fetched"
