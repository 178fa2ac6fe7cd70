"""The states of a long-lived sandbox, and the settings that it keeps through them."""

import json
import time

import pytest

from box import Box, code_of, create, is_alive, shell
from harness import MOMENT, STATE, assert_nothing_left, eventually, output, refused, status

COUNT = "i=0; while :; do i=$((i + 1)); echo $i >count.new; mv count.new count; sleep 0.01; done"

TWO_SPECS = """
version: 1
specs: {small: {disk: 16MiB}, %s}
environments: {host: {image: host}}
templates: {default: {spec: small, environment: host}}
tenants: local
"""


@pytest.fixture
def make(limits, daemon, member, storage):
    """Applies a policy with these keys in its spec and its template, and makes a sandbox."""
    def make_one(spec="", template=""):
        limits(f"storage: {storage}, disk: 16MiB, {spec}", template)
        return Box(member)
    return make_one


def reasons(box, operation):
    return [record.reason for record in box.records(operation=operation)]


def test_it_starts_on_its_first_command_and_again_after_a_stop(make, member):
    box = make()
    box.put("a", b"1")
    assert box.state() == "stopped" and not box.helpers("cubby-init")
    box.sh("echo 2 >~/b; echo 3 >/tmp/c; echo 4 >/dev/shm/d")
    command, init = box.start("sleep 100"), box.init()
    assert box.state() == "running"
    for _ in range(2):
        output(member.cubby("stop", box.id))
    assert box.state() == "stopped" and not is_alive(init) and box.wait(command).status == 137
    assert box.sh("cat a ~/b /tmp/c; ls /dev/shm") == "12\n3\n" and box.state() == "running"


def test_a_pause_keeps_processes_where_they_are(make, member):
    box = make()
    box.start(COUNT)
    assert eventually(lambda: code_of(box.get, "count") == "ok")
    output(member.cubby("pause", box.id))
    count = int(box.get("count"))
    refused(member.cubby("exec", box.id, "true"), "invalid_state", "resume")
    assert int(box.export()["count"]) == count  # An export must not thaw it.
    time.sleep(0.1)
    assert box.state() == "paused" and int(box.get("count")) == count
    output(member.cubby("resume", box.id))
    assert box.state() == "running" and eventually(lambda: int(box.get("count")) > count)


def test_whatever_is_paused_can_be_stopped_reset_or_destroyed(make):
    box = make()
    box.call(pause={})
    assert code_of(box.run, "true") == "invalid_state"
    box.call(resume={})
    assert box.state() == "stopped"
    for change in ("stop", "reset", "destroy"):
        box.start("sleep 100")
        init = box.init()
        box.call(pause={})
        box.call(**{change: {}})
        assert not is_alive(init) and (change == "destroy" or box.state() == "stopped")


def test_a_reset_returns_to_the_template(make, member):
    make(template="layout: [in, out/deep], read_only: [in]")
    member.write({"src/imported": "", "lent/mine": ""})
    box = create(member, "--in", "src", "-e", "A=1", "--mount", "lent:/data:rw")
    box.sh("rm -r out; touch x ~/x /tmp/x /data/x")
    command = box.start("echo private; touch said; sleep 100")
    assert eventually(lambda: code_of(box.get, "said") == "ok")
    output(member.cubby("reset", box.id))
    assert box.state() == "stopped" and box.export() == {} and box.logs(command).stdout == b""
    assert box.sh("find . ~ /tmp /data -mindepth 1 | sort; echo $A; ! touch in/x").split() == [
        "./in", "./out", "./out/deep", "/data/mine", "/data/x", "1"]


def test_a_destroy_ends_everything(make, member):
    box = make()
    with box.begin(exec=shell("sleep 100")) as client:
        client.receive()
        output(member.cubby("destroy", box.id))
        assert client.answers()[-1].command.exit.exit_code == 137
    assert_nothing_left()
    assert json.loads(output(member.cubby("ls", "--json"))) == []
    refused(member.cubby("destroy", box.id), "not_found", status=1)


