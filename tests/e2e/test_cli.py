"""The command line of long-lived sandboxes: what it reads, prints and relays."""

import contextlib
import hashlib
import json
import os
import re
import select
import signal
import socket
import subprocess
import time
from datetime import datetime
from pathlib import Path

import pytest

from harness import CUBBY, PATIENCE, audit, eventually, output, processes, refused
from test_terminal import terminal  # noqa: F401
from test_workloads import PYTHON, SHELL

SOCKET = Path("/run/cubby/cubby.sock")


class Box:
    """A sandbox. Calling it runs one of cubby's commands on it."""

    def __init__(self, caller, *flags):
        self.caller, self.id = caller, output(caller.cubby("create", *flags))[:-1]

    def __call__(self, command, *args, **overrides):
        return self.caller.cubby(*command.split(), self.id, *args, **overrides)

    def json(self, command, *args, **overrides):
        return json.loads(output(self(command, *args, "--json", **overrides)))

    def sh(self, script, *flags, **overrides):
        return self("exec", *flags, "--", "bash", "-c", script, **overrides)

    def background(self, script, *flags):
        return output(self.sh(script, "--background", *flags))[:-1]

    @contextlib.contextmanager
    def start(self, command, *args, **overrides):
        with self.caller.start(*command.split(), self.id, *args, **overrides) as process:
            try:
                yield process
            finally:
                process.kill()


@pytest.fixture
def box(member, daemon):
    return Box(member)


def rows(result):
    """A table's rows as dictionaries. Each cell must start right under its title."""
    header, *lines = output(result).splitlines()
    starts = [word.start() for word in re.finditer(r"\S+", header)]
    assert all(line[start - 1] == " " != line[start] for line in lines for start in starts[1:])
    return [{title: line[start:end].rstrip() for title, start, end in
             zip(header.split(), starts, [*starts[1:], None])} for line in lines]


def test_every_command_has_help(outsider):
    names = re.findall(r"^  (\w+(?: \w+)?) ", output(outsider.cubby("--help")), re.M)
    assert len(names) > 30
    for name in names:
        assert f"cubby {name}" in output(outsider.cubby(*name.split(), "--help"))
    assert "files watch" in output(outsider.cubby("files", "--help"))


@pytest.mark.parametrize("args, hint, status", [
    ("create extra", "usage", 2), ("create --spec small", "--environment", 2),
    ("create -e 1=2", "no name", 2), ("create --mount here", "DIR:TARGET", 2),
    ("files", "files ls", 2), ("files cp s", '"files cp"', 2), ("files mv s a", "NEW_PATH", 2),
    ("files ls s --depth 0", "from 1", 2), ("get s f --offset -1", "bytes", 2),
    ("extend s soon", "90s", 2), ("attach s", "--agent", 2), ("detach s", "--agent", 2),
    ("kill s 1 --signal NOPE", "TERM", 2), ("network s --none --allow a.example", "either", 2),
    ("network s --host-port 65536", "65535", 2), ("destroy s --path d", "--out", 2),
    ("audit --since yesterday", "15m", 2), ("ls --follow", "--follow", 2),
    ("exec s", "usage", 125), ("exec s --timeout 0 true", "above zero", 125),
    ("exec s --background --report r true", "cubby wait", 125), ("wait s", "usage", 125)])
def test_bad_usage_is_told_with_no_daemon(member, args, hint, status):
    result = member.cubby(*args.split())
    assert (result.returncode, result.stdout) == (status, "") and hint in result.stderr


def test_with_no_daemon_it_says_how_to_start_one(member):
    for args in ("create", "ls --json", "get s f", "audit --follow", "template ls"):
        result = member.cubby(*args.split())
        refused(result, "unavailable", "sudo cubbyd", status=1)
        assert result.stdout == ""
    refused(member.cubby("exec", "s", "true"), "unavailable", "sudo cubbyd")
    refused(member.cubby("destroy", "0" * 16), "not_found", "sudo cubbyd", status=1)
    assert re.search("^note +daemon .*not running", output(member.cubby("doctor")), re.M)


