"""Commands in a long-lived sandbox, over the socket."""

import concurrent.futures
import contextlib
import os
import signal

import pytest

import wire
from box import Box, code_of, is_alive, outcome, shell
from daemon import Refused
from harness import eventually

MIB = 1 << 20
TERMINAL = {"input": "TERMINAL", "output": "TERMINAL", "error": "TERMINAL"}
AWAIT_GO = "until [ -e go ]; do sleep 0.01; done"


@pytest.fixture
def box(limits, daemon, member):
    limits("disk: 16MiB, command_timeout: 20m")
    return Box(member)


def read_until(client, text):
    seen = b""
    while text not in seen:
        answer = client.receive()
        assert answer.more, (seen, answer)
        seen += answer.output.data
    return seen


def fill(client, chunk):
    """Sends a chunk over and over until the daemon stops taking it. Returns how many went."""
    client.socket.settimeout(0.5)
    with contextlib.suppress(TimeoutError):
        for count in range(64 * MIB // len(chunk)):
            client.socket.sendall(wire.frame("Call", chunk={"data": chunk}))
    client.socket.settimeout(None)
    return count


def test_streams_and_status(box):
    answers = box.answers(exec=shell(r"printf '\0\377'; cat; printf err >&2; exit 3"))
    assert answers[0].command.id == 1 and answers[0].sandbox.busy
    result = outcome(answers)
    assert (result.stdout, result.stderr, result.status) == (b"\0\377", b"err", 3)
    merged = box.run("echo 1; echo 2 >&2; echo 3", error="SAME_AS_OUTPUT")
    assert (merged.stdout, merged.stderr) == (b"1\n2\n3\n", b"")
    assert box.run("kill -SEGV $$").exit.signal == signal.SIGSEGV
    assert outcome(box.answers(exec={"argv": ["no-such-program"]})).status == 127
    late = box.run("sleep 999", timeout_ms=50)
    assert (late.reason, late.status) == ("timeout", 124)


def test_a_command_that_could_not_start_has_failed_and_is_not_lost(box):
    assert code_of(box.run, "true", directory="missing") == "invalid_path"
    assert (box.wait(1).reason, box.wait(1).status) == ("exited", 125)


def test_each_command_starts_afresh(box):
    assert box.run("pwd; echo $A; export B=1", directory="/tmp",
                   variables=["A=a"]).stdout == b"/tmp\na\n"
    assert box.sh("pwd; echo $A$B") == "/workspace\n\n"


@pytest.mark.parametrize("wrong, code", [
    ({"argv": []}, "invalid_argument"),
    ({"argv": ["x" * 5000]}, "invalid_argument"),
    ({"input": 2}, "invalid_argument"),
    ({"error": 9}, "invalid_argument"),
    ({"variables": ["NO_VALUE"]}, "invalid_argument"),
    ({"timeout_ms": 2**64 - 1}, "denied"),
])
def test_a_wrong_command_is_refused_before_anything_starts(box, wrong, code):
    assert code_of(box.call, exec={"argv": ["true"], **wrong}) == code
    assert box.state() == "stopped" and box.commands() == {}


def test_long_arguments(box):
    counting = ["sh", "-c", 'echo $#', "sh"]
    result = outcome(box.answers(exec={"argv": counting + ["x" * 1000] * 1000}))
    assert result.stdout == b"1000\n" and len(box.commands()[result.id].argv) == 8
    assert outcome(box.answers(exec={"argv": counting + ["x" * MIB] * 3})).status == 126


def test_input_passes_unchanged_while_output_flows(box):
    data = os.urandom(8 * MIB)
    with box.begin(exec=shell("cat", open_input=True)) as client:
        client.receive()

        def send():
            for at in range(0, len(data), MIB):
                client.send(chunk={"data": data[at:at + MIB], "end": at + MIB == len(data)})
        with concurrent.futures.ThreadPoolExecutor() as pool:
            pool.submit(send)
            assert outcome(client.answers()).stdout == data


def test_input_that_is_not_read_holds_the_client_up_until_it_goes(box):
    with box.begin(exec=shell("exec sleep 999", open_input=True)) as client:
        command = client.receive().command.id
        assert fill(client, bytes(16384)) < 4 * MIB / 16384
    assert box.wait(command).exit.signal == signal.SIGKILL


def test_input_that_comes_too_late_is_passed_over(box):
    with box.begin(exec=shell("head -c 1", open_input=True)) as client:
        for _ in range(4):
            client.send(chunk={"data": b"x" * MIB})
        assert outcome(client.answers()).stdout == b"x"
        assert outcome([client.call(sandbox=box.id, exec=shell("exit 4"))]).status == 4


def test_input_needs_open_input_and_a_second_call_another_connection(box):
    for frame in ({"chunk": {"data": b"x"}}, {"list": {}}):
        with box.begin(exec=shell("exec sleep 999")) as client:
            command = client.receive().command.id
            assert code_of(client.call, **frame) == "invalid_argument"
        assert box.wait(command).exit.signal == signal.SIGKILL


def test_a_terminal(box):
    script = "trap 'stty size' WINCH; stty size; while :; do read line && echo got $line; done"
    with box.begin(exec=shell(script, window={"rows": 24, "columns": 80}, open_input=True,
                              **TERMINAL)) as client:
        read_until(client, b"24 80\r\n")
        client.send(chunk={"window": {"rows": 50, "columns": 132}})
        client.send(chunk={"data": b"word\n\n"})
        read_until(client, b"50 132\r\n")
        client.send(chunk={"data": b"\x03"})
        assert outcome(client.answers()).exit.signal == signal.SIGINT


def test_a_terminals_name_gives_way_to_the_sandboxs_own(box, member):
    def name(sandbox):
        return sandbox.run("printf $TERM", variables=["TERM=mine"], **TERMINAL).stdout
    assert name(box) == b"mine" and name(Box(member, variables=["TERM=its"])) == b"its"


def test_a_signal_reaches_the_process_group(box):
    with box.begin(exec=shell("trap : TERM; sh -c 'echo up; exec sleep 999'; exit $?")) as client:
        read_until(client, b"up\n")
        client.send(chunk={"signal": 2**32 - 1})
        client.send(chunk={"signal": signal.SIGTERM})
        result = outcome(client.answers())
    assert (result.reason, result.status) == ("exited", 128 + signal.SIGTERM)


def test_streams_as_descriptors(box):
    with box.begin(descriptors=True, exec=shell("head -n 1; echo err >&2", open_input=True)) as c:
        c.receive()
        os.write(c.fds[0], b"line\n")
        assert outcome(c.answers()).stdout == b""
        assert [os.read(fd, 99) for fd in c.fds[1:]] == [b"line\n", b"err\n"]


def test_a_client_that_vanishes_frees_the_busy_slot(box):
    with box.begin(exec=shell("setsid sleep 999 & exec sleep 999")):
        assert eventually(lambda: box.commands() and len(box.named("sleep")) == 2)
        assert code_of(box.run, "true") == code_of(box.get, "file") == "busy"
    assert eventually(lambda: code_of(box.run, "true") == "ok") and not box.named("sleep")


def test_a_background_command(box):
    command = box.start(f"echo one; echo two >&2; {AWAIT_GO}; echo three; exit 5")
    listed = box.commands()[command]
    assert listed.background and listed.argv[0] == "sh" and not listed.HasField("exit")
    assert eventually(lambda: box.logs(command).stderr == b"two\n")
    assert box.view().commands == 1 and not box.view().busy
    with box.begin(logs={"command": command, "follow": True, "offset": 2}) as follower:
        assert read_until(follower, b"two\n") == b"e\ntwo\n"
        box.sh("touch go")
        rest = outcome(follower.answers())
    assert (rest.stdout, rest.status) == (b"three\n", 5)
    assert box.wait(command).status == box.commands()[command].exit.exit_code == 5
    assert box.logs(command, offset=9).stdout == b"hree\n"
    for missing in (0, 99, 2**64 - 1):
        for call in ("logs", "wait", "kill"):
            assert code_of(box.call, **{call: {"command": missing}}) == "not_found"


def test_only_its_own_time_out_ends_a_background_command(limits, daemon, member):
    limits("disk: 16MiB, command_timeout: 1s")
    box = Box(member)
    lasting = box.start("exec sleep 999", timeout_ms=2**64 - 1), box.start("exec sleep 999")
    assert box.wait(box.start("sleep 999", timeout_ms=1200)).reason == "timeout"
    assert [box.call(kill={"command": id}).command.exit.exit_code for id in lasting] == [137] * 2


def test_the_last_mib_of_output_is_retained_even_after_stop(box):
    whole = "".join(f"{number}\n" for number in range(1, 500001)).encode()
    command = box.start("seq 500000; exec sleep 999")
    assert eventually(lambda: box.logs(command).stdout.endswith(b"\n500000\n"))
    for _ in range(2):
        answers = box.answers(logs={"command": command})
        kept = outcome(answers).stdout
        assert MIB * 0.9 < len(kept) <= MIB and kept == whole[answers[0].output.offset:]
        box.call(stop={})
    assert box.wait(command).exit.signal == signal.SIGKILL and box.state() == "stopped"


def test_only_the_last_commands_are_remembered_and_no_id_is_used_twice(box, daemon):
    early = [box.start("exec sleep 999") for _ in range(33)]
    for command in reversed(early):
        box.call(kill={"command": command})
    daemon.restart()
    assert box.run("true").id == early[-1] + 1
    for _ in range(64):
        box.run("true")
        box.wait(box.start("true"))
    commands = box.commands().values()
    assert sum(command.background for command in commands) == 32 and len(commands) < 96


def test_limits_on_commands_and_their_readers(box):
    commands = [box.start("echo up; exec sleep 999") for _ in range(64)]
    assert code_of(box.start, "true") == "limit_reached"
    with contextlib.ExitStack() as stack:
        for _ in range(12):
            stack.enter_context(box.begin(logs={"command": commands[0], "follow": True})).receive()
        with pytest.raises(Refused, match="limit_reached: 12 clients"):
            box.logs(commands[0])
    assert eventually(lambda: code_of(box.logs, commands[0]) == "ok")
    box.call(stop={})
    assert {command.exit.signal for command in box.commands().values()} == {signal.SIGKILL}


def test_kill(box):
    command = box.start("trap 'echo heard' USR1; setsid sleep 999 & echo up; wait; wait")
    assert eventually(lambda: box.named("sleep") and box.logs(command).stdout)
    assert code_of(box.call, kill={"command": command, "signal": 65}) == "invalid_argument"
    box.call(kill={"command": command, "signal": signal.SIGUSR1})
    assert eventually(lambda: box.logs(command).stdout == b"up\nheard\n")
    assert box.call(kill={"command": command}).command.exit.signal == signal.SIGKILL
    assert not box.named("sleep")


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_what_a_command_leaves_running_lives_until(box, daemon, ending):
    result = box.run("setsid sleep 999 & echo started")
    assert result.exit.left_processes and result.stdout == b"started\n"
    pid, = eventually(lambda: box.named("sleep"))
    daemon.restart()
    assert not box.run("true").exit.left_processes and is_alive(pid)
    box.call(**{ending: {"command": result.id} if ending == "kill" else {}})
    assert eventually(lambda: not is_alive(pid))
