"""Credentials, and what cubbyd does about a template's buckets."""

import contextlib
import json
import os
import pty
import pwd
import signal
import socket
import termios

import pytest

import wire
from box import code_of, create
from daemon import DAEMON_STATE, Client, records
from harness import assert_nothing_left, eventually, output, processes, refused
from minio import FETCH_CIDRS, minio, s3  # noqa: F401

ENDPOINT = "https://s3.example.com"
POLICY = """
version: 1
%s
specs: {{small: {{disk: 16MiB, max_export: 1MiB}}, warm: {{disk: 16MiB, warm: 1}}}}
environments: {{host: {{image: host}}}}
templates:
  default: {{spec: small, environment: host}}
  data:
    spec: {spec}
    environment: host
    mounts: [{{credential: store, bucket: {bucket}, target: /data, writable: true}}]
tenants: local
""" % FETCH_CIDRS


@pytest.fixture(autouse=True)
def running_daemon(daemon):
    return daemon


@pytest.fixture
def bucket(s3, member, policy):  # noqa: F811
    """The template `data` has it at /data, and `member` has its keys."""
    policy(POLICY.format(spec="small", bucket=s3.name))
    s3.add_credential(member)
    s3.put("f", b"from the bucket")
    return s3


def add(caller, keys="the-key:the-secret\n", name="store", endpoint=ENDPOINT, flags=()):
    return caller.cubby("credential", "add", name, "--endpoint", endpoint, *flags, input=keys)


def listed(caller, *flags):
    return json.loads(output(caller.cubby("credential", "ls", "--json", *flags)))


def stored_file(caller, name="store"):
    return DAEMON_STATE / "credentials" / caller.name / name


def stored_keys(caller):
    stored = wire.messages()["Credential"].FromString(stored_file(caller).read_bytes())
    return stored.key, stored.secret


def add_template(caller, bucket_name, count=1):
    caller.write({"own.yaml": json.dumps({"spec": "small", "environment": "host", "mounts": [
        {"credential": "store", "bucket": bucket_name, "target": f"/data{i}"}
        for i in range(count)]})})
    return ["template", "add", "mine", "own.yaml"]


def test_it_is_kept_and_never_shown(member, neighbour, root, daemon):
    assert output(add(member, endpoint="HTTPS://S3.example.com:9000/",
                      flags=["--region", "eu-west-1"])) == "store\n"
    daemon.restart()
    item, = listed(member)
    assert item.pop("changed") and item == {
        "id": "store", "name": "store", "tenant": member.name, "region": "eu-west-1",
        "endpoint": "https://s3.example.com:9000"}
    with Client(member) as client:
        client.send(credentials={})
        answers = client.answers()
    shown = [*map(str, [*answers, *records()]), output(member.cubby("credential", "ls")),
             daemon.log.read_text()]
    assert "eu-west-1" in shown[0] and not any("the-" in text for text in shown)
    assert [path for path in DAEMON_STATE.rglob("*")
            if path.is_file() and b"the-secret" in path.read_bytes()] == [stored_file(member)]
    status = stored_file(member).stat()
    assert (status.st_uid, status.st_mode & 0o777) == (pwd.getpwnam("cubby").pw_uid, 0o600)

    assert listed(neighbour) == [] and len(listed(root)) == 1
    refused(neighbour.cubby("credential", "rm", "store"), "not_found", status=1)
    output(member.cubby("credential", "rm", "store"))
    assert listed(member) == []
    assert [(record.operation, record.outcome) for record in records(member)
            if record.credential == "store"] == [("add_credential", "ok"),
                                                 ("remove_credential", "ok")]


def test_keys_as_tools_write_them(member):
    for keys in ("k:s:e/c+", "k:s:e/c+\r\n", "\ufeffk:s:e/c+\n\n"):
        output(add(member, keys))
        assert stored_keys(member) == ("k", "s:e/c+")


