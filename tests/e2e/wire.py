"""Speaking to the launcher and init directly, as a caller that does not use `cubby` would."""

import fcntl
import functools
import os
import socket
import struct
import subprocess

from google.protobuf import descriptor_pb2, message_factory

from harness import LAUNCHER, PATIENCE, TOP


@functools.cache
def messages():
    packed = subprocess.check_output(["protoc", "--include_imports", "-o/dev/stdout",
                                      "proto/launcher.proto", "proto/init.proto",
                                      "proto/api.proto", "proto/image.proto",
                                      "proto/egress.proto", "proto/state.proto"], cwd=TOP)
    return message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(packed).file)


def frame(kind, **fields):
    packed = messages()[kind](**fields).SerializeToString()
    return struct.pack(">I", len(packed)) + packed


def receive(channel, kind):
    """Returns the next message and its descriptors."""
    channel.settimeout(PATIENCE)
    header, fds, _, _ = socket.recv_fds(channel, 4, 16)
    assert len(header) == 4, "the peer has gone"
    size, packed = struct.unpack(">I", header)[0], b""
    while len(packed) < size:
        part = channel.recv(size - len(packed))
        assert part, "the peer has gone"
        packed += part
    return messages()[kind].FromString(packed), fds


class Launcher:
    """One launcher, started by `caller`. `prepare` is given its end of the socket first."""

    def __init__(self, caller, program=LAUNCHER, prepare=lambda theirs: None):
        self.channel, theirs = socket.socketpair()
        self.fds = []

        def place_channel():
            os.dup2(theirs.fileno(), 3)
            fcntl.fcntl(3, fcntl.F_SETFD, 0)
        with theirs:
            prepare(theirs)
            self.process = subprocess.Popen([program], **caller.options(
                stdout=None, stderr=None, close_fds=False, preexec_fn=place_channel))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()
        for fd in self.fds:
            os.close(fd)
        self.process.poll()  # The keeper of a workspace in memory stays.

    def send(self, data, fds=()):
        socket.send_fds(self.channel, [data], fds)

    def reply(self):
        reply, fds = receive(self.channel, "Reply")
        self.fds += fds
        return reply

    def ask(self, fds=(), **request):
        self.send(frame("Request", **request), fds)
        return self.reply()

    def create(self, fds=(), **fields):
        return self.ask(fds, create={"template": "default", **fields})


def keep_workspace(caller):
    """Makes a sandbox, ends it keeping its workspace, and returns its id."""
    with Launcher(caller) as launcher:
        made = launcher.create().sandbox.id
        assert not launcher.ask(finish={"keep": True}).failure.code
    return made
