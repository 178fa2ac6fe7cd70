"""One long-lived sandbox: calls on it over the socket, and its processes as the host sees them."""

import contextlib
import glob
import io
import os
import tarfile
import types

from daemon import Client, Refused
from harness import children, eventually, output, processes, read

STATES = ["stopped", "running", "paused", "expired", "lost"]
REASONS = ["exited", "signaled", "timeout", "out_of_memory", "lost"]


def shell(script, **options):
    return {"argv": ["sh", "-c", script], **options}


def outcome(answers):
    """What the answers to exec or logs say about the command."""
    def stream(is_error):
        return b"".join(a.output.data for a in answers if a.output.is_error == is_error)
    command = answers[-1].command
    return types.SimpleNamespace(id=command.id, exit=command.exit, status=command.exit.exit_code,
                                 reason=REASONS[command.exit.reason], stdout=stream(False),
                                 stderr=stream(True))


def code_of(function, *args, **keywords):
    """The code with which a call fails, or "ok"."""
    try:
        function(*args, **keywords)
    except Refused as refusal:
        return refusal.code
    return "ok"


def is_alive(pid):
    return read(f"/proc/{pid}/stat").rpartition(") ")[2][:1] not in ("", "Z")


def kill(*pids, number=9):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def holds(pid, name):
    for fd in glob.glob(f"/proc/{pid}/fd/*"):
        with contextlib.suppress(OSError):
            if name in os.readlink(fd):
                return True
    return False


class Box:
    def __init__(self, caller=None, existing=None, **create):
        self.caller, self.id = caller, existing or ""
        self.id = existing or self.call(create=create).sandbox.id

    def begin(self, **call):
        """Sends a call on a connection of its own, and returns that."""
        client = Client(self.caller)
        client.send(sandbox=self.id, **call)
        return client

    def answers(self, **call):
        with self.begin(**call) as client:
            return client.answers()

    def call(self, **call):
        return self.answers(**call)[-1]

    def view(self):
        return self.call(inspect={}).sandbox

    def state(self):
        return STATES[self.view().state]

    def run(self, script, **options):
        return outcome(self.answers(exec=shell(script, **options)))

    def sh(self, script):
        """The output of a script that must succeed."""
        result = self.run(script)
        assert result.status == 0, result
        return result.stdout.decode()

    def start(self, script, **options):
        return self.call(exec=shell(script, background=True, **options)).command.id

    def logs(self, command, **options):
        return outcome(self.answers(logs={"command": command, **options}))

    def wait(self, command):
        return outcome(self.answers(wait={"command": command}))

    def commands(self):
        return {command.id: command for answer in self.answers(commands={})
                for command in answer.commands}

    def put(self, path, data=b"", **options):
        return self.call(put={"path": path, "data": data, **options})

    def get(self, path, **options):
        return b"".join(answer.data for answer in self.answers(get={"path": path, **options}))

    def export(self):
        packed = b"".join(answer.data for answer in self.answers(export={}))
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            return {file.name: archive.extractfile(file).read() for file in archive if file.isreg()}

    def records(self, **filters):
        return [record for answer in self.answers(audit=filters) for record in answer.records]

    def keeper(self):
        def only_one():
            found = [pid for pid in processes("cubby-launcher") if holds(pid, self.id)]
            return len(found) == 1 and found[0]
        pid = eventually(only_one)
        assert pid
        return pid

    def helpers(self, program):
        return list(set(children(self.keeper())) & set(processes(program)))

    def init(self):
        pid, = self.helpers("cubby-init")
        return pid

    def named(self, name):
        """The pids of its processes with this name."""
        pids = [self.init()]
        for pid in pids:
            pids += children(pid)
        return [pid for pid in pids if read(f"/proc/{pid}/comm") == name + "\n"]


def create(caller, *flags):
    """A sandbox that the command line makes."""
    return Box(caller, existing=output(caller.cubby("create", *flags)).strip())