def test_what_is_malformed_is_refused_and_not_repeated(member):
    for keys in ("", "hidden", ":hidden", "hidden:", "k:hidden\nk:more", "k:hid\0den", "k k:hidden",
                 "k:hid\tden", "k:hidden\u00e9", "k" * 257 + ":hidden", "k:" + "hidden" * 200,
                 "k:" + "hidden" * 2000):
        result = add(member, keys)
        refused(result, "invalid_argument", status=1)
        assert "hid" not in result.stderr
    for endpoint in ("hidden.example.com", "ftp://hidden", "https://", "https://me:hidden@host",
                     "https://host/hidden", "https://host?hidden", "https://host#hidden",
                     "https://host:0", "https://host//", "https://ho st"):
        result = add(member, endpoint=endpoint)
        refused(result, "invalid_argument", "endpoint", status=1)
        assert "hidden" not in result.stderr
    refused(add(member, name="../other"), "invalid_argument", "name", status=1)
    refused(add(member, flags=["--region", "a\nb"]), "invalid_argument", "region", status=1)
    refused(member.cubby("credential", "add", "store"), "invalid_argument", "--endpoint", status=2)
    assert listed(member) == []


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_terminal_does_not_echo_them(member, interrupted):
    ours, theirs = pty.openpty()
    with open(ours, "r+b", 0) as keyboard, open(theirs), member.start(
            "credential", "add", "store", "--endpoint", ENDPOINT, stdin=theirs) as process:
        assert process.stderr.read(len("KEY:SECRET: ")) == "KEY:SECRET: "
        if interrupted:
            process.send_signal(signal.SIGINT)
        else:
            keyboard.write(b"k:typed\n")
            assert keyboard.read(100) == b"\r\n"
        assert process.wait() == interrupted
        assert termios.tcgetattr(theirs)[3] & termios.ECHO
    assert listed(member) == [] if interrupted else stored_keys(member) == ("k", "typed")


def test_a_tenant_has_only_so_many(member, neighbour):
    with Client(member) as client:
        codes = [code_of(client.call, add_credential={
            "name": f"c{i}", "endpoint": ENDPOINT, "key": "k", "secret": "s"})
            for i in [*range(101), 0]]
    assert codes == ["ok"] * 100 + ["limit_reached", "ok"]
    output(add(neighbour))


def test_buckets_are_checked_before_anything_is_made(member, neighbour, bucket):
    for words in (["create", "-t", "data"], add_template(neighbour, bucket.name)):
        refused(neighbour.cubby(*words), "not_found", "cubby credential add store", status=1)
    bucket.add_credential(neighbour, secret="wrong")
    for words in (["create", "-t", "data"], add_template(neighbour, bucket.name)):
        result = neighbour.cubby(*words)
        assert result.returncode == 1 and "cannot mount /data" in result.stderr
    assert member.cubby(*add_template(member, "missing")).returncode == 1
    assert "mine" not in output(member.cubby("template", "ls"))
    assert_nothing_left()


def test_it_cannot_be_removed_while_it_is_used(member, neighbour, bucket):
    bucket.add_credential(neighbour)
    box = create(member, "-t", "data")
    assert f"{bucket.name}/ at /data (writable, credential store)" in output(
        member.cubby("inspect", box.id))
    output(member.cubby(*add_template(member, bucket.name)))
    refused(member.cubby("credential", "rm", "store"), "in_use", box.id, status=1)
    box.call(expire={})
    refused(member.cubby("credential", "rm", "store"), "in_use", "template mine", status=1)
    output(neighbour.cubby("credential", "rm", "store"))
    output(member.cubby("template", "rm", "mine"))
    output(member.cubby("credential", "rm", "store"))


def test_checks_that_hang_are_bounded_and_hold_up_nobody_else(member, neighbour, bucket):
    with socket.create_server(("127.0.0.1", 0)) as silent, contextlib.ExitStack() as stack:
        bucket.add_credential(neighbour, endpoint=f"http://127.0.0.1:{silent.getsockname()[1]}")
        words = add_template(neighbour, bucket.name, 10)
        for _ in range(3):
            stack.callback(stack.enter_context(neighbour.start(*words)).kill)
        assert eventually(lambda: len(processes("cubby-bucket")) >= 20)
        refused(neighbour.cubby("credential", "rm", "store"), "in_use", status=1)
        create(member, "-t", "data")
        assert eventually(lambda: len(processes("cubby-bucket")) == 20)
        stack.close()
        assert eventually(lambda: not processes("cubby-bucket"))