def test_the_daemon_forgets_what_is_destroyed(limits, daemon, member):
    limits("storage: memory")

    def resident_after(count):
        for _ in range(count):
            Box(member, variables=[f"{name}=" + "x" * 120_000 for name in "AB"]).call(destroy={})
        return int(status(daemon.process.pid)["RssAnon"].split()[0])
    before = resident_after(10)
    assert resident_after(30) - before < 3000  # KiB; their variables alone took 7,000.


def test_extending_adds_up_to_max_lifetime(limits, daemon, member):
    limits(f"disk: 16MiB, lifetime: {2 * MOMENT}, max_lifetime: {3600 + 2 * MOMENT}")
    box, other = Box(member), Box(member)
    output(member.cubby("extend", box.id, "40m"))
    refused(member.cubby("extend", box.id, "21m"), "denied", "max_lifetime", "20m", status=1)
    assert [code_of(box.call, extend={"by_ms": ms}) for ms in (0, 2**64 - 1, 1_200_000, 1)] == [
        "invalid_argument", "denied", "ok", "denied"]
    daemon.restart()
    assert box.view().expires_ns - box.view().created_ns == (3600 + 2 * MOMENT) * 10**9
    assert eventually(lambda: other.state() == "expired") and box.sh("echo on") == "on\n"


def test_idling_stops_it_however_often_it_is_looked_at(make):
    box = make("idle_timeout: 200ms")
    box.sh("echo kept >f; sleep 100 >/dev/null 2>&1 &")

    def stopped():
        for call in ("commands", "usage", "audit", "network"):
            box.call(**{call: {}})
        return box.state() == "stopped"
    assert eventually(stopped) and not box.helpers("cubby-init")
    assert reasons(box, "stop") == ["idle"] and box.sh("cat f") == "kept\n"


def test_commands_calls_and_a_pause_keep_it_from_idling(limits, daemon, member):
    limits(f"disk: 16MiB, idle_timeout: {MOMENT}")
    foreground, background, watched, called, narrowed, paused, idle = (
        Box(member) for _ in range(7))
    background.start("sleep 100")
    paused.sh("true")
    paused.call(pause={})
    with foreground.begin(exec=shell("sleep 100")), watched.begin(watch={}):
        for box in (watched, called, narrowed, idle):
            box.sh("true")

        def outlasted():
            called.call(stat=".")
            narrowed.call(network={"reset": True})
            return idle.state() == "stopped"
        assert eventually(outlasted)
        busy = [foreground, background, watched, called, narrowed]
        assert [box.state() for box in busy + [paused]] == ["running"] * 5 + ["paused"]
    background.call(kill={"command": 1})
    assert eventually(lambda: all(box.state() == "stopped" for box in busy))


def test_expiry_ends_commands_and_leaves_the_files_until_retention_ends(make, daemon, member):
    box = make(f"lifetime: {2 * MOMENT}, retention: {2 * MOMENT}")
    box.put("result", b"42")
    background = box.start("sleep 100")
    result = member.cubby("exec", box.id, "sleep", "100")
    assert result.returncode == 124 and "expired" in result.stderr
    assert box.wait(background).reason == "timeout"
    assert eventually(lambda: box.state() == "expired")
    daemon.restart()
    assert box.view().kept_until_ns == box.view().expires_ns + 2 * MOMENT * 10**9
    assert box.get("result") == b"42" and box.export() == {"result": b"42"}
    for call in ({"exec": shell("true")}, {"extend": {"by_ms": 1}}, {"put": {"path": "x"}},
                 {"remove": {"path": "result"}}, {"mkdir": "d"}, {"reset": {}}, {"resume": {}},
                 {"pause": {}}, {"attach": {}, "agent": "a"}, {"network": {"reset": True}}):
        assert code_of(box.call, **call) == "invalid_state", call
    assert eventually(lambda: reasons(box, "destroy") == ["retention"])
    assert code_of(box.view) == "not_found" and reasons(box, "expire") == ["lifetime"]
    assert_nothing_left()


