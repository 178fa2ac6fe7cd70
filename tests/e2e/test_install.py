"""`make install`, `make uninstall` and `make demo`, on the tests' private host."""

import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from daemon import Daemon
from harness import CUBBY, LAUNCHER, LIBEXEC, PATIENCE, TOP, output

BUILD = os.environ.get("BUILD", "build")


def make(*args):
    environment = {key: value for key, value in os.environ.items() if "MAKE" not in key}
    return output(subprocess.run(["make", "-s", "-C", TOP, f"BUILD={BUILD}", *args],
                                 capture_output=True, text=True, env=environment))


@pytest.fixture
def reinstall():
    yield
    make("install")


def test_the_demo_builds_and_tests_a_project():
    shown = output(subprocess.run([TOP / "docs/demo/run", CUBBY], capture_output=True, text=True))
    assert "3 tests passed" in shown and "2 the" in shown


def test_destdir_only_stages_files(scratch):
    before = LAUNCHER.stat()
    make("install", f"DESTDIR={scratch}")
    staged = {path.name for path in scratch.rglob("*") if path.is_file()}
    assert {"cubby", "cubby-launcher", "cubby-sandboxes.service", "59-cubby.rules"} <= staged
    assert LAUNCHER.stat().st_ctime_ns == before.st_ctime_ns
    make("uninstall", f"DESTDIR={scratch}")
    assert [path for path in scratch.rglob("*") if path.is_file()] == []


def test_installing_again_keeps_the_admins_policy(member, limits):
    limits(template="env: {MARK: kept}")
    make("install")
    assert output(member.sh("echo $MARK")) == "kept\n"


def test_uninstalling_leaves_policy_and_state(reinstall):
    make("uninstall")
    assert not LIBEXEC.exists() and not Path(CUBBY).exists()
    assert Path("/etc/cubby/policy.yaml").exists() and Path("/var/lib/cubby/launcher").exists()


def git(*args):
    output(subprocess.run(["git", "-c", "user.name=test", "-c", "user.email=test@example.com",
                           "-c", "safe.directory=*", *args], capture_output=True, text=True))


def clone_this_tree(scratch):
    """As it is now, committed or not. The clone borrows npm's packages, for lack of a network."""
    origin, clone = scratch / "origin.git", scratch / "clone"
    git("init", "--bare", origin)
    for command in (["add", "--all"], ["commit", "--message", "All"]):
        git("-C", TOP, f"--git-dir={origin}", "--work-tree=.", *command)
    git("clone", f"file://{origin}", clone)
    shutil.copytree(TOP / "console/node_modules", clone / "console/node_modules", symlinks=True,
                    copy_function=shutil.copy)
    # To save a minute, it also borrows the objects. Those that know PREFIX are compiled again.
    for part in ("gen", "obj"):
        shutil.copytree(TOP / BUILD / part, clone / "build" / part, copy_function=shutil.copy)
    for depends in (clone / "build").rglob("*.d"):
        depends.write_text(depends.read_text().replace(f"{BUILD}/", "build/"))
    return clone


def test_a_clone_installed_in_another_prefix_needs_no_checkout(member, scratch, reinstall):
    clone, prefix = clone_this_tree(scratch), scratch / "opt"
    make("-C", clone, "install", f"PREFIX={prefix}", "BUILD=build", "CFLAGS=-O0", "-j2")
    shutil.copytree(clone / "docs/demo", scratch / "demo")
    for folder in (clone, LIBEXEC, LIBEXEC.parents[1] / "share/cubby"):
        shutil.rmtree(folder)
    hide_this_tree = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs none "$0"; exec "$@"', TOP]
    shown = output(subprocess.run([*hide_this_tree, scratch / "demo/run", prefix / "bin/cubby"],
                                  capture_output=True, text=True, cwd=scratch))
    assert "3 tests passed" in shown and "2 the" in shown
    member.write({"src/f": "moved\n"})
    assert output(member.host(prefix / "bin/cubby", "run", "--in", "src", "cat", "f")) == "moved\n"
    unit = Path("/etc/systemd/system/cubbyd.service")
    assert f"ExecStart={prefix}/bin/cubbyd " in unit.read_text()
    make("uninstall", f"PREFIX={prefix}")
    assert not unit.exists() and not (prefix / "bin/cubby").exists()


@pytest.mark.parametrize("name", ["/run/notify-test", "@notify-test"])
def test_the_daemon_tells_its_manager_once_it_serves(name, scratch, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(name.replace("@", "\0"))
        manager.settimeout(PATIENCE)
        if name.startswith("/"):
            os.chmod(name, 0o777)
        monkeypatch.setenv("NOTIFY_SOCKET", name)
        with contextlib.closing(Daemon(scratch / "log")) as daemon:
            daemon.start()
            assert manager.recv(100) == b"READY=1"