def test_new_keys_reach_sandboxes_however_they_stand(member, bucket, daemon):
    running, stopped = create(member, "-t", "data"), create(member, "-t", "data")
    running.sh("true")
    good = stored_file(member).read_bytes()
    bucket.add_credential(member, secret="wrong")
    assert [box.run("echo 1 >/data/a").status != 0 for box in (running, stopped)] == [True, True]
    daemon.kill()
    stored_file(member).write_bytes(good)  # As if it had died just after storing them.
    daemon.start()
    assert eventually(lambda: running.run("echo 2 >/data/b").status == 0)
    assert bucket.get("b") == b"2\n"


def test_a_template_with_buckets_has_no_warm_pool(member, bucket, policy, daemon):
    policy(POLICY.format(spec="warm", bucket=bucket.name).replace(
        "tenants:", "  later: {spec: warm, environment: host}\ntenants:"))
    assert eventually(lambda: processes("cubby-init"))
    assert create(member, "-t", "data").state() == "stopped"
    assert "cannot warm" not in daemon.log.read_text()


def test_run_goes_through_the_daemon(member, bucket, daemon):
    member.write({"in/a": "1", "lent/b": "2"})
    result = member.sh("cat - a /lent/b /data/f; echo $V >v; echo up >/data/g; sleep 100 & exit 3",
                       "-t", "data", "--in", "in", "--out", "out", "--mount", "lent:/lent",
                       "-e", "V=v", "--report", "report", input="0")
    assert (result.returncode, result.stdout, result.stderr) == (3, "012from the bucket", "")
    assert (member.folder / "out/v").read_text() == "v\n" and bucket.get("g") == b"up\n"
    assert json.loads((member.folder / "report").read_text())["exit_code"] == 3
    output(member.cubby(*add_template(member, bucket.name)))
    assert member.sh("cat /data0/f; sleep 100", "-t", "mine", "--timeout", "1s").returncode == 124
    refused(member.sh("true", "-t", "data", "--timeout", "1h", "--out", "never.tar"), "denied")
    refused(member.sh("true", "-t", "data", "--mount", "lent:/workspace", "--out", "never.tar"),
            "invalid_argument", "mounted over")
    assert not (member.folder / "never.tar").exists()
    assert output(member.cubby("ls", "--json")) == "[]\n"
    daemon.kill()
    refused(member.sh("true", "-t", "data"), "unavailable", "buckets", "sudo cubbyd")


def test_such_a_run_loses_no_result_and_leaves_nothing(member, bucket):
    with member.start_sh("touch f; echo up; sleep 100", "-t", "data", "--out", "out") as process:
        process.terminate()
        assert process.wait() == 143 and (member.folder / "out/f").exists()
    with member.start_sh("echo up; sleep 100", "-t", "data") as process:
        process.kill()
    assert_nothing_left()
    with bucket.server.hung(), member.start("run", "-t", "data", "true") as process:
        assert eventually(lambda: processes("cubby-bucket"))
        process.terminate()
        assert process.wait() == 143

    result = member.sh("head -c 2M /dev/zero >big; touch small", "-t", "data", "--out", "big.tar")
    kept, = json.loads(output(member.cubby("ls", "--json")))
    refused(result, "export_too_large", f"cubby export {kept['id']}")
    output(member.cubby("destroy", kept["id"], "--out", "rest", "--exclude", "big"))
    assert os.listdir(member.folder / "rest") == ["small"]


def test_a_hung_bucket_holds_up_no_ending(member, bucket):
    boxes = [create(member, "-t", "data") for _ in range(3)]
    for box in boxes:
        box.sh("echo kept >f")
    with bucket.server.hung():
        timed, stopped, destroyed = boxes
        waiting = [box.start("cat /data/f") for box in (stopped, destroyed)]
        assert timed.run("cat /data/f", timeout_ms=300).reason == "timeout"
        assert timed.state() == "running" and timed.sh("cat f") == "kept\n"
        stopped.call(stop={})
        assert stopped.wait(waiting[0]).status == 137
        output(member.cubby("destroy", destroyed.id, "--out", "out"))
        assert (member.folder / "out/f").read_text() == "kept\n"
        timed.call(destroy={})