def test_with_one_the_doctor_says_so_and_an_outsider_is_told_to_join(member, outsider, daemon):
    assert re.search("^ok +daemon ", output(member.cubby("doctor")), re.M)
    refused(outsider.cubby("ls"), "denied", "usermod -aG cubby", status=1)


def test_run_does_not_depend_on_a_stuck_daemon(root):
    SOCKET.parent.mkdir(exist_ok=True)
    SOCKET.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as stuck:
        stuck.bind(str(SOCKET))
        stuck.listen(0)
        for _ in ("is never answered", "finds the queue full"):
            assert output(root.cubby("run", "-t", "online", "echo", "ran")) == "ran\n"
    SOCKET.unlink()


def test_with_no_daemon_root_filters_the_trail(member, root):
    for status in range(3):
        member.sh(f"exit {status}")

    def codes(*flags):
        shown = output(root.cubby("audit", "--json", "--operation", "exit", *flags))
        return [record["exit_code"] for record in json.loads(shown)]
    second = audit()[4]["time"]
    assert codes() == codes("--since", "1h", "--outcome", "exited", "--last", 9) == [0, 1, 2]
    assert codes("--last", 2) == codes("--since", second) == [1, 2]
    assert codes("--until", second) == [0]
    assert codes("--agent", "nobody") == codes("--outcome", "timeout") == []


def test_sandboxes_as_tables_and_json(member, daemon):
    assert output(member.cubby("ls", "--json")) == "[]\n"
    box = Box(member, "--shared", "team", "--agent", "coder", "-e", "TOKEN=secret")
    for change, state in (("exec true", "running"), ("pause", "paused"), ("resume", "running"),
                          ("extend 1h", "running"), ("stop", "stopped"), ("reset", "stopped")):
        assert output(box(*change.split())) == ""
        assert box.json("inspect")["state"] == state
    [shown] = json.loads(output(member.cubby("ls", "--json")))
    assert (shown["id"], shown["attached"], shown["kept_until"]) == (box.id, ["coder"], None)
    lifetime = datetime.fromisoformat(shown["expires"]) - datetime.fromisoformat(shown["created"])
    assert lifetime.total_seconds() * 1000 == shown["spec"]["lifetime_ms"] + 3600_000
    assert rows(member.cubby("ls")) == [{
        "ID": box.id, "STATE": "stopped", "TENANT": member.name, "TEMPLATE": "default",
        "EXPIRES": shown["expires"][:19] + "Z", "SHARED": "team", "AGENTS": "coder"}]
    described = output(member.cubby("inspect", "team"))
    assert re.search("^variables +TOKEN$", described, re.M) and "secret" not in described
    refused(box("attach", "--agent", "b", "-e", "TOKEN=other"), "invalid_argument", status=1)
    assert box.json("attach", "--agent", "b", "-e", "TOKEN=secret")["attached"] == ["coder", "b"]
    assert box.json("detach", "--agent", "coder")["attached"] == ["b"]


def test_options_go_anywhere_up_to_the_command(box, member):
    script = ["sh", "-c", 'echo "$K" "$PWD" "$@"', "sh", "-e", "--help", "--"]
    for args in ([box.id, "-e", "K=v", "--workdir", "/tmp", "--"],
                 ["-e", "K=v", box.id, "--workdir=/tmp"], ["-eK=v", "--workdir=/tmp", box.id]):
        assert output(member.cubby("exec", *args, *script)) == "v /tmp -e --help --\n"


