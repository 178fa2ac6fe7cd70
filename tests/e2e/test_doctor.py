"""`cubby doctor`."""

import os
from pathlib import Path

import pytest

from harness import COMPILED_POLICY, LAUNCHER, LIBEXEC, output


def failures(result):
    assert result.returncode == 1, result.stdout
    return "\n".join(line for line in result.stdout.splitlines() if line.startswith("FAIL"))


@pytest.fixture
def chmod():
    originals = []

    def change(path, mode):
        originals.append((path, os.stat(path).st_mode))
        os.chmod(path, mode)
    yield change
    for path, mode in originals:
        os.chmod(path, mode)


def test_a_healthy_host_passes_with_a_real_sandbox(caller, mount):
    mount("-t", "tmpfs", "tmpfs", "/tmp")
    lines = output(caller.cubby("doctor")).splitlines()
    assert [line.split()[1] for line in lines if line.startswith("ok")] == [
        "kernel", "cgroups", "install", "policy", "sandbox"]
    assert os.listdir("/tmp") == []


def test_it_tells_an_outsider_how_to_join(outsider):
    assert "usermod -aG cubby" in failures(outsider.cubby("doctor"))


@pytest.mark.parametrize("path, mode, advice", [
    (LAUNCHER, 0o750, "4750"), (LAUNCHER, 0o4755, "4750"), (LIBEXEC / "cubby-init", 0o644, "mode"),
    (COMPILED_POLICY, 0o666, "chmod go-w"), (Path("/var/lib/cubby"), 0o777, "chmod go-w")])
def test_it_names_a_wrong_mode(member, chmod, path, mode, advice):
    chmod(path, mode)
    found = failures(member.cubby("doctor"))
    assert str(path) in found and advice in found


def test_it_notices_no_new_privs(member):
    result = member.host("setpriv", "--no-new-privs", "cubby", "doctor")
    assert "NoNewPrivileges" in failures(result)


def test_it_notices_a_missing_policy(member):
    COMPILED_POLICY.unlink()
    assert "cubby policy apply" in failures(member.cubby("doctor"))


def test_it_notices_missing_cgroups(member, mount):
    mount("-t", "tmpfs", "tmpfs", "/sys/fs/cgroup")
    assert "FAIL  cgroups" in failures(member.cubby("doctor"))


def test_it_fails_when_the_trial_job_does(member, limits):
    limits("pids: 1")
    assert "FAIL  sandbox" in failures(member.cubby("doctor"))
