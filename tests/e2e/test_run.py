"""`cubby run`: exit statuses, streams, signals, variables and reports."""

import json
import os
import random
import signal
import socket
import subprocess

import pytest

from harness import PATIENCE, audit, eventually, output, refused


def report_of(caller):
    return json.loads((caller.folder / "report.json").read_text())


def test_runs_as_the_sandbox_user_in_an_empty_workspace(caller):
    assert output(caller.sh("whoami; id -u; pwd; ls -A; echo $HOME")).split() == [
        "sandbox", "1000", "/workspace", "/home/sandbox"]


@pytest.mark.parametrize("script, status", [
    ("exit 0", 0), ("exit 7", 7), ("exit 255", 255), ("kill -TERM $$", 143), ("kill -9 $$", 137)])
def test_exits_with_the_commands_status_and_says_nothing(member, script, status):
    result = member.sh(script)
    assert (result.returncode, result.stdout, result.stderr) == (status, "", "")


@pytest.mark.parametrize("program, status", [
    ("no-such-program", 127), ("/no/such/program", 127), ("", 127), ("/etc/passwd", 126),
    ("/tmp", 126)])
def test_a_program_that_cannot_start(member, program, status):
    result = member.cubby("run", "--", program)
    assert result.returncode == status
    assert result.stderr.startswith(f"cubby: cannot run {program}: ")


def test_arguments_arrive_untouched(member):
    words = ["", "a b", "$HOME", "*", "-t", "--help", "\n", "é\udcff", "x" * 100_000]
    assert output(member.cubby("run", "printf", "%s\\0", *words)).split("\0")[:-1] == words


@pytest.mark.parametrize("args, hint", [
    ([], "usage"), (["--nope", "true"], "--nope"), (["-x", "true"], "-x"), (["-t"], "needs"),
    (["--spec", "small", "true"], "--environment"), (["--in", "", "true"], "empty"),
    (["-t", "default", "--spec", "small", "--environment", "host", "true"], "either"),
    (["--timeout", "soon", "true"], "90s"), (["--timeout", "0", "true"], "above zero"),
    (["--out", "a", "--out", "b", "true"], "once"), (["-e", "A B=1", "true"], "no name"),
    (["-e", "UNSET", "true"], "UNSET=VALUE"), (["--mount", "here", "true"], "DIR:TARGET"),
    (["--mount", "missing:/data", "true"], "missing"),
    (["--report", "no/such/folder/r.json", "true"], "--report")])
def test_bad_usage_is_cubbys_own_failure_and_starts_nothing(member, args, hint):
    refused(member.cubby("run", *args), "invalid_argument", hint)
    assert audit() == []


def test_other_commands_exit_2_on_bad_usage(member):
    for args in ([], ["nonsense"], ["export"], ["doctor", "--in", "."]):
        assert member.cubby(*args).returncode == 2


@pytest.mark.parametrize("command", ["run", "export", "destroy", "audit", "doctor", "policy"])
def test_every_command_is_listed_and_has_help(outsider, command):
    assert f"\n  {command} " in output(outsider.cubby("--help"))
    assert f"cubby {command}" in output(outsider.cubby(command, "--help"))


def test_all_three_streams_are_exact_at_once(caller):
    data = random.Random(1).randbytes(8_000_000)
    result = caller.sh("tee /dev/stderr", input=data, binary=True)
    assert result.returncode == 0
    assert result.stdout == data and result.stderr == data


def test_streams_may_be_files_and_appending_keeps_what_is_there(member):
    member.write({"in": "new\n", "out": "old\n"})
    with open(member.folder / "in") as source, open(member.folder / "out", "a") as sink:
        assert member.sh("cat", stdin=source, stdout=sink).returncode == 0
    assert (member.folder / "out").read_text() == "old\nnew\n"


def test_streams_may_be_non_blocking_sockets(member):
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    with ours, member.start("run", "sh", "-c", "read n; head -c $n /dev/zero", stdin=theirs,
                            stdout=theirs) as process:
        theirs.close()
        ours.sendall(b"5000000\n")
        assert len(ours.makefile("rb").read()) == 5_000_000
    assert process.returncode == 0


def test_output_and_errors_sent_to_one_place_stay_in_order(member):
    result = member.sh("for i in $(seq 300); do echo o$i; echo e$i >&2; done",
                       stderr=subprocess.STDOUT)
    assert output(result).split() == [f"{kind}{i}" for i in range(1, 301) for kind in "oe"]