def test_exec_passes_all_three_streams_exactly(box):
    data = os.urandom(3 << 20)
    result = box("exec", "tee", "/dev/stderr", input=data, binary=True)
    assert output(result) == result.stderr == data
    script = "for i in 1 2 3; do echo o$i; echo e$i >&2; done"
    assert output(box.sh(script, stderr=subprocess.STDOUT)).split() == "o1 e1 o2 e2 o3 e3".split()
    assert output(box("exec", "cat", "/dev/stdin", input="hi\n")) == "hi\n"
    with open("/dev/full", "w") as full:
        refused(box.sh("echo lost", stdout=full), "disk_full")
    with box.start("exec", "yes") as job:
        job.stdout.close()
        assert job.wait(PATIENCE) == 128 + signal.SIGPIPE


@pytest.mark.parametrize("script, status, reason, said", [
    ("exit 7", 7, "exited", ""), ("kill -SEGV $$", 139, "signaled", ""),
    ("sleep 99; touch late", 124, "timeout", "killed after 1s")])
def test_exec_and_wait_report_alike(box, member, script, status, reason, said):
    command = box.background(script, "--timeout", "1s")
    for result, name in ((box.sh(script, "--timeout", "1s", "--report", "a"), "a"),
                         (box("wait", command, "--report", "b"), "b")):
        report = json.loads((member.folder / name).read_text())
        assert result.returncode == report["exit_code"] == status and said in result.stderr
        assert (report["id"], report["reason"]) == (box.id, reason)


def test_what_cannot_start_has_its_own_status(box, member):
    assert box("exec", "nonsense").returncode == 127
    assert box("exec", "/etc/passwd").returncode == 126
    refused(member.cubby("exec", "nonsense", "true"), "not_found")
    for command in ("99", "first"):
        refused(box("wait", command), "not_found")


TRAPPING = "trap 'echo caught; exit 9' TERM; echo up; while :; do sleep 0.01; done 2>/dev/null"


def test_signals_reach_the_command(box):
    with box.start("exec", "bash", "-c", TRAPPING) as job:
        assert job.stdout.readline() == "up\n"
        job.terminate()
        assert (job.stdout.read(), job.wait(PATIENCE)) == ("caught\n", 9)


def test_a_signal_waits_for_the_next_daemon(box, daemon):
    with box.start("exec", "bash", "-c", TRAPPING) as job:
        assert job.stdout.readline() == "up\n"
        daemon.kill()
        job.terminate()
        assert "the signal will be sent" in job.stderr.readline()
        daemon.start()
        assert (job.stdout.read(), job.wait(PATIENCE)) == ("caught\n", 9)


def test_exec_on_a_terminal(box, terminal):  # noqa: F811
    terminal.start(CUBBY, "exec", box.id, "bash", "-c",
                   'stty size; read line; echo "$TERM $line"; seq 20000; exit 4')
    terminal.expect(b"24 100\r\n")
    terminal.await_raw_mode()
    terminal.type(b"hello\r")
    terminal.expect(b"vt100 hello\r\n")
    assert terminal.expect(b"\n20000\r\n").split() == [b"%d" % n for n in range(1, 20001)]
    assert terminal.status() == 4 and terminal.modes() == terminal.first_modes


def test_a_left_over_process_cannot_hold_the_terminal(box, terminal):  # noqa: F811
    terminal.start(CUBBY, "exec", box.id, "bash", "-c", "trap '' HUP; setsid yes & sleep 0.05")
    shown = 0
    while terminal.process.poll() is None:
        time.sleep(0.002)  # Slower than `yes`, so that its terminal is never found empty.
        if select.select([terminal.outer], [], [], 0)[0]:
            shown += len(os.read(terminal.outer, 4096))
        assert shown < 8 << 20
    assert terminal.status() == 0


def test_the_ordinary_workloads(box):
    for number, (kind, (script, expected)) in enumerate(SHELL.items()):
        shown = output(box.sh(f"set -e; mkdir {number}; cd {number}\n{script}"))
        assert shown == expected, kind
    for kind, (script, expected) in PYTHON.items():
        assert output(box("exec", "python3", "-c", script)) == expected + "\n", kind


