"""`make install`, `make uninstall` and `make demo`, on the tests' private host."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import CUBBY, LAUNCHER, LIBEXEC, TOP, output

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


def test_another_prefix_works_by_itself(member, scratch, reinstall):
    for part in ("gen", "obj"):
        shutil.copytree(TOP / BUILD / part, scratch / "build" / part)
    for depends in scratch.rglob("*.d"):
        depends.write_text(depends.read_text().replace(f"{BUILD}/", f"{scratch}/build/"))
    options = [f"PREFIX={scratch}/opt", f"BUILD={scratch}/build", "CFLAGS=-O0", "-j2"]
    make("install", *options)
    shutil.rmtree(LIBEXEC)
    member.write({"src/f": "moved\n"})
    assert output(member.host(scratch / "opt/bin/cubby", "run", "--in", "src", "cat", "f")
                  ) == "moved\n"
    make("uninstall", *options)
