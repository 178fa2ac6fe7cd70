"""Buckets, from the command line to a real S3 server."""

import concurrent.futures
import hashlib
import json
import os
import random
import signal
import ssl
import time
from pathlib import Path

import pytest

from box import code_of, create, is_alive, kill
from harness import children, eventually, output, read, refused, status
from minio import FETCH_CIDRS, KEY, SECRET, Relay, free_port, minio, s3  # noqa: F401

# flake8: noqa: F811

MIB = 1 << 20
EIO = "Input/output error"


@pytest.fixture(autouse=True)
def store(limits, daemon, s3, member):
    limits("disk: 256MiB", top=FETCH_CIDRS)
    s3.add_credential(member)


@pytest.fixture
def add(member, s3):
    """Adds a template with a bucket at each target, which is writable unless it says otherwise."""
    def add_template(**targets):
        mounts = [{"credential": "store", "bucket": s3.name, "target": f"/{target}",
                   "writable": True, **keys} for target, keys in targets.items()]
        member.write({"own.yaml": json.dumps({"spec": "small", "environment": "host",
                                              "mounts": mounts}, ensure_ascii=False)})
        return member.cubby("template", "add", "own", "own.yaml")
    return add_template


@pytest.fixture
def mounted(add, member):
    def make(**targets):
        output(add(**targets or {"data": {}}))
        return create(member, "-t", "own")
    return make


@pytest.fixture
def relay(minio, s3, member):
    with Relay(minio) as server:
        s3.add_credential(member, endpoint=server.endpoint)
        yield server


def error_of(box, script):
    result = box.run(script)
    assert result.status != 0, result
    return result.stderr.decode()


def write(path, data="b'new'", mode="wb"):
    """A script that fails if close() does, which a shell's redirection would not notice."""
    return f"""python3 -c "with open('{path}', '{mode}') as f: f.write({data})" """


def workers(box):
    gateway, = box.helpers("cubby-bucket")
    s3fs, = (pid for pid in children(gateway) if read(f"/proc/{pid}/comm") == "s3fs\n")
    return gateway, s3fs


def test_files_and_folders(mounted, s3):
    box = mounted()
    box.sh("cd /data; echo one >f; echo two >>f; mkdir -p d/e empty; echo long >d/g; echo x >d/g")
    assert (s3.get("f"), s3.get("d/g")) == (b"one\ntwo\n", b"x\n")
    box.sh("cd /data; mv f d/e/h; mv d moved; rmdir empty; rm moved/g; ln -s moved/e/h link")
    assert s3.keys() == ["link", "moved/", "moved/e/", "moved/e/h"]
    assert box.sh("cd /data; chmod 700 link; cat link; stat -Lc '%U %G %a' link") == \
        "one\ntwo\nsandbox sandbox 700\n"
    box.sh("cd /data; : >nothing; rm -r moved link")
    assert s3.keys() == ["nothing"]


def test_shortening_a_file_that_has_been_written_to(mounted, s3):
    mounted().sh("""python3 -c "
with open('/data/f', 'wb', 0) as f: f.write(b'longer'); f.truncate(4)" """)
    assert s3.get("f") == b"long"


def test_odd_names_and_folders_without_markers(mounted, s3):
    prefix = "-a b+c%41,é:?#=/"
    names = ["a b", "a+b", "100%", "%2F", "é日本", "q?x=1&y#z", "<&>'\"", "back\\slash", "..."]
    for name in names:
        s3.put(f"{prefix}in/{name}/{name}", name.encode())
    box = mounted(data={"prefix": prefix})
    assert abs(int(box.sh("stat -c %Y /data/in/.../...")) - time.time()) < 3600
    assert box.sh("ls -A /data/in").splitlines() == sorted(names)
    box.sh("cd /data; cp -r in copy; mv copy out")
    for name in names:
        assert s3.get(f"{prefix}out/{name}/{name}") == name.encode()


def test_a_prefix_confines_and_read_only_is_the_default(member, mounted, s3):
    for key in ("top", "in/f", "input/g", "in.txt"):
        s3.put(key, b"kept")
    member.write({"own.yaml": f"""{{spec: small, environment: host, mounts: [
        {{credential: store, bucket: {s3.name}, prefix: in/, target: /in}},
        {{credential: store, bucket: {s3.name}, prefix: not/yet/, target: /out, writable: true}}]}}
        """})
    output(member.cubby("template", "add", "own", "own.yaml"))
    box = create(member, "-t", "own")
    assert box.sh("find /in /out; cp /in/f /out/") == "/in\n/in/f\n/out\n"
    for script in ("echo >/in/f", "rm /in/f", "mkdir /in/d"):
        assert "Read-only file system" in error_of(box, script)
    assert s3.keys() == ["in.txt", "in/f", "input/g", "not/yet/f", "top"]