def test_background_commands(box):
    ended = box.background("echo out; echo err >&2; exit 3 # \x1b[2J", "--agent", "coder")
    running = box.background(TRAPPING)
    assert box("wait", ended).returncode == 3
    result = box("logs", ended)
    assert (output(result), result.stderr) == ("out\n", "err\n")
    assert [(item["id"], item["state"], item["exit_code"]) for item in box.json("ps")] == [
        (ended, "ended", 3), (running, "running", None)]
    row = rows(box("ps"))[0]
    assert (row["STATUS"], row["AGENT"]) == ("3", "coder") and row["COMMAND"].endswith(r"\x1b[2J")
    assert eventually(lambda: output(box("logs", running)))
    assert output(box("kill", running, "--signal", "TERM")) == ""
    assert box("wait", running).returncode == 9
    running = box.background("trap '' TERM; sleep 99")
    output(box("kill", running))
    assert box("wait", running).returncode == 128 + signal.SIGKILL


def test_logs_say_when_their_start_was_dropped(box):
    command = box.background("seq 400000")
    output(box("wait", command))
    result = box("logs", command)
    whole = "".join(f"{number}\n" for number in range(1, 400001))
    dropped = int(re.fullmatch(r"cubby: (\d+) bytes .* retained\n", result.stderr)[1])
    assert output(result) == whole[dropped:]


def test_following_and_waiting_go_on_with_the_next_daemon(box, daemon):
    command = box.background(TRAPPING)
    with box.start("wait", command) as waiting, box.start("logs", command, "--follow") as logs:
        assert logs.stdout.readline() == "up\n"
        assert eventually(lambda: len(os.listdir(f"/proc/{waiting.pid}/fd")) > 3)
        daemon.kill()
        daemon.start()
        output(box("kill", command, "--signal", "15"))
        assert (logs.stdout.read(), logs.stderr.read(), logs.wait(PATIENCE)) == ("caught\n", "", 0)
        assert waiting.wait(PATIENCE) == 9


@pytest.mark.parametrize("size", [0, 256 << 10, (256 << 10) + 1, 5 << 20])
def test_put_and_get_by_file_and_by_pipe(box, member, size):
    data, name = os.urandom(size), "new/数据 é.txt"
    member.write({"local": data})
    assert output(box("put", name, "local")) == ""
    entry = box.json("put", name, "--append", "--sync", input=data, binary=True)
    assert (entry["id"], entry["type"], entry["size"], entry["sha256"]) == (
        name, "file", 2 * size, hashlib.sha256(data).hexdigest())
    assert output(box("get", name, binary=True)) == data * 2
    for mode in ("wb", "ab"):
        with open(member.folder / "back", mode) as back:
            output(box("get", name, "--offset", size, stdout=back))
    assert (member.folder / "back").read_bytes() == data * 2
    for length in (0, 3):
        assert output(box("get", name, "--length", length, binary=True)) == data[:length]


def test_put_keeps_executable_bits_and_reads_files_with_no_size(box, member):
    member.write({"script": "#!/bin/sh\necho ran"})
    (member.folder / "script").chmod(0o755)
    output(box("put", "script", "script"))
    assert output(box("exec", "./script")) == "ran\n"
    output(box("put", "version", "/proc/version"))
    assert output(box("get", "version")) == Path("/proc/version").read_text()


def test_a_failed_put_leaves_the_old_bytes(member, limits, daemon):
    limits("max_transfer: 1MiB")
    box = Box(member)
    output(box("put", "f", input="old"))
    member.write({"big": bytes(8 << 20)})
    refused(box("put", "f", "big"), "transfer_too_large", status=1)
    refused(box("put", "f", "/dev/zero"), "transfer_too_large", status=1)
    refused(box("put", "f", "missing"), "file_not_found", "missing", status=1)
    refused(box("put", "f", "."), "invalid_path", status=1)
    ours, theirs = socket.socketpair()
    with ours, theirs, box.start("put", "f", stdin=theirs) as job:
        theirs.send(b"unread, so that closing resets the connection")
        ours.sendall(bytes(512 << 10))
        ours.close()
        assert "cannot read" in job.stderr.read() and job.wait(PATIENCE) == 1
    assert output(box("get", "f")) == "old"


