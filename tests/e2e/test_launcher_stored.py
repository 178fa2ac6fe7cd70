"""What the launcher holds to for snapshots, named workspaces and images, whatever it is asked."""

import os
import select
import subprocess
import time

import pytest

import images
from harness import MOMENT, STATE, eventually, output, refused
from test_launcher_lasting import Keeper, await_no_keeper, cubbyd, granted, host  # noqa: F401
from wire import frame, messages

pytestmark = pytest.mark.usefixtures("host")

STORED = STATE / "stored"
W = {"kind": "WORKSPACE", "id": "w"}
USE_W = {"workspaces": [{"name": "w"}]}

SHELL = {**images.small(), "usr/bin/bash": images.link("sh")}
IMAGES = """
version: 1
specs: {small: {disk: 8MiB}, short: {disk: 8MiB, lifetime: 1s, max_lifetime: 1s}}
environments:
  plain: {image: one}
  writable: {image: one, user: root, writable_root: true}
  elsewhere: {image: one, user: root, writable_root: true, workdir: /opt/app/work}
templates:
  default: {spec: small, environment: writable}
  plain: {spec: small, environment: plain}
  short: {spec: short, environment: plain}
  elsewhere: {spec: small, environment: elsewhere}
tenants: local
"""


@pytest.fixture
def image(host, policy, root):
    with images.own_disk("32M"):
        policy(IMAGES)
        images.add(root, "one", SHELL)
        yield


def snapshot(keeper):
    return keeper.do(snapshot=True).stored[0].id


def end(keeper):
    keeper.do(finish={})
    assert keeper.channel.recv(1) == b""


def stored_file(name):
    return STORED / "cubby-one" / f"{name.get('kind', 'snapshot').lower()}.{name['id']}"


def debugfs(*commands):
    return subprocess.run(["debugfs", "-w", "-f-", stored_file(W)], input="\n".join(commands),
                          capture_output=True, text=True, check=True).stdout


@pytest.fixture(params=["SNAPSHOT", "WORKSPACE"])
def thing(request, host):
    """The name of something that cubby-one has stored."""
    keeper = host.hold(**USE_W)
    name = W if request.param == "WORKSPACE" else {"id": snapshot(keeper)}
    end(keeper)
    return name


def test_a_neighbour_learns_nothing_of_it(host, neighbour, thing):
    output(neighbour.sh("true", "--workspace", "own"))
    for operation in ("list_stored", "open_stored", "remove_stored"):
        for name in (thing["id"], f"own/../../cubby-one/{stored_file(thing).name}", "x" * 5000):
            for kind in (0, 1, 7, -1):
                request = {operation: {"kind": kind, "id": name}}
                assert host.launch(neighbour, **request).refusal == "not_found"
        assert host.launch(neighbour, tenant="cubby-one", **{operation: thing}).refusal == "denied"
    assert host.create("cubby-two", snapshot=thing["id"]).refusal == "not_found"
    assert stored_file(thing).exists()


def test_the_store_is_closed_from_the_first(member, neighbour):
    output(member.sh("true", "--workspace", "w"))
    assert STORED.stat().st_mode & 0o777 == 0o700
    assert neighbour.host("ls", STORED).returncode != 0


def test_a_reader_only_reads_and_leaves_no_record(host, member, thing):
    for last in ({"finish": {}}, {"finish": {"keep": True}}, {"snapshot": True}, {"hold": {}}):
        reader = host.launch(member, open_stored=thing)
        assert reader.refuses(open_files={"writing": True}) == "invalid_state"
        assert reader.refuses(open_fetch=True) == "invalid_state"
        assert host.launch(member, reopen=reader.id).refusal == "not_found"
        reader.send(frame("Request", **last))
        while reader.channel.recv(4096):
            continue
        await_no_keeper()
        assert not list(STATE.glob("records/*"))


