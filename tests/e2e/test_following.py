"""Background commands on the socket: following them, their pids, live output and input."""

import contextlib
import select

import pytest

from box import Box, code_of, outcome, shell
from daemon import Client, Refused
from harness import eventually

MIB = 1 << 20
TERMINAL = {"input": "TERMINAL", "output": "TERMINAL", "error": "TERMINAL"}
AWAIT_GO = "until [ -e go ]; do sleep 0.01; done"
MUCH = "seq 1000000"
MUCH_OUTPUT = "".join(f"{i}\n" for i in range(1, 1000001)).encode()


@pytest.fixture
def box(limits, daemon, member):
    limits("disk: 16MiB")
    return Box(member)


def followed(script, **options):
    return shell(script, background=True, follow=True, **options)


def start(box, script, **options):
    return box.call(exec=shell(script, background=True, **options)).command


def feed(box, command, data=b"", **options):
    return box.call(input={"command": command.id, "data": data, **options})


def test_a_follower_hears_all_and_none_of_it_is_stored(box):
    with box.begin(exec=followed(f"echo $$ >&2; {MUCH}; exit 3")) as client:
        command = client.receive().command
        assert command.background and eventually(lambda: box.named("seq"))
        box.put("file")  # It does not hold the slot.
        result = outcome(client.answers())
    assert (result.status, result.stderr) == (3, b"%d\n" % command.pid)
    assert result.stdout == MUCH_OUTPUT
    assert eventually(lambda: box.records(operation="exit"))
    assert box.logs(command.id).stdout == b""


def test_a_command_outlives_its_follower_and_its_last_output_is_kept(box):
    with box.begin(exec=followed(f"{MUCH}; {AWAIT_GO}")) as client:
        command = client.receive().command
        assert eventually(lambda: box.named("seq"))
    assert eventually(lambda: box.logs(command.id).stdout == MUCH_OUTPUT[-MIB:])
    box.put("go")
    assert box.wait(command.id).status == 0
    assert box.logs(command.id).stdout == MUCH_OUTPUT[-MIB:]


def test_output_that_a_follower_heard_before_it_went_is_kept_too(box):
    with box.begin(exec=followed(f"echo one; {AWAIT_GO}; echo two")) as client:
        command = client.receive().command
        assert client.receive().output.data == b"one\n"
    box.put("go")
    box.wait(command.id)
    assert box.logs(command.id).stdout == b"one\ntwo\n"


def test_a_follower_is_told_when_the_sandbox_is_destroyed(box):
    with box.begin(exec=followed("sleep 999")) as client:
        client.receive()
        box.call(destroy={})
        assert code_of(client.answers) == "not_found"


def test_a_live_reader_gets_only_what_is_new_and_loses_none(box):
    command = start(box, f"echo old; {AWAIT_GO}; {MUCH}")
    assert eventually(lambda: box.logs(command.id).stdout == b"old\n")
    live = {"pid": command.pid, "follow": True, "live": True}
    with box.begin(logs=live) as quick, box.begin(logs=live) as gone:
        assert quick.receive().command.id == gone.receive().command.id == command.id
        box.put("go")
        assert eventually(lambda: box.named("seq"))
        gone.close()
        result = outcome(quick.answers())
    assert result.status == 0 and result.stdout == MUCH_OUTPUT
    assert code_of(box.call, logs=live) == "not_found"
    assert code_of(box.logs, command.id, live=True) == "invalid_argument"
    assert box.logs(command.id, live=True, follow=True).stdout == b""


def test_a_pid_and_open_input_survive_the_daemon(box, daemon):
    with box.begin(exec=followed("cat", open_input=True)) as client:
        command = client.receive().command
        feed(box, command, b"before\n")
        daemon.restart()
    after = box.commands()[command.id]
    assert (after.pid, after.takes_input) == (command.pid, True)
    again = {"pid": command.pid, "data": b"after\n", "end": True}
    assert eventually(lambda: code_of(box.call, input=again) != "unavailable")
    assert box.wait(command.id).status == 0
    assert box.logs(command.id).stdout == b"before\nafter\n"


