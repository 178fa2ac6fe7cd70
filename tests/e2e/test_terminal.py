"""`cubby run` on a terminal."""

import fcntl
import os
import select
import struct
import subprocess
import termios

import pytest

from harness import CUBBY, PATIENCE, eventually


class Terminal:
    def __init__(self, caller):
        self.caller, self.seen, self.process = caller, b"", None
        self.outer, self.inner = os.openpty()
        self.resize(24, 100)
        self.first_modes = self.modes()

    def start(self, *argv, **overrides):
        streams = {"stdin": self.inner, "stdout": self.inner, "stderr": self.inner, **overrides}
        self.process = subprocess.Popen(argv, **self.caller.options(
            env={"TERM": "vt100", "PS1": "host> "}, start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(self.inner, termios.TIOCSCTTY, 0), **streams))

    def run(self, script, **overrides):
        self.start(CUBBY, "run", "--", "bash", "-c", script, **overrides)

    def resize(self, rows, columns):
        fcntl.ioctl(self.outer, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def modes(self):
        return termios.tcgetattr(self.inner)

    def await_raw_mode(self):
        assert eventually(lambda: not self.modes()[3] & termios.ISIG)

    def type(self, keys):
        os.write(self.outer, keys)

    def expect(self, text):
        """Returns all that was shown up to and with the text."""
        while text not in self.seen:
            assert select.select([self.outer], [], [], PATIENCE)[0], self.seen
            self.seen += os.read(self.outer, 65536)
        before, _, self.seen = self.seen.partition(text)
        return before + text

    def status(self):
        return self.process.wait(PATIENCE)


@pytest.fixture
def terminal(member):
    made = Terminal(member)
    yield made
    made.process.kill()
    made.process.communicate()
    os.close(made.outer)
    os.close(made.inner)


def test_the_command_gets_a_terminal_of_its_own(terminal):
    terminal.run("[ -t 0 -a -t 1 -a -t 2 ] && echo $TERM $(stat -Lc %d /dev/stdin) end >/dev/tty")
    name, device, _ = terminal.expect(b"end\r\n").split()
    assert name == b"vt100" and int(device) != os.fstat(terminal.inner).st_dev
    assert terminal.status() == 0


def test_keys_are_echoed_once_and_the_modes_are_restored(terminal):
    terminal.run("read line; echo \"[$line]\"")
    terminal.await_raw_mode()
    terminal.type(b"hello\r")
    assert terminal.expect(b"]\r\n") == b"hello\r\n[hello]\r\n"
    assert terminal.status() == 0
    assert terminal.modes() == terminal.first_modes


def test_resizing_reaches_the_command(terminal):
    terminal.run("trap 'stty size; exit' WINCH; stty size; while :; do sleep 0.02; done")
    terminal.expect(b"24 100")
    terminal.resize(50, 132)
    terminal.expect(b"50 132")
    assert terminal.status() == 0


def test_ctrl_c_interrupts_and_ctrl_d_ends_input(terminal):
    terminal.run("cat; echo ended; exec sleep 99")
    terminal.await_raw_mode()
    terminal.type(b"\x04")
    terminal.expect(b"ended")
    terminal.type(b"\x03")
    assert terminal.status() == 130
    assert terminal.modes() == terminal.first_modes


def test_an_interactive_shell_has_job_control(terminal):
    terminal.start(CUBBY, "run", "-e", "PS1=inside> ", "bash", "--norc")
    terminal.expect(b"inside> ")
    terminal.type(b"sh -c 'echo wait$((1+1)); exec sleep 99'\r")
    terminal.expect(b"wait2")
    terminal.type(b"\x1a")
    terminal.expect(b"Stopped")
    terminal.type(b"disown %1; exit 5\r")
    assert terminal.status() == 5


def test_no_output_is_lost_when_the_command_ends(terminal):
    terminal.run("seq 50000")
    assert terminal.expect(b"\n50000\r\n").split() == [b"%d" % n for n in range(1, 50001)]


def test_a_piped_stream_stays_exact_and_the_terminal_stays_cooked(terminal):
    terminal.run("echo ready >&2; cat; printf 'a\\nb'", stdout=subprocess.PIPE, binary=True)
    assert terminal.expect(b"\n") == b"ready\r\n"
    assert terminal.modes() == terminal.first_modes
    terminal.type(b"typed\r\x04")
    assert terminal.process.stdout.read() == b"typed\na\nb"
    assert terminal.expect(b"\n") == b"typed\r\n" and terminal.seen == b""


def test_a_background_job_neither_stops_nor_takes_the_keys(terminal):
    terminal.start("bash", "--norc")
    terminal.expect(b"host> ")
    terminal.type(b"cubby run sh -c 'echo up$((1)); read a; echo got $a' &\r")
    terminal.expect(b"up1")
    terminal.type(b"jobs\r")
    assert b"Running" in terminal.expect(b"got $a' &")
    terminal.type(b"fg\r")
    terminal.await_raw_mode()
    terminal.type(b"it\r")
    terminal.expect(b"got it")


def test_a_slow_transfer_shows_progress_on_a_terminal_alone(terminal, member):
    member.write({"big/file": bytes(40 << 20)})
    slowly = "tar c big | (for i in $(seq 20); do head -c 1M; sleep 0.06; done; cat)"
    script = f"cubby run --in <({slowly}) -- echo ran"
    terminal.start("bash", "-c", script)
    shown = terminal.expect(b"ran\r\n")
    assert b"Importing " in shown and b"MiB" in shown and shown.endswith(b"\r\x1b[Kran\r\n")
    assert member.host("bash", "-c", script).stderr == ""