def test_what_is_being_read_still_counts(host, member, thing):
    """Removed from under a reader, it would fill the host's disk beyond the tenant's quota."""
    reader = host.launch(member, open_stored=thing)
    with Keeper(member) as remover:
        remover.send(frame("Request", remove_stored=thing))
        assert not select.select([remover.channel], [], [], 0.3)[0]
        output(member.sh("true"))
        assert stored_file(thing).exists()
        end(reader)
        granted(remover.reply())
    assert not stored_file(thing).exists()


def test_a_tenant_has_only_so_many_readers(host, member, neighbour):
    ours, theirs = ({"id": snapshot(host.hold(caller.name))} for caller in (member, neighbour))
    assert [host.launch(member, open_stored=ours).refusal for _ in range(17)] == [
        *[""] * 16, "limit_reached"]
    granted(host.launch(neighbour, open_stored=theirs).greeting)


def test_a_damaged_one_is_listed_and_removed_but_never_mounted(host, member, thing):
    await_no_keeper()
    os.truncate(stored_file(thing), stored_file(thing).stat().st_size - 4096)
    assert host.launch(member, open_stored=thing).refusal == "invalid_state"
    assert host.create(**(USE_W if thing is W else {"snapshot": thing["id"]})).refusal == (
        "invalid_state")
    listed, = host.launch(member, list_stored={**thing, "id": ""}).greeting.stored
    assert (listed.id, listed.version) == (thing["id"], 0)
    granted(host.launch(member, remove_stored=thing).greeting)


def test_a_callers_bytes_stay_well_clear_of_the_image(host, member):
    """The launcher passes on fields that it does not know, and the trailer adjoins the image."""
    rule = messages()["FileRule"](path="f")
    rule.MergeFromString(b"\xfa\x07\x80\x80\x30" + bytes(0x30 << 14))
    own = {"name": "own", "spec": "small", "environment": "host", "file_rules": [rule]}
    with Keeper(member) as launcher:
        launcher.channel.sendall(frame("Request", create={"own": own, **USE_W}))
        assert "too long to store" in launcher.reply().failure.message
    assert not stored_file(W).exists()


def test_only_cubbyd_forks_and_only_a_tenants_sandbox_has_snapshots(host, member):
    warm = host.warm()
    assert warm.refuses(snapshot=True) == "invalid_state"
    warm.do(tenant="cubby-one", hold={})
    made = snapshot(warm)
    assert host.create(caller=member, snapshot=made, lasting=False).greeting.needs_daemon
    assert host.create(caller=member, snapshot=made).refusal == "denied"
    assert host.create("", warm=True, snapshot=made).refusal == "invalid_argument"
    assert host.create(snapshot=made, **USE_W).refusal == "invalid_argument"


def test_runs_take_turns_with_a_named_workspace(member):
    count = "mkdir lock && echo >>count && rmdir lock"
    runs = [member.start("run", "--workspace", "w", "--", "sh", "-c", count) for _ in range(6)]
    results = [subprocess.CompletedProcess([], run.wait(), *run.communicate()) for run in runs]
    for result in results:
        if result.returncode:
            refused(result, "in_use")
    for _ in range(6):
        output(member.sh(count, "--workspace", "w"))
    done = sum(not result.returncode for result in results)
    assert done and output(member.sh("cat count", "--workspace", "w")) == "\n" * (done + 6)


def test_a_kept_sandbox_shows_its_named_workspace_until_another_takes_it(
        member, limits, storage):
    limits(f"disk: 16MiB, storage: {storage}, retention: {2 * MOMENT}s")
    with Keeper(member) as launcher:
        output(member.sh("echo first >f", "--workspace", "w"))
        kept = granted(launcher.create(**USE_W)).sandbox.id
        launcher.do(finish={"keep": True})
    with Keeper(member) as reader:
        reader.do(reopen=kept)
        for _ in range(2):
            reader.do(open_files={})
            os.close(reader.fds.pop())
        assert output(member.sh("cat f", "--workspace", "w")) == "first\n"
        assert reader.refuses(open_files={}) == "invalid_state"


