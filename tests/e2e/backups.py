"""What the tests of backup and restore share."""

import contextlib
import io
import json
import re
import shutil
import signal
import subprocess
import tarfile

import pytest

import harness
from box import kill
from daemon import DAEMON_STATE, Client, Daemon
from harness import STATE, eventually, output

TOP = STATE.parent
POLICY = """
version: 1
specs:
  small: {disk: 32MiB}
  large: {disk: 1GiB}
  brief: {disk: 32MiB, max_lifetime: 1h, retention: 1h}
  memory: {storage: memory}
environments:
  host: {image: host}
  layered: {image: layered, user: root, writable_root: true}
templates:
  default: {spec: small, environment: host, concurrency: parallel}
tenants: local
"""


@pytest.fixture
def cubbyd(clean_host, scratch, policy):
    """In place of `daemon`. The state has a disk of its own, so a flush waits for no other rig."""
    subprocess.run(["truncate", "-s8G", scratch / "state.img"], check=True)
    subprocess.run(["mkfs.ext4", "-q", "-m0", "-Eassume_storage_prezeroed=1", "-Jsize=4",
                    scratch / "state.img"], check=True)
    subprocess.run(["mount", "-oloop,nobarrier", scratch / "state.img", TOP], check=True)
    try:
        (STATE / "records").mkdir(parents=True)
        policy(POLICY)
        with contextlib.closing(Daemon(scratch / "cubbyd.log")) as daemon:
            daemon.start()
            yield daemon
        harness.assert_nothing_left()
    finally:
        subprocess.run(["umount", "--lazy", TOP], check=True)


def listing(caller, *args):
    return json.loads(output(caller.cubby(*args, "--json")))


def whoami(secret):
    with Client() as client:
        return client.call(token=secret, whoami={}).token.tenant


def keep_a_workspace(caller):
    caller.write({"gone/.keep": ""})
    with caller.start_sh("echo precious >f; echo up; read", "--out", "gone/out.tar",
                         stdin=subprocess.PIPE) as job:
        subprocess.run(["rm", "-r", caller.folder / "gone"], check=True)
        return re.search(r"cubby export (\w+) DEST", job.communicate("\n")[1])[1]


def collect(caller, sandbox):
    output(caller.cubby("destroy", sandbox, "--out", "out.tar"))
    return output(caller.host("tar", "xOf", "out.tar", "f"))


def shut_down(daemon):
    """As an admin does before a restore."""
    if not daemon.process:
        return
    with Client() as client:
        for sandbox in client.sandboxes():
            if sandbox.spec.in_memory:
                client.call(sandbox=sandbox.id, destroy={})
            elif sandbox.state in (sandbox.RUNNING, sandbox.PAUSED):
                client.call(sandbox=sandbox.id, stop={})
    daemon.kill(signal.SIGTERM)
    assert eventually(lambda: not harness.processes("cubby-launcher"))


def install_afresh(daemon):
    shut_down(daemon)
    for folder in (STATE, DAEMON_STATE, "/etc/cubby"):
        shutil.rmtree(folder)
    # Not with `setup`, which under systemd would start the service.
    STATE.mkdir(mode=0o700)
    (STATE / "records").mkdir(mode=0o700)
    subprocess.run([harness.CUBBY, "policy", "apply", "-"], input=harness.SHIPPED_POLICY, text=True,
                   check=True, stdout=subprocess.DEVNULL)


def replace(root, daemon, *args):
    shut_down(daemon)
    output(root.cubby("restore", "--replace", *args))
    daemon.start()


def unpacked(path):
    return subprocess.check_output(["zstd", "-dc", path])


def packed(data):
    return subprocess.check_output(["zstd", "-1c"], input=data)


def names(path):
    with tarfile.open(fileobj=io.BytesIO(unpacked(path))) as archive:
        return archive.getnames()


def picture():
    """Which files are the state, and the policy."""
    paths = [*STATE.rglob("*"), *DAEMON_STATE.rglob("*"),
             *harness.COMPILED_POLICY.parent.glob("p*")]
    return {path: path.lstat().st_ino for path in paths
            if not path.name.endswith(("-wal", "-shm"))}


def kill_at(condition, number=signal.SIGKILL):
    """For stepper.run(): kills the command itself, once."""
    def at_step(step):
        if step.role == "cli" and not at_step.done and condition(step):
            at_step.done = True
            kill(step.pid, number=number)
    at_step.done = False
    return at_step