def test_input_that_never_ends_does_not_hold_the_run(member):
    with member.start("run", "head", "-n1", stdin=subprocess.PIPE) as process:
        process.stdin.write("one\n")
        process.stdin.flush()
        assert process.wait(PATIENCE) == 0
        assert process.stdout.read() == "one\n"
    with open("/dev/zero") as zeroes:
        assert member.sh("sleep 0.05", stdin=zeroes).returncode == 0


def test_a_reader_that_leaves_gives_the_command_sigpipe(member):
    result = member.host("bash", "-c", "cubby run yes | head -n1; echo ${PIPESTATUS[0]}")
    assert (result.stdout, result.stderr) == ("y\n141\n", "")


def test_closed_standard_streams_are_harmless(member):
    script = "cubby run --out out sh -c 'cat; echo a; echo b >&2; echo c >f' <&- >&- 2>&-"
    assert member.host("sh", "-c", script).returncode == 0
    assert (member.folder / "out/f").read_text() == "c\n"


def test_output_that_cannot_be_written_is_a_failure(member):
    with open("/dev/full", "w") as full:
        refused(member.sh("echo lost", stdout=full), "disk_full", "output")


def test_a_stalled_reader_delays_neither_the_time_out_nor_a_signal(member):
    with member.start("run", "--timeout", "200ms", "yes") as process:
        assert eventually(lambda: any(entry["outcome"] == "timeout" for entry in audit()))
        process.terminate()
        assert process.wait(PATIENCE) == 124


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "QUIT", "USR1", "USR2"])
def test_signals_are_passed_on(member, name):
    with member.start_sh(f"trap 'echo got {name}; exit 3' {name}; echo up; sleep 99 & wait") as job:
        job.send_signal(getattr(signal, f"SIG{name}"))
        assert job.stdout.read() == f"got {name}\n"
    assert job.returncode == 3


def test_a_signal_that_the_caller_ignores_is_not_passed_on(member):
    with member.start_sh("echo up; read; echo lived", stdin=subprocess.PIPE,
                         preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)) as job:
        job.send_signal(signal.SIGHUP)
        assert job.communicate("\n", timeout=PATIENCE)[0] == "lived\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_results_are_written_after_a_signal_to_the_whole_job(caller, number):
    with caller.start_sh("echo half >done; echo up; exec sleep 99", "--out", "out",
                         start_new_session=True) as job:
        os.killpg(job.pid, number)
    assert job.returncode == 128 + number
    assert (caller.folder / "out/done").read_text() == "half\n"


def test_results_are_written_after_a_failure_or_a_time_out(member):
    assert member.sh("touch a; exit 9", "--out", "out").returncode == 9
    assert member.sh("touch b; sleep 99", "--out", "out", "--timeout", "2s").returncode == 124
    assert sorted(os.listdir(member.folder / "out")) == ["a", "b"]


def test_only_cubbys_own_variables_are_set(caller):
    lines = output(caller.cubby("run", "env", env={"SECRET": "x", "TERM": "xterm"})).splitlines()
    found = dict(line.split("=", 1) for line in lines)
    assert "/usr/bin" in found.pop("PATH").split(":")
    assert found == {"HOME": "/home/sandbox", "USER": "sandbox", "LOGNAME": "sandbox",
                     "LANG": "C.UTF-8", "CUBBY_WORKSPACE": "/workspace"}


def test_variables_come_from_the_template_and_the_caller(member, limits):
    limits(template="env: {TZ: UTC, REGION: {default: eu, configurable: true}}")
    show = 'echo "$TZ|$REGION|$NEW|$OWN|$LANG"'
    assert output(member.sh(show)) == "UTC|eu|||C.UTF-8\n"
    assert output(member.sh(show, "-e", "REGION=us", "-e", "NEW=first", "-e", "NEW=a=b c", "-e",
                            "OWN", "-e", "LANG=C", env={"OWN": "mine"})) == "UTC|us|a=b c|mine|C\n"
    refused(member.sh("touch ran", "-e", "TZ=CET", "--out", "out"), "invalid_argument", "TZ")
    assert not (member.folder / "out/ran").exists()


def test_a_report_sorts_crashes(member):
    assert member.sh("kill -SEGV $$", "--report", "report.json").returncode == 139
    report = report_of(member)
    assert (report["exit_code"], report["reason"], report["signal"]) == (139, "signaled", 11)
    assert report["core_dumped"] is False
    assert member.sh("exit 139", "--report", "report.json").returncode == 139
    assert (report_of(member)["reason"], report_of(member)["signal"]) == ("exited", None)


