"""A workspace that could not be written out is kept, for `cubby export`."""

import os
import re
import subprocess

import pytest

from harness import STATE, eventually, leftovers, loop_devices, output, processes, refused


def kept_id(result, code):
    refused(result, code, "The workspace is kept")
    return re.search(r"cubby export (\w+) DEST", result.stderr)[1]


@pytest.fixture
def kept(member, limits, storage):
    """The id of a workspace whose destination vanished while its job ran."""
    limits(f"storage: {storage}")
    member.write({"gone/.keep": ""})
    with member.start_sh("mkdir d; echo precious >d/f; chmod 0 d; echo up; read", "--out",
                         "gone/out.tar", stdin=subprocess.PIPE) as job:
        subprocess.run(["rm", "-r", member.folder / "gone"], check=True)
        errors = job.communicate("\n")[1]
    assert job.returncode == 125
    return re.search(r"cubby export (\w+) DEST", errors)[1]


def contents(caller, archive):
    return output(caller.host("tar", "xOf", archive, "d/f"))


def test_it_can_be_collected_until_it_is_destroyed(member, kept):
    output(member.sh("true"))  # Another launcher, and so a sweep.
    for name in ("first.tar.gz", "second.tar"):
        output(member.cubby("export", kept, name))
        assert contents(member, name) == "precious\n"
    output(member.cubby("destroy", kept))
    refused(member.cubby("export", kept, "third.tar"), "not_found", status=1)


def test_only_its_tenant_and_the_admin_can_see_it(member, neighbour, root, kept):
    theirs = neighbour.cubby("export", kept, "out.tar")
    refused(theirs, "not_found", status=1)
    assert theirs.stderr.replace(kept, "0" * 16) == neighbour.cubby("destroy", "0" * 16).stderr
    refused(neighbour.cubby("destroy", kept), "not_found", status=1)
    output(root.cubby("destroy", kept, "--out", "out.tar"))
    assert contents(root, "out.tar") == "precious\n"


def test_a_destroy_that_cannot_export_leaves_it(member, kept, mount):
    member.write({"full/.keep": ""})
    mount("-t", "tmpfs", "-o", "size=4k", "tmpfs", member.folder / "full")
    (member.folder / "full/filler").write_bytes(bytes(4096))
    assert member.cubby("destroy", kept, "--out", "full/out.tar").returncode == 1
    output(member.cubby("destroy", kept, "--out", "out.tar"))
    assert contents(member, "out.tar") == "precious\n"


def test_one_on_disk_holds_no_process_and_no_reserved_space(member, limits):
    limits("max_export: 1KiB")
    sandbox = kept_id(member.sh("head -c 1M /dev/urandom >f", "--out", "out"), "export_too_large")
    assert eventually(lambda: not processes("cubby-launcher") and not loop_devices())
    assert 1 << 20 <= (STATE / "volumes" / sandbox).stat().st_blocks * 512 < 16 << 20
    output(member.cubby("destroy", sandbox))


def test_one_that_is_too_large_comes_out_in_parts(member, limits, storage):
    limits(f"storage: {storage}, max_export: 1MiB")
    result = member.sh("mkdir a b; for f in a/f b/f; do head -c 700K /dev/urandom >$f; done",
                       "--out", "out.zip")
    sandbox = kept_id(result, "export_too_large")
    assert not (member.folder / "out.zip").exists()
    output(member.cubby("export", sandbox, "out", "--path", "/workspace/a"))
    output(member.cubby("export", sandbox, "out", "--exclude", "a"))
    assert [os.path.getsize(member.folder / f"out/{name}/f") for name in "ab"] == [700 << 10] * 2
    output(member.cubby("destroy", sandbox))


def test_it_goes_when_its_retention_ends(member, limits, storage):
    limits(f"storage: {storage}, max_export: 1KiB, retention: 1s")
    sandbox = kept_id(member.sh("seq 9999 >f", "--out", "out"), "export_too_large")
    assert eventually(lambda: "not_found" in member.cubby("export", sandbox, "out").stderr)
    assert eventually(lambda: not leftovers())


def test_it_counts_against_disk_but_not_sandboxes(policy, member):
    policy("""
version: 1
specs: {s: {disk: 16MiB, max_export: 1KiB}}
environments: {e: {}}
templates: {default: {spec: s, environment: e}}
tenants: {t: {users: [cubby-one], templates: [default], max_sandboxes: 1, max_disk: 32MiB}}
""")
    ids = [kept_id(member.sh("seq 9999 >f", "--out", "out"), "export_too_large") for _ in range(2)]
    refused(member.sh("true"), "limit_reached", "max_disk")
    for sandbox in ids:
        output(member.cubby("destroy", sandbox))
    output(member.sh("true"))


def test_a_running_sandbox_cannot_be_collected(member):
    with member.start_sh("echo up; read", stdin=subprocess.PIPE):
        refused(member.cubby("destroy", os.listdir(STATE / "records")[0]), "invalid_state",
                status=1)