def test_a_paused_sandbox_expires_and_can_be_collected(make, member):
    box = make(f"lifetime: {2 * MOMENT}")
    box.sh("echo 42 >result")
    init = box.init()
    box.call(pause={})
    assert eventually(lambda: box.state() == "expired") and not is_alive(init)
    output(member.cubby("destroy", box.id, "--out", "out"))
    assert (member.folder / "out/result").read_text() == "42\n"


def test_with_no_retention_it_goes_as_it_expires(make):
    box = make("lifetime: 200ms, retention: 0")
    assert eventually(lambda: box.records(operation="destroy"))
    assert [record.operation for record in box.records()] == ["create", "expire", "destroy"]


def test_it_keeps_its_settings_whatever_is_applied_later(make, limits, daemon, member):
    box = make("max_transfer: 10, pids: 20", "env: {A: old}, read_only: [in]")
    box.sh("true")
    limits("disk: 32MiB, pids: 40", "env: {A: new}", "user: root")
    limits("disk: 32MiB, pids: 50", "env: {A: new}", "user: root")
    probe = "echo $A $USER; touch in/x || echo read-only"
    for change in (lambda: None, lambda: box.call(stop={}), daemon.restart,
                   lambda: box.call(reset={})):
        change()
        assert box.sh(probe) == "old sandbox\nread-only\n"
        assert box.run("for i in $(seq 25); do sleep 100 & done").status != 0
        assert code_of(box.put, "f", b"x" * 11) == "transfer_too_large"
    assert Box(member).sh(probe).startswith("new root")


def test_a_spec_in_use_cannot_be_removed(policy, daemon, root, member):
    policy(TWO_SPECS % "other: {disk: 16MiB}, brief: {disk: 16MiB, lifetime: 1ms}")
    box, brief = (Box(member, spec=spec, environment="host") for spec in ("other", "brief"))
    root.write({"less.yaml": TWO_SPECS % ""})
    assert eventually(lambda: brief.state() == "expired")
    refused(root.cubby("policy", "apply", "less.yaml"), "in_use", "other", status=1)
    box.call(destroy={})
    output(root.cubby("policy", "apply", "less.yaml"))
    assert brief.export() == {}


def test_a_lent_folder_is_worked_on_in_place_across_stops_and_daemons(make, daemon, member):
    make()
    member.write({"repo/a": "1\n"})
    box = create(member, "--mount", "repo:/workspace:rw")
    assert box.view().mounts == ["/workspace"]
    box.sh("echo 2 >>a")
    box.call(stop={})
    daemon.restart()
    box.sh("echo 3 >>a; touch b")
    assert (member.folder / "repo/a").read_text() == "1\n2\n3\n"
    assert (member.folder / "repo/b").stat().st_uid == member.uid
    box.call(stop={})
    (member.folder / "repo").rename(member.folder / "moved")
    member.write({"repo/other": ""})
    result = member.cubby("exec", box.id, "ls")
    assert result.returncode == 125 and "/workspace" in result.stderr
    (member.folder / "repo").rename(member.folder / "impostor")
    (member.folder / "moved").rename(member.folder / "repo")
    assert box.sh("ls") == "a\nb\n"
    box.call(destroy={})
    assert (member.folder / "repo/b").exists()


def test_only_its_owner_can_lend_a_folder(daemon, member, neighbour):
    neighbour.write({"repo/a": ""})
    folder = neighbour.folder / "repo"
    refused(member.cubby("create", "--mount", f"{folder}:/data"), "denied", status=1)
    loan = {"target": "/data", "path": str(folder), "inode": folder.stat().st_ino,
            "uid": neighbour.uid, "gid": neighbour.gid}
    assert code_of(Box, member, loans=[loan]) == "denied"
    assert not list(STATE.glob("lasting/*"))
