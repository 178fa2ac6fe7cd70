"""
Runs `cubby` one system call at a time, so that a test can look, kill or fail a call at an exact
moment. A seccomp listener does it: root can add one that setuid survives, unlike a debugger.
"""

import collections
import contextlib
import ctypes
import errno
import fcntl
import os
import select
import socket
import struct
import subprocess
import tempfile

from harness import CUBBY, PATIENCE, status
from probe import LIBC, NUMBERS

NAMES = {number: name for name, number in NUMBERS.items()}
RECEIVE, RESPOND = 0xc0502100, 0xc0182101
CONTINUE = 1
HANDOVER_FD = 987

# Every call waits for the listener, but the one that hands the listener over.
FILTER = b"".join(struct.pack("HBBI", *instruction) for instruction in (
    (0x20, 0, 0, 16),           # Load the first argument.
    (0x15, 0, 1, HANDOVER_FD),  # If it is this,
    (0x06, 0, 0, 0x7fff0000),   # allow;
    (0x06, 0, 0, 0x7fc00000)))  # otherwise ask.

# `role` is cli, launcher (with its helpers and workers), init or command. `count` is how many
# calls of this name that role has made before.
Step = collections.namedtuple("Step", "role name count pid args")


def submit(handover):
    """From here each of this process's calls waits for the listener, which goes to `handover`."""
    handover = socket.socket(fileno=os.dup2(handover.fileno(), HANDOVER_FD, inheritable=False))
    program = ctypes.create_string_buffer(FILTER)
    listener = LIBC.syscall(NUMBERS["seccomp"], 1, 8,
                            struct.pack("HP", len(FILTER) // 8, ctypes.addressof(program)))
    socket.send_fds(handover, [b"x"], [listener])


def become_cubby(caller, args, handover, streams):
    options = caller.options()
    os.chdir(options["cwd"])
    for target, fd in enumerate((os.open(os.devnull, os.O_RDONLY), *streams)):
        os.dup2(fd, target)
    submit(handover)
    os.setgroups(caller.groups)
    os.setgid(caller.gid)
    os.setuid(caller.uid)
    os.execve(CUBBY, [CUBBY, *map(str, args)], options["env"])


def role_of(pid):
    ids = status(pid).get("NSpid", "").split()
    if len(ids) <= len(status("self")["NSpid"].split()):
        return "launcher"
    return "init" if ids[-1] == "1" else "command"


def serve(listener, cli, at_step):
    """The listener hangs up before the last process has closed its files and let go of locks."""
    pidfds = []
    try:
        result = answer_all(listener, cli, at_step, pidfds)
        ended = select.poll()
        for pidfd in pidfds:
            ended.register(pidfd, select.POLLIN)
            assert ended.poll(PATIENCE * 1000)
            ended.unregister(pidfd)
        return result
    finally:
        for pidfd in pidfds:
            os.close(pidfd)


def answer_all(listener, cli, at_step, pidfds):
    roles, counts, steps = {cli: "cli"}, collections.Counter(), []
    exited = os.pidfd_open(cli)
    events = select.poll()
    events.register(listener, select.POLLIN)
    events.register(exited, select.POLLIN)
    code = None
    while True:
        ready = dict(events.poll(PATIENCE * 1000))
        assert ready and ready.get(listener) != select.POLLNVAL, f"hung after {steps[-3:]}"
        if exited in ready:
            events.unregister(exited)
            os.close(exited)
            code = os.waitstatus_to_exitcode(os.waitpid(cli, 0)[1])
        if ready.get(listener, 0) & select.POLLHUP and code is not None:
            return code, steps
        if not ready.get(listener, 0) & select.POLLIN:
            continue
        try:
            notice = fcntl.ioctl(listener, RECEIVE, bytes(80))
        except FileNotFoundError:
            continue  # Killed or interrupted since.
        token, pid, _, number, _, _, *args = struct.unpack("QIIiIQ6Q", notice)
        if pid not in roles:
            roles[pid] = role_of(pid)
            with contextlib.suppress(OSError):  # It is a thread, or has gone.
                pidfds.append(os.pidfd_open(pid))
        kind = roles[pid], NAMES.get(number)
        steps.append(Step(*kind, counts[kind], pid, args))
        counts[kind] += 1
        error = at_step(steps[-1]) or 0
        try:
            fcntl.ioctl(listener, RESPOND,
                        struct.pack("QqiI", token, 0, -error, 0 if error else CONTINUE))
        except OSError as failure:
            assert failure.errno == errno.ENOENT


def run(caller, args, at_step=lambda step: None):
    """
    Calls at_step before each system call, which fails if that returns an errno. Returns once all
    that `cubby` started has ended, with the result and its `steps`.
    """
    ours, theirs = socket.socketpair()
    with ours, theirs, tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        cli = os.fork()
        if cli == 0:
            try:
                become_cubby(caller, args, theirs, (out.fileno(), err.fileno()))
            finally:
                os._exit(99)
        theirs.close()
        listener = socket.recv_fds(ours, 1, 1)[1][0]
        try:
            code, steps = serve(listener, cli, at_step)
        finally:
            os.close(listener)
        out.seek(0)
        err.seek(0)
        result = subprocess.CompletedProcess(args, code, out.read(), err.read())
    result.steps = steps
    return result