def test_a_get_that_is_cut_short_fails(box):
    output(box("put", "f", input="x" * (8 << 20)))
    with box.start("get", "f") as job:
        assert job.stdout.read(1) == "x"
        for worker in processes("cubby-files"):
            os.kill(worker, signal.SIGKILL)
        assert len(job.stdout.read()) < 4 << 20 and job.wait(PATIENCE) == 1
        assert "cubby: unavailable: " in job.stderr.read()


def test_files(box):
    assert box.json("files ls") == []
    assert output(box("files mkdir", "a/b", "c")) == ""
    output(box.sh(r"echo hi >a/f; ln -s f a/link; touch $'c/\e\n\xff'"))
    assert output(box("files mv", "a/f", "a/b/g")) == ""
    assert sorted(item["id"] for item in box.json("files ls")) == ["a", "c"]
    assert {row["PATH"]: row["TYPE"] for row in rows(box("files ls", "--depth", 9))} == {
        "a": "folder", "a/b": "folder", "a/b/g": "file", "a/link -> f": "link", "c": "folder",
        r"c/\x1b\x0a\xff": "file"}
    entry = box.json("files stat", "/workspace/a/b/g")
    assert (entry["id"], entry["name"], entry["size"], entry["mode"]) == ("a/b/g", "g", 3, 0o644)
    assert box("files rm", "a").returncode == 1
    assert output(box("files rm", "-r", "a", "c")) == ""
    refused(box("files stat", "a"), "file_not_found", status=1)


def test_a_watch_prints_each_event_at_once(box):
    with box.start("files watch") as lines, box.start("files watch", "-r", "--json") as objects:
        assert lines.stderr.readline() == objects.stderr.readline() == "cubby: watching .\n"
        output(box("exec", "mkdir", "d"))
        assert lines.stdout.readline() == "created d/\n"
        assert json.loads(objects.stdout.readline()) == {
            "kind": "created", "path": "d", "is_folder": True}


@pytest.mark.parametrize("name", ["out", "out.tar.zst", "out.zip"])
def test_what_is_exported_can_be_imported(member, daemon, name):
    member.write({"src/d/f": "kept", "src/d/x.o": "", "src/d/x.log": "", "src/other": ""})
    first = Box(member, "--in", "src", "--exclude", "*.o")
    assert output(first("export", name, "--path", "/workspace/d")) == ""
    second = Box(member, "--in", name, "--exclude", "*.log")
    assert output(second.sh("find . -type f; cat d/f")) == "./d/f\nkept"


def test_an_import_that_fails_or_is_not_needed(member, limits, daemon):
    limits("max_import: 1MiB")
    member.write({"big/f": bytes(8 << 20), "closed/f": "", "junk.tar": "junk"})
    (member.folder / "closed/f").chmod(0)
    for source, code in (("big", "import_too_large"), ("closed", "denied"),
                         ("junk.tar", "invalid_argument"), ("missing", "file_not_found")):
        refused(member.cubby("create", "--in", source), code, status=1)
    refused(member.cubby("create", "--in", "big", "-t", "nonsense"), "not_found", status=1)
    assert output(member.cubby("ls", "--json")) == "[]\n"
    box = Box(member, "--agent", "coder")
    again = member.cubby("create", "--agent", "coder", "--in", "big")
    assert output(again) == box.id + "\n" and again.stderr


