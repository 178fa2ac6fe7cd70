"""An agent's whole round, from the command line and from the documented client."""

import concurrent.futures
import importlib
import io
import shutil
import subprocess
import tarfile

import pytest

from harness import PATIENCE, TOP, eventually, output, refused

MORE_TESTS = b'expect "b b" "2 b"\necho "$passed tests passed"\n'
# It holds on until the test has killed the daemon, so that the status can only come from the next.
TESTS = "echo begun; until [ -e /gate/open ]; do sleep 0.01; done; make -s test; exit 3"
PASSED = "3 tests passed\n4 tests passed\n"


@pytest.fixture
def gate(scratch, limits):
    """A file that the sandbox sees appear with no help from the daemon."""
    (scratch / "gate").mkdir()
    limits(template="mounts: [{folder: gate, target: /gate}]",
           top=f"host_folders: {{gate: {scratch}/gate}}")
    return scratch / "gate/open"


@pytest.fixture
def repository(member):
    shutil.copytree(TOP / "docs/demo/project", member.folder / "repo")
    member.own(member.folder)
    output(member.host("sh", "-ec", """cd repo; git init -q; git add .; tar cf ../repo.tar .
        git -c user.name=a -c user.email=a@example.com commit -qm first"""))
    return member.folder / "repo"


@pytest.fixture
def client(member, monkeypatch):
    """The documented client's module, set up as docs/socket.md says."""
    folder = shutil.copytree(TOP / "docs/client", member.folder / "client")
    subprocess.run(f"protoc --python_out={folder} proto/*.proto", shell=True, cwd=TOP, check=True)
    monkeypatch.syspath_prepend(folder)
    return importlib.import_module("cubby")


def test_from_the_command_line(member, gate, daemon, repository):
    box = output(member.cubby("create", "--agent", "coder", "--in", repository)).strip()
    output(member.cubby("put", box, "check", "--append", input=MORE_TESTS, binary=True))
    with member.start("exec", box, "--", "sh", "-c", TESTS) as tests:
        assert tests.stdout.readline() == "begun\n"
        daemon.kill()
        refused(member.cubby("get", box, "check"), "unavailable", "sudo cubbyd", status=1)
        gate.touch()
        assert tests.stdout.readline() + tests.stdout.readline() == PASSED
        daemon.start()
        assert (*tests.communicate(timeout=PATIENCE), tests.returncode) == ("", "", 3)
    assert output(member.cubby("create", "--agent", "coder")).strip() == box
    assert output(member.cubby("get", box, "test.log")) == PASSED
    output(member.cubby("extend", box, "30m"))
    output(member.cubby("destroy", box, "--out", repository))
    assert output(member.host("git", "-C", repository, "status", "--porcelain")) == (
        " M check\n?? test.log\n?? wordcount\n")
    assert output(member.cubby("ls", "--json")) == "[]\n"


def test_from_the_client(member, gate, daemon, repository, client):
    cubby = client.Cubby(agent="coder", patience=PATIENCE)
    with open(member.folder / "repo.tar", "rb") as archive:
        box = cubby.create(archive=archive)
    check = cubby.get(box, "check") + MORE_TESTS
    assert cubby.put(box, "check", io.BytesIO(check)).size == len(check)
    command = cubby.start(box, ["sh", "-c", TESTS])
    with concurrent.futures.ThreadPoolExecutor() as pool:
        following = pool.submit(cubby.follow, box, command)
        assert eventually(lambda: cubby.call(sandbox=box, logs={"command": command}).output.data)
        daemon.kill()
        gate.touch()
        daemon.start()
        end, stdout, stderr = following.result(PATIENCE)
    assert (end.exit_code, stdout.decode(), stderr) == (3, "begun\n" + PASSED, b"")
    assert cubby.get(box, "test.log").decode() == PASSED
    before = cubby.call(sandbox=box, inspect={}).sandbox.expires_ns
    assert cubby.extend(box, seconds=60).expires_ns == before + 60 * 10**9
    with open(member.folder / "result.tar.gz", "wb") as out:
        cubby.destroy(box, out)
    with tarfile.open(member.folder / "result.tar.gz") as result:
        assert result.extractfile("check").read() == check
    with pytest.raises(client.CubbyError, match="not_found"):
        cubby.get(box, "check")


def test_the_clients_example(member, daemon, repository, client):
    shown = output(member.host("python3", "client/example.py", "repo.tar", "result.tar.gz"))
    assert shown.startswith("4 tests passed\n") and "2 be" in shown
    assert output(member.host("tar", "xOf", "result.tar.gz", "test.log")) == "4 tests passed\n"


def test_the_demo_starts_a_daemon_and_leaves_none(root, daemon):
    daemon.kill()
    shown = output(root.host(TOP / "docs/demo/run", shutil.which("cubby")))
    assert "$ cubbyd &" in shown and "2 be" in shown and "\ncounts.txt\n" in shown
    refused(root.cubby("ls"), "unavailable", status=1)