def test_a_large_file(mounted, s3):
    data = random.Random(1).randbytes(MIB) * 70 + b"end"
    s3.put("in", data)
    box = mounted()
    box.sh("cd /data; cp in copy; echo more >>copy; mv copy out")
    assert hashlib.sha256(s3.get("out")).digest() == hashlib.sha256(data + b"more\n").digest()


def test_changes_from_elsewhere_show(member, mounted, s3):
    s3.put("changed", b"old")
    s3.put("removed", b"old")
    box = mounted()
    look = "cd /data; grep -r '' . | sort; test -e removed || echo gone"
    assert box.sh(f"{look}; ! test -e new") == "./changed:old\n./removed:old\n"
    box.sh("stat /data/changed")
    s3.put("changed", b"longer")
    assert box.sh("cat /data/changed") == "longer"
    s3.delete("removed")
    output(member.sh("echo hello >/data/new", "-t", "own"))
    assert eventually(lambda: box.sh(look) == "./changed:longer\n./new:hello\ngone\n")


def test_a_full_disk(limits, mounted, s3):
    limits("disk: 32MiB", top=FETCH_CIDRS)
    data = random.Random(2).randbytes(MIB) * 40
    s3.put("large", data)
    box = mounted()
    assert "No space left" in error_of(box, write("/data/f", "bytes(40 << 20)"))
    assert box.sh("sha256sum </data/large").split()[0] == hashlib.sha256(data).hexdigest()

    assert "No space left" in error_of(box, "cat /dev/zero >/workspace/filler")
    box.call(stop={})
    assert "No space left" in error_of(box, write("/data/g", "bytes(4 << 20)"))
    box.sh("rm /workspace/filler; sync; " + write("/data/g"))
    assert s3.get("g") == b"new"


def test_keys_stay_out_of_the_sandbox_and_of_s3fs(mounted):
    box = mounted()
    seen = box.sh("ls /data; env; cat /proc/mounts /proc/self/mountinfo /proc/*/cmdline /etc/* "
                  "2>/dev/null | tr -cd '[:print:]'")
    gateway, s3fs = workers(box)
    seen += "".join(read(f"/proc/{pid}/{file}") for pid in (gateway, s3fs)
                    for file in ("cmdline", "environ"))
    assert "fuse" in seen and "/mnt" in seen and KEY not in seen and SECRET not in seen

    def holds_secret(pid):
        with open(f"/proc/{pid}/mem", "rb", 0) as memory:
            spans = [[int(edge, 16) for edge in line.split()[0].split("-")]
                     for line in read(f"/proc/{pid}/maps").splitlines() if " rw-p " in line]
            return any(SECRET.encode() in os.pread(memory.fileno(), end - start, start)
                       for start, end in spans)
    assert holds_secret(gateway) and not holds_secret(s3fs)


def test_both_workers_are_confined(mounted):
    box = mounted()
    box.sh("ls /data")
    gateway, s3fs = workers(box)
    for pid in (gateway, s3fs):
        facts = status(pid)
        assert {int(facts[f"Cap{kind}"], 16) for kind in ("Prm", "Eff", "Bnd", "Amb")} == {0}
        assert (facts["Seccomp"], facts["NoNewPrivs"]) == ("2", "1")
    for kind in ("mnt", "pid", "ipc", "net"):
        others = {os.readlink(f"/proc/{pid}/ns/{kind}") for pid in ("self", box.init())}
        assert os.readlink(f"/proc/{s3fs}/ns/{kind}") not in others
    assert [line.split()[0] for line in read(f"/proc/{s3fs}/net/dev").splitlines()[2:]] == ["lo:"]
    assert [line.split()[1] for line in read(f"/proc/{s3fs}/mounts").splitlines()
            if line.split()[3].startswith("rw")] == ["/spool"]
    assert set(os.listdir(f"/proc/{s3fs}/root/etc")) <= {"ld.so.cache", "mime.types"}


def test_rotation_reaches_a_running_sandbox(member, minio, mounted, s3):
    s3.put("f", b"old")
    box = mounted()
    box.sh("ls /data")
    before = workers(box)
    minio.stop()
    minio.start("another-key", "another-secret")
    assert EIO in error_of(box, write("/data/f", mode="ab"))
    s3.add_credential(member)
    box.sh(write("/data/f", mode="ab"))
    assert s3.get("f") == b"oldnew" and workers(box) == before