def test_a_destroy_that_cannot_store_the_export_leaves_the_sandbox(box, member, mount):
    output(box("put", "f", input="precious" * 2000))
    member.write({"full/.keep": ""})
    mount("-t", "tmpfs", "-o", "size=4k", "tmpfs", member.folder / "full")
    for out in ("full/out.tar", "full/out"):
        refused(box("destroy", "--out", out), "disk_full", status=1)
    assert output(box("destroy", "--out", "out")) == ""
    assert (member.folder / "out/f").read_text() == "precious" * 2000
    refused(box("destroy"), "not_found", status=1)


def test_a_kept_workspace_is_collected_past_the_daemon(member, limits, daemon):
    limits("max_export: 1KiB")
    result = member.sh("seq 9999 >big; echo kept >small", "--out", "out")
    kept = re.search(r"cubby export (\w+) DEST", result.stderr)[1]
    output(member.cubby("destroy", kept, "--out", "out", "--exclude", "big"))
    assert os.listdir(member.folder / "out") == ["small"]


def test_a_lent_folder_is_worked_on_in_place(member, daemon):
    member.write({"repo/f": "before"})
    box = Box(member, "--mount", "repo:/workspace:rw")
    output(box.sh("cat f >g"))
    assert (member.folder / "repo/g").read_text() == "before"


def test_templates_of_ones_own(member, daemon):
    member.write({"bad.yaml": "spec: small\nnonsense: 1\n",
                  "own.yaml": "{spec: small, environment: host, env: {K: v}, description: Mine}"})
    result = member.cubby("template", "add", "own", "bad.yaml")
    assert result.returncode == 1 and "bad.yaml:2:1: " in result.stderr
    assert output(member.cubby("template", "add", "own", "own.yaml")) == "own\n"
    listed = json.loads(output(member.cubby("template", "ls", "--json")))
    assert {("default", ""), ("own", member.name)} <= {(t["id"], t["tenant"]) for t in listed}
    assert {"NAME": "own", "OWNER": member.name, "SPEC": "small", "ENVIRONMENT": "host",
            "DESCRIPTION": "Mine"} in rows(member.cubby("template", "ls"))
    assert output(member.sh("echo $K", "-t", "own")) == "v\n"
    assert output(member.cubby("template", "rm", "own")) == ""
    refused(member.sh("true", "-t", "own"), "not_found")


def test_network_rules(member, rules, daemon):
    rules("allow: ['*.example.com'], host_ports: [80, 81]")
    box = Box(member)
    assert box.json("network")["narrowed"] is None
    assert output(box("network", "--allow", "a.example.com", "--host-port", 81)) == ""
    assert [" ".join(row.values()) for row in rows(box("network"))] == [
        "spec allow *.example.com", "spec host-port 80", "spec host-port 81",
        "narrowed allow a.example.com", "narrowed host-port 81"]
    assert "cubby: blocked b.example.com" in box("exec", "getent", "hosts", "b.example.com").stderr
    assert not any(box.json("network", "--none")["narrowed"].values())
    assert box.json("network", "--reset")["narrowed"] is None


def test_audit_and_usage(box, member):
    output(box("put", "f", "--agent", "coder", input="abc"))
    [record] = box.json("audit", "--agent", "coder", "--since", "1h")
    assert isinstance(record["id"], str) and record.items() >= dict(
        operation="put", outcome="ok", path="f", size=3, uid=member.uid).items()
    with box.start("audit", "--follow", "--json", "--operation", "put") as following:
        assert json.loads(following.stdout.readline()) == record
        output(box("put", "g", input=""))
        assert json.loads(following.stdout.readline())["size"] == 0
    output(box("exec", "true"))
    lines = json.loads(output(member.cubby("usage", "--json")))
    assert [line["id"] for line in lines] == [box.id, member.name] and lines[0]["usage"]["cpu_us"]
    assert [row["SANDBOX"] for row in rows(member.cubby("usage"))] == [box.id, "(all)"]
