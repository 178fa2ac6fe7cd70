"""`cubby top`."""

import json
import re
import signal

from box import Box, create
from harness import CUBBY, eventually, output, refused
from test_terminal import terminal  # noqa: F401

ENTER, LEAVE = b"\033[?1049h", b"\033[?1049l"
FAST = ("--interval", "100ms")


def busy_and_large(caller):
    busy = Box(caller, shared="busy")
    large = create(caller, "--agent", "eighteen letters: éé and more")
    busy.start("while :; do :; done")
    large.sh("head -c 30000000 /dev/zero >/dev/shm/large")
    return busy, large


def await_frame(screen, rows, wanted):
    """Reads on to a whole frame of that height whose text matches, and returns its lines."""
    def next_frame():
        shown = screen.expect(f"\033[{rows}H".encode()) + screen.expect(b"\033[m")
        lines = re.split(r"\033\[\d+H", "\033[1H" + shown.decode().rpartition("\033[1H")[2])[1:]
        lines = [re.sub(r"\033\[\d*[Km]", "", line) for line in lines]
        return re.search(wanted, "\n".join(lines), re.S) and lines
    lines = eventually(next_frame)
    assert lines, wanted
    return lines


def test_one_measurement_for_programs(daemon, member, neighbour, root):
    assert output(member.cubby("top", "--json")) == "[]\n"
    busy, large = busy_and_large(member)
    Box(member)
    theirs = Box(neighbour)
    theirs.sh("true")
    theirs.call(pause={})

    def measure():  # One that cubbyd is tending at that moment has no rates.
        rows = json.loads(output(member.cubby("top", "--json")))
        return all(row["cpu_percent"] is not None for row in rows) and rows
    first, second = eventually(measure)
    assert (first["id"], first["shared"], first["commands"]) == (busy.id, "busy", 1)
    assert 500 > first["cpu_percent"] > second["cpu_percent"] and second["sent_per_second"] == 0
    assert 30000000 < second["memory"] < second["memory_limit"] and second["id"] == large.id
    summary, titles, *rows = output(
        root.cubby("top", "--once", "--sort", "memory", *FAST)).splitlines()
    assert summary.startswith("2 running, 1 paused; commands 1") and "TENANT" in titles
    assert rows[0].split()[:3] == [large.id, member.name, "default"] and len(rows) == 3
    own = output(neighbour.cubby("top", "--once", *FAST))
    assert "paused" in own.splitlines()[2] and "TENANT" not in own and "\033" not in own
    for flags in (["--sort", "size"], ["--interval", "1ms"]):
        refused(member.cubby("top", *flags), "invalid_argument", flags[0], status=2)
    daemon.kill()
    refused(member.cubby("top"), "unavailable", status=1)


def test_a_stream_outlives_the_daemon(daemon, member):
    with member.start("top", "--json", *FAST) as top:
        try:
            assert top.stdout.readline() == "[]\n"
            daemon.kill()
            assert "unavailable" in top.stderr.readline()
            daemon.start()
            box = Box(member)
            box.sh("true")
            assert any(box.id in line for line in top.stdout)
        finally:
            top.kill()


def test_the_screen(daemon, member, terminal):  # noqa: F811
    _, large = busy_and_large(member)
    terminal.start(CUBBY, "top", *FAST)
    await_frame(terminal, 24, rf"By cpu.*SANDBOX.*\nbusy .*\n{large.id}")
    terminal.type(b"m")
    await_frame(terminal, 24, rf"By memory.*\n{large.id}.*\nbusy")
    terminal.type(b"r")
    await_frame(terminal, 24, rf"reversed.*\nbusy.*\n{large.id}")
    terminal.resize(4, 40)
    lines = await_frame(terminal, 4, r"1 more.*SANDBOX +(\w+ +)*CPU% +MEMORY")
    assert max(map(len, lines)) <= 40 and "TEMPLATE" not in lines[2]
    terminal.resize(24, 100)
    daemon.kill()
    await_frame(terminal, 24, "^Trying again: cubbyd")
    daemon.start()
    await_frame(terminal, 24, "^2 running")
    daemon.process.send_signal(signal.SIGSTOP)  # Keys work while it waits for an answer.
    try:
        terminal.type(b"q")
        terminal.expect(LEAVE)
        assert terminal.status() == 0 and terminal.modes() == terminal.first_modes
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def test_the_terminal_is_always_given_back(daemon, terminal):  # noqa: F811
    terminal.start(CUBBY, "top")
    await_frame(terminal, 24, "No sandbox is running")
    terminal.process.terminate()
    terminal.expect(LEAVE)
    assert terminal.status() == 143 and terminal.modes() == terminal.first_modes


def test_it_can_be_suspended(daemon, terminal):  # noqa: F811
    terminal.start("dash", "-i")
    terminal.type(b"cubby top\n")
    terminal.expect(ENTER)
    terminal.type(b"\x1a")
    assert LEAVE in terminal.expect(b"Stopped") and terminal.modes() == terminal.first_modes
    terminal.type(b"fg; echo status $?\n")
    terminal.expect(ENTER)
    terminal.type(b"\x03")
    assert LEAVE in terminal.expect(b"status 130") and terminal.modes() == terminal.first_modes