def test_pause_export_and_snapshot(member, mounted, s3):
    s3.put("f", b"in the bucket")
    box = mounted()
    box.sh("cp /data/f /workspace/copy")
    box.start("while cat /data/f >/dev/null; do echo x >/data/g; done")
    for verb in ("pause", "resume"):
        output(member.cubby(verb, box.id))
    assert box.export() == {"copy": b"in the bucket"}
    snapshot = output(member.cubby("snapshot", "create", box.id)).strip()
    assert create(member, "--from", snapshot).sh("cat copy /data/f") == "in the bucket" * 2
    output(member.cubby("snapshot", "rm", snapshot))


# Faults


def test_an_endpoint_that_is_down_at_the_start_and_comes_back(minio, mounted, s3):
    s3.put("f", b"old")
    s3.put("d/g", b"")
    box = mounted()
    minio.stop()
    for script in ("ls /data", "ls /data/d", write("/data/f", mode="ab")):
        assert EIO in error_of(box, script)
    minio.start()
    assert eventually(lambda: box.run("cat /data/f").stdout == b"old")
    assert box.sh("echo /data/*") == "/data/d /data/f\n"


def test_a_hung_endpoint_fails_a_close_and_holds_up_nothing_else(add, member, minio, mounted, s3):
    box = mounted()
    stopped, destroyed = (create(member, "-t", "own") for _ in range(2))
    closing = box.start("""python3 -c "
import os, time
with open('/data/f', 'w') as f:
    f.write('lost'); f.flush(); open('ready', 'w')
    while not os.path.exists('go'): time.sleep(0.01)" """)
    assert eventually(lambda: code_of(box.get, "ready") == "ok")
    with minio.hung(), concurrent.futures.ThreadPoolExecutor() as pool:
        check = pool.submit(add, data={})
        box.put("go")
        for other in (stopped, destroyed):
            other.start("cat /data/missing")
            assert eventually(lambda: other.named("cat"))
        output(member.cubby("stop", stopped.id))
        output(member.cubby("destroy", destroyed.id))
        assert create(member).sh("echo well") == "well\n"
        assert not box.commands()[closing].HasField("exit")
        refused(check.result(), "unavailable", "no answer", status=1)
        assert box.wait(closing).status == 1 and EIO in box.logs(closing).stderr.decode()
    assert eventually(lambda: box.run(write("/data/g")).status == 0)
    assert s3.get("g") == b"new"


@pytest.mark.parametrize("worker", [0, 1])
def test_a_killed_worker_fails_calls_until_the_next_start(member, mounted, worker):
    box = mounted()
    box.sh("ls /data")
    pids = workers(box)
    kill(pids[worker])
    assert eventually(lambda: not any(map(is_alive, pids)))
    assert "not connected" in error_of(box, write("/data/f"))
    output(member.cubby("stop", box.id))
    box.sh(write("/data/f"))


def test_a_stopped_s3fs_does_not_hold_up_destroy(member, mounted):
    box = mounted()
    box.sh("ls /data")
    pids = workers(box)
    kill(pids[1], number=signal.SIGSTOP)
    box.start("cat /data/f")
    assert eventually(lambda: box.named("cat"))
    output(member.cubby("destroy", box.id))
    assert eventually(lambda: not any(map(is_alive, pids)))


def test_a_failed_look_up_does_not_turn_an_append_into_a_replacement(mounted, relay, s3):
    s3.put("f", b"old")
    box = mounted()
    relay.fault = lambda request: request.path.endswith("/f") and request.command == "HEAD" and \
        (400, b"")
    assert EIO in error_of(box, write("/data/f", mode="ab"))
    assert s3.get("f") == b"old"


def test_passing_faults_are_ridden_out(mounted, relay, s3):
    s3.put("f", b"old")
    box = mounted()
    left = {"HEAD", "GET", "PUT"}

    def once(request):
        if request.command in left:
            left.remove(request.command)
            return 503, b"<Error><Code>SlowDown</Code></Error>"
    relay.fault = once
    box.sh(write("/data/f", mode="ab"))
    assert s3.get("f") == b"oldnew" and not left


@pytest.mark.parametrize("fault", [(404, b""), (206, b"short"), (400, b"")])
def test_a_missing_part_is_never_read_as_zeroes(mounted, relay, s3, fault):
    s3.put("f", b"x" * 21 * MIB)
    box = mounted()

    def in_the_middle(request):
        first, last = map(int, request.headers.get("Range", "bytes=0-0")[6:].split("-"))
        return first <= 15 * MIB <= last and fault
    relay.fault = in_the_middle
    assert EIO in error_of(box, "cat /data/f >/dev/null")


