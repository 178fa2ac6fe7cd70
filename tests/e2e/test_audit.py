"""The audit trail."""

import hashlib
import subprocess

from harness import STATE, audit, eventually, output, refused


def test_a_run_is_recorded_step_by_step_without_its_secrets(member):
    member.write({"src/f": "file-secret", "lent/f": ""})
    member.cubby("run", "--in", "src", "--out", "out.tar", "-e", "TOKEN=variable-secret", "--mount",
                 "lent:/data", "--", "sh", "-c", "exit 3 # argument-secret")
    entries = audit()
    assert [(entry["operation"], entry["outcome"]) for entry in entries] == [
        ("create", "ok"), ("import", "ok"), ("exec", "ok"), ("exit", "exited"), ("export", "ok"),
        ("destroy", "ok")]
    assert {(entry["tenant"], entry["uid"]) for entry in entries} == {(member.name, member.uid)}
    assert len({entry["sandbox"] for entry in entries}) == 1
    create, imported, started, ended = entries[:4]
    assert (create["template"], create["mounts"]) == ("default", ["/data"])
    assert (imported["size"], started["program"], ended["exit_code"]) == (11, "sh", 3)
    assert started["arguments_sha256"] == hashlib.sha256(
        b"-c\0exit 3 # argument-secret\0").hexdigest()
    assert b"secret" not in b"".join(log.read_bytes() for log in STATE.glob("audit/*"))


def test_arguments_are_recorded_where_the_spec_asks_and_stay_text(member, root, limits):
    limits("audit_arguments: true")
    words = ['"quoted"\\', "line\nbreak\x1b[2J\x9b", "数据"]
    output(member.cubby("run", "true", *words, "\udcff"))
    assert audit()[1]["arguments"] == [*words, "\ufffd"]
    lines = output(root.cubby("audit")).split("\n")[:-1]
    assert len(lines) == 4 and all(line.isprintable() for line in lines)
    refused(member.cubby("run", "true", *["x" * 100_000] * 2), "invalid_argument", "192 KiB")


def test_a_killed_run_is_recorded(member):
    with member.start_sh("echo up; read", stdin=subprocess.PIPE) as job:
        job.kill()
    assert eventually(lambda: audit()[-1]["outcome"] == "abandoned")
    assert [entry["operation"] for entry in audit()] == ["create", "exec", "destroy"]


def test_only_root_reads_it_and_can_filter_it(member, neighbour, root):
    for caller in (member, neighbour, member):
        output(caller.sh("true"))
    refused(member.cubby("audit"), "denied", status=1)
    assert [entry["uid"] for entry in audit()[::4]] == [member.uid, neighbour.uid, member.uid]
    assert output(root.cubby("audit", "--tenant", member.name)).count("\n") == 8
    assert output(root.cubby("audit", audit()[0]["sandbox"])).count("\n") == 4


def test_one_tenants_flood_is_bounded_and_spares_the_others(member, neighbour, limits):
    limits("audit_arguments: true, storage: memory")
    output(neighbour.sh("true"))
    output(member.sh("true"))
    log = STATE / f"audit/{member.name}.log"
    for _ in range(2):
        log.write_bytes(log.read_bytes().ljust(32 << 20, b"\0"))
        output(member.sh("true"))
    assert sum(path.stat().st_size for path in STATE.glob("audit/*")) < 33 << 20
    assert [entry["uid"] for entry in audit()[::4]] == [neighbour.uid, member.uid, member.uid]
