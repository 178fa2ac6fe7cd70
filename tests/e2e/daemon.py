"""Starting and killing cubbyd, and speaking to its socket as any protobuf client would."""

import ctypes
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import wire
from harness import eventually

CUBBYD = "/usr/local/bin/cubbyd"
LIBC = ctypes.CDLL(None)
SOCKET = "/run/cubby/cubby.sock"
DAEMON_STATE = Path("/var/lib/cubby/daemon")


class Refused(Exception):
    def __init__(self, failure):
        super().__init__(f"{failure.code}: {failure.message}")
        self.code, self.message = failure.code, failure.message


def set_thread_ids(uid, gid, groups):
    """The effective ones. The C library would set them in every thread, under its feet."""
    setgroups, setresuid, setresgid = {"x86_64": (116, 117, 119),
                                       "aarch64": (159, 147, 149)}[os.uname().machine]
    for call in [(setresuid, -1, 0, -1),
                 (setgroups, len(groups), (ctypes.c_uint32 * len(groups))(*groups)),
                 (setresgid, -1, gid, -1), (setresuid, -1, uid, -1)]:
        assert LIBC.syscall(*call) == 0


class Client:
    """One connection, as `caller` if that is given."""

    def __init__(self, caller=None):
        self.socket = socket.socket(socket.AF_UNIX)
        self.fds = []
        groups = os.getgroups()
        try:
            if caller:
                set_thread_ids(caller.uid, caller.gid, caller.groups)
            self.socket.connect(SOCKET)
        except OSError:
            self.socket.close()
            raise
        finally:
            set_thread_ids(0, 0, groups)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.socket.close()
        while self.fds:
            os.close(self.fds.pop())

    def send(self, fds=(), **call):
        frame = wire.frame("Call", **call)
        self.socket.sendall(frame[socket.send_fds(self.socket, [frame], fds) if fds else 0:])

    def receive(self):
        """The next answer. Its descriptors are added to self.fds."""
        answer, fds = wire.receive(self.socket, "Answer")
        self.fds += fds
        if answer.HasField("failure"):
            raise Refused(answer.failure)
        return answer

    def answers(self):
        """All that are left of the call under way."""
        answers = [self.receive()]
        while answers[-1].more:
            answers.append(self.receive())
        return answers

    def call(self, fds=(), **call):
        """Makes a call, and returns its last answer."""
        self.send(fds, **call)
        return self.answers()[-1]

    def sandboxes(self):
        self.send(list={})
        return [sandbox for answer in self.answers() for sandbox in answer.sandboxes]


def records(caller=None, **filters):
    """The audit records that `caller` may see."""
    with Client(caller) as client:
        client.send(audit=filters)
        return [record for answer in client.answers() for record in answer.records]


class Daemon:
    def __init__(self, log):
        self.log, self.process, self.options = log, None, []

    def start(self):
        with open(self.log, "a") as log:
            self.process = subprocess.Popen([CUBBYD, *self.options], stdin=subprocess.DEVNULL,
                                            stdout=log, stderr=log)
        assert eventually(lambda: self.process.poll() is not None or self.listens())
        assert self.process.poll() is None, self.log.read_text()

    @staticmethod
    def listens():
        try:
            with Client() as client:
                client.call()
        except Refused:  # It names no operation.
            return True
        except (OSError, AssertionError):
            return False

    def kill(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        status, self.process = self.process.wait(), None
        return status

    def restart(self):
        self.kill()
        self.start()

    def close(self):
        """Destroys every sandbox, and fails if the daemon had died by itself."""
        crashed = self.process and self.process.poll()
        try:
            if not self.process or crashed:
                self.start()
            with Client() as client:
                for sandbox in client.sandboxes():
                    for agent in sandbox.attached:
                        client.call(sandbox=sandbox.id, agent=agent, detach={})
                    try:
                        client.call(sandbox=sandbox.id, destroy={})
                    except Refused as refusal:
                        assert refusal.code == "not_found"  # Its retention has just ended.
        finally:
            status = self.kill(signal.SIGTERM)
            shutil.rmtree(DAEMON_STATE)
            print(self.log.read_text())
        assert not crashed and status == 0, (crashed, status)