@pytest.mark.parametrize("method, fault", [("PUT", (400, b"")),
                                           ("POST", (200, b"\n<Error><Code>X</Code></Error>"))])
def test_an_upload_in_parts_that_fails_fails_the_close(mounted, relay, s3, method, fault):
    box = mounted()
    relay.fault = lambda request: request.command == method and "uploadId" in request.path and fault
    assert EIO in error_of(box, write("/data/f", "bytes(26 << 20)"))
    assert not s3.get("f")


def test_a_key_that_is_limited_to_the_prefix(mounted, relay, s3):
    """As AWS may treat one: a missing object is forbidden, as is all outside the prefix."""
    s3.put("p/a b", b"old")
    s3.put("p/new.txt", b"other")

    def limit(request):
        inside = request.path.startswith(f"/{s3.name}/p/") or "prefix=p%2F" in request.path
        if not inside or request.command == "HEAD":
            return 403, b"<Error><Code>AccessDenied</Code></Error>"
    relay.fault = limit
    box = mounted(data={"prefix": "p/"})
    assert box.sh("cd /data; echo er >>'a b'; ! test -e new && echo x >new; ls") == \
        "a b\nnew\nnew.txt\n"
    assert (s3.get("p/a b"), s3.get("p/new")) == (b"older\n", b"x\n")


def test_a_redirect_is_not_followed(minio, mounted, relay, s3):
    s3.put("f", b"old")
    box = mounted()
    with Relay(minio) as elsewhere:
        relay.fault = lambda request: (307, b"", {"Location": elsewhere.endpoint + request.path})
        assert EIO in error_of(box, "cat /data/f")
        assert not elsewhere.requests


def test_a_mount_obeys_the_address_rule_after_a_rotation(member, minio, mounted, s3):
    box = mounted()
    box.sh("ls /data")
    with Relay(minio, address="127.0.0.2") as unlisted:
        s3.add_credential(member, endpoint=unlisted.endpoint)
        assert EIO in error_of(box, "ls /data")
        assert not unlisted.requests


def test_https(add, member, minio, mounted, root, s3):
    output(root.host(*"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes
        -days 2 -subj /CN=localhost -keyout key.pem -out server.pem""".split()))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(root.folder / "server.pem", root.folder / "key.pem")
    bundle = Path("/etc/ssl/certs/ca-certificates.crt")
    trusted = bundle.read_bytes()
    with Relay(minio, tls) as server:
        s3.add_credential(member, endpoint=server.endpoint)
        refused(add(data={}), "denied", "certificate", status=1)
        try:
            bundle.write_bytes((root.folder / "server.pem").read_bytes())
            assert mounted().sh("echo hello >/data/f; cat /data/f") == "hello\n"
        finally:
            bundle.write_bytes(trusted)


# Checks


def test_a_check_says_what_is_wrong(add, member, minio, s3):
    for change, code, words in [
            ({"key": "unknown-key"}, "denied", "does not know the key"),
            ({"secret": "wrong-secret"}, "denied", "the secret is wrong"),
            ({"region": "us-east-2"}, "invalid_argument", "--region eu-test-1"),
            ({"endpoint": f"http://127.0.0.1:{free_port()}"}, "unavailable", "cannot connect"),
            ({"endpoint": f"https://127.0.0.1:{minio.port}"}, "unavailable", "TLS"),
            ({"endpoint": f"http://127.0.0.2:{minio.port}"}, "denied", "fetch_cidrs")]:
        s3.add_credential(member, **change)
        result = add(data={})
        refused(result, code, f"bucket '{s3.name}'", "credential 'store'", words, status=1)
        for hidden in (KEY, SECRET, "127.0.0", str(minio.port), "unknown-key", "wrong-secret"):
            assert hidden not in result.stderr
    s3.add_credential(member)
    refused(add(data={"bucket": "absent"}), "not_found", "'absent'", "does not exist", status=1)


def test_a_check_only_lists_and_is_made_again_at_creation(add, member, relay):
    output(add(data={}))
    assert [request.command for request in relay.requests] == ["GET"]
    relay.fault = lambda request: (200, b"<html>Welcome</html>")
    refused(member.cubby("create", "-t", "own"), "invalid_argument", "not as S3", status=1)


def test_a_check_says_that_s3fs_is_missing(add, mount, scratch):
    (scratch / "nothing").touch()
    mount("--bind", scratch / "nothing", "/usr/bin/s3fs")
    refused(add(data={}), "unavailable", "s3fs", "not installed", status=1)