def test_a_run_first_clears_up_after_an_import_that_was_killed(member):
    output(member.sh("true", "--workspace", "w"))
    await_no_keeper()
    debugfs("mkdir staging/left", "sif staging/left uid 1000", "sif staging/left gid 1000")
    assert "left" in debugfs("ls staging")
    output(member.sh("true", "--workspace", "w"))
    await_no_keeper()
    assert "left" not in debugfs("ls staging")


def test_a_snapshot_holds_no_byte_of_home_or_tmp_or_of_deleted_files(host):
    keeper = host.run()
    holder = "yes secret-open | head -c 99999 >open; exec 3<open; rm open; >ready; exec sleep 999"
    with keeper.open_lane() as link:
        link.sendall(frame("InitRequest", command=1, framed=True,
                           exec={"argv": ["/bin/sh", "-c", holder]}))
        keeper.sh("""
            until [ -e ready ]; do sleep 0.01; done
            for f in /home/sandbox/f /tmp/f gone; do yes secret-file | head -c 99999 >$f; done
            sync -f .; rm gone; echo public-file >f
            python3 -c 'import os; os.setxattr("/home/sandbox", "user.a", b"b")'
            """)
        made = snapshot(keeper)
    content = stored_file({"id": made}).read_bytes()
    assert (b"public-file" in content, b"secret-" in content) == (True, False)
    assert host.run(snapshot=made).sh("""ls; stat -c %a:%U /tmp /home/sandbox
        python3 -c 'import os; print(os.listxattr("/home/sandbox"))'""").split() == [
        "f", "ready", "1777:root", "755:sandbox", "[]"]


@pytest.mark.parametrize("fill", ["i=0; while true >$((i += 1)); do :; done",
                                  "cat /dev/zero >big; i=0; while echo >$((i += 1)); do :; done"],
                         ids=["inodes", "blocks"])
def test_a_full_disk_with_a_writable_root_starts_again_and_forks(host, image, fill):
    keeper = host.run()
    keeper.sh(f"echo kept >/f; ({fill}) 2>/dev/null; ! mkdir a b c 2>/dev/null")
    made = snapshot(keeper)
    keeper.do(stop=True)
    keeper.start()
    assert keeper.sh("cat /f") == host.run(snapshot=made).sh("cat /f") == "kept\n"


def test_a_full_host_refuses_and_costs_a_sandbox_in_memory_nothing(
        host, limits, member, mount):
    limits("disk: 16MiB, storage: memory")
    keeper = host.run()
    keeper.sh("echo kept >f")
    STORED.mkdir(mode=0o700)
    mount("-t", "tmpfs", "-o", "size=20M,mode=700", "tmpfs", STORED)
    assert keeper.refuses(snapshot=True) == "limit_reached"
    refused(member.sh("true", "--workspace", "w"), "limit_reached", "host's disk")
    assert keeper.sh("cat f") == "kept\n" and not list(STORED.glob("*/*"))


def test_a_link_in_a_forked_root_misleads_no_mount(host, image, root):
    root.write({"canary/file": ""})
    keeper = host.run()
    keeper.sh(f"ln -s {root.folder}/canary /opt; ln -s /etc /data")
    made = snapshot(keeper)
    for fields in ({"template": "elsewhere"}, {"workspaces": [{"name": "w", "target": "/data"}]}):
        assert host.hold(snapshot=made, **fields).refuses(start={}) == "invalid_state"
    assert os.listdir(root.folder / "canary") == ["file"]


def test_on_an_image_the_folders_above_a_mount_in_home_are_the_users(image, member):
    assert output(member.cubby(
        "run", "-t", "plain", "--workspace", "w:/home/sandbox/.cache/tool", "--",
        "sh", "-c", "touch ~/.cache/other && stat -c %U ~/.cache")) == "sandbox\n"


def test_a_sandbox_that_expired_with_no_keeper_outlives_its_image(host, image, root):
    made = host.rest(template="short", **USE_W)
    time.sleep(1)
    assert eventually(lambda: root.cubby("image", "rm", "one").returncode == 0)
    keeper = host.recall(made)
    assert keeper.refuses(start={}) == "invalid_state"
    keeper.do(open_files={})