def test_a_report_counts_time_and_memory(member):
    output(member.python("""
import time
held = b"x" * (100 << 20)
while time.process_time() < 0.2: pass
time.sleep(0.2)""", "--report", "report.json"))
    report = report_of(member)
    assert report["peak_memory_bytes"] >= 100 << 20
    assert report["wall_seconds"] >= report["cpu_seconds"] >= 0.19
    assert report["id"] == audit()[0]["sandbox"]


@pytest.mark.parametrize("script", ["exec tail /dev/zero", "tail /dev/zero || exit 2"])
def test_running_out_of_memory_is_named(member, limits, script):
    limits("memory: 32MiB")
    result = member.sh(script, "--report", "report.json")
    assert result.returncode == (137 if script.startswith("exec") else 2)
    assert "cubby: out_of_memory: " in result.stderr and "32 MiB" in result.stderr
    assert report_of(member)["reason"] == "out_of_memory"


@pytest.mark.parametrize("spec, flags, named", [
    ("", ["--timeout", "300ms"], "after 300ms"), ("command_timeout: 1s", [], "command_timeout"),
    ("lifetime: 1s", [], "lifetime"), ("max_lifetime: 1s", [], "lifetime")])
def test_each_limit_on_time_is_named(member, limits, spec, flags, named):
    limits(spec)
    result = member.sh("trap '' TERM; sleep 999", "--report", "report.json", *flags)
    refused(result, "timeout", named, status=124)
    assert (report_of(member)["reason"], report_of(member)["exit_code"]) == ("timeout", 124)


def test_a_time_out_cannot_exceed_the_specs(member):
    refused(member.sh("true", "--timeout", "11m"), "denied", "command_timeout of 10m")


def test_layout_and_read_only_folders(member, limits, storage):
    limits(f"storage: {storage}", "layout: [input, output/logs], read_only: [input, fixed]")
    member.write({"src/input/data": "given\n"})
    assert output(member.sh("""cat input/data; echo made >output/logs/log
        for try in 'touch input/new' 'rm input/data' 'mv input gone' 'touch fixed/new'; do
            $try 2>/dev/null && echo "could $try"
        done; true""", "--in", "src", "--out", "out")) == "given\n"
    assert (member.folder / "out/input/data").read_text() == "given\n"
    assert (member.folder / "out/output/logs/log").read_text() == "made\n"


def test_home_tmp_and_shm_are_writable_and_never_exported(member, limits, storage):
    limits(f"storage: {storage}")
    output(member.sh("touch ~/a /tmp/b /var/tmp/c /dev/shm/d e", "--out", "out"))
    assert os.listdir(member.folder / "out") == ["e"]


@pytest.mark.parametrize("environment, expected", [
    ("user: root", "root 0 /root /workspace"),
    ("user: dev, workdir: /srv/app", "dev 1000 /home/dev /srv/app"),
    ("user: nobody", "nobody 1000 /home/nobody /workspace"),
    ("user: user, workdir: /home/user", "user 1000 /home/user /home/user")])
def test_an_environment_names_the_user_and_the_workspace(member, limits, environment, expected):
    limits(environment=environment)
    member.write({"src/f": "in\n"})
    result = member.sh("""echo $(whoami) $(id -u $USER) ~ $PWD
        echo out >>$CUBBY_WORKSPACE/f; touch ~/g""", "--in", "src", "--out", "out")
    assert output(result).strip() == expected
    assert (member.folder / "out/f").read_text() == "in\nout\n"


def test_a_mounted_folder_is_read_only_unless_asked(caller):
    caller.write({"a:b/f": "mine\n"})
    assert "Read-only" in caller.sh("touch /data/g", "--mount", "a:b:/data/").stderr
    assert output(caller.sh("cat f; touch g", "--mount", "a:b:/workspace:rw")) == "mine\n"
    assert (caller.folder / "a:b/g").stat().st_uid == caller.uid


def test_in_and_out_are_refused_under_a_mount_that_hides_the_workspace(member):
    refused(member.sh("true", "--mount", ".:/workspace:rw", "--out", "out.tar"),
            "invalid_argument", "mounted over")


def test_many_runs_at_once(member, limits, storage):
    limits(f"storage: {storage}, disk: 16MiB")
    jobs = [member.start("run", "sh", "-c", f"echo {n} >f; cat f") for n in range(24)]
    assert [job.communicate(timeout=PATIENCE) for job in jobs] == [
        (f"{n}\n", "") for n in range(24)]