def test_a_command_is_named_by_its_pid_or_its_id(box):
    command = start(box, "sleep 999", directory="/tmp")
    assert (command.directory, command.terminal, command.takes_input) == ("/tmp", False, False)
    assert code_of(box.call, kill={"pid": command.pid, "command": 1}) == "invalid_argument"
    assert box.call(kill={"pid": command.pid}).command.exit.signal == 9
    assert code_of(box.call, kill={"pid": command.pid}) == "not_found"
    assert box.records(operation="kill", outcome="ok")[0].command == command.id


def test_input_waits_for_the_command_and_is_not_mixed(box):
    command = start(box, f"head -c 1; {AWAIT_GO}; tr -s abc", open_input=True)
    with box.begin(input={"command": command.id, "data": b"a" * 2 * MIB}) as first:
        assert eventually(lambda: box.logs(command.id).stdout)
        with contextlib.ExitStack() as stack:
            others = [stack.enter_context(box.begin(input={"command": command.id, "data": b"b"}))
                      for _ in range(20)]  # More than a lane has links.
            box.logs(command.id)
            assert not select.select([client.socket for client in [first, *others]], [], [], 0)[0]
            box.put("go")
            for client in [first, *others]:
                client.answers()
    feed(box, command, b"c", end=True)
    assert box.logs(command.id, follow=True).stdout == b"aabc"


def test_input_goes_on_after_a_caller_gave_up(box):
    command = start(box, f"{AWAIT_GO}; exec tr -d '\\0'", open_input=True)
    for _ in range(20):
        box.begin(input={"command": command.id, "data": bytes(20000)}).close()
    box.put("go")
    assert eventually(lambda: box.named("tr"))
    feed(box, command, b"last")
    assert code_of(feed, box, command, end=True) == "ok"
    assert box.logs(command.id, follow=True).stdout == b"last"


def test_a_terminal_is_fed_and_resized(box):
    command = start(box, "read _; stty size; cat", window={"rows": 1, "columns": 2}, **TERMINAL)
    assert command.terminal and command.takes_input
    feed(box, command, window={"rows": 30, "columns": 100})
    feed(box, command, b"\n", end=True)
    assert box.logs(command.id, follow=True).stdout == b"\r\n30 100\r\n"


def test_input_is_refused_where_it_is_not_open_and_only_then_recorded(box):
    closed, reading = start(box, "sleep 999"), start(box, "cat; sleep 999", open_input=True)
    feed(box, reading, b"x")
    feed(box, closed, end=True)
    assert box.records(operation="input") == []
    assert code_of(feed, box, closed, b"x") == "invalid_state"
    assert code_of(feed, box, reading, window={"rows": 1}) == "invalid_argument"
    box.call(pause={})
    assert code_of(feed, box, reading, b"x") == "invalid_state"
    box.call(resume={})
    feed(box, reading, end=True)
    assert code_of(feed, box, reading, b"x") == "invalid_state"
    with box.begin(exec=shell("cat", open_input=True)) as client:
        assert code_of(feed, box, client.receive().command, b"x") == "invalid_state"
    assert [record.command for record in box.records(operation="input")] == [1, 2, 2, 2, 3]


def test_a_follower_sends_no_input_in_chunks(box):
    with box.begin(exec=followed("cat", open_input=True)) as client:
        client.receive()
        client.send(chunk={"data": b"x"})
        with pytest.raises(Refused, match="the call `input`"):
            client.answers()


@pytest.mark.parametrize("streams", [{"open_input": True}, TERMINAL])
def test_an_approved_command_cannot_be_fed(limits, daemon, member, streams):
    limits("disk: 16MiB", "tools: [{tool: exec, action: ask}]")
    box = Box(member)
    with box.begin(exec=followed("sleep 999", **streams)) as client:
        approval = client.receive().approval
        with Client() as approver:
            approver.call(decide={"id": approval.id, "allow": True})
        command = client.receive().command
        assert not command.terminal and not command.takes_input
        assert code_of(feed, box, command, b"x") == "invalid_state"


def test_input_to_another_callers_command_is_recorded_once(box):
    command = start(box, "cat", open_input=True)
    token = box.call(add_token={}).token
    for data in (b"a", b"b"):
        box.call(token=token.secret, input={"command": command.id, "data": data})
        feed(box, command, data)
    feed(Box(existing=box.id), command, end=True)
    assert [(r.token, r.uid, r.command, r.outcome) for r in box.records(operation="input")] == [
        (token.id, box.caller.uid, command.id, "ok"), ("", 0, command.id, "ok")]
