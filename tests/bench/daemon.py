"""A running cubbyd, and a client of its socket that adds as little time as Python can."""

import contextlib
import os
import socket
import struct
import subprocess
import sys
import time
from typing import Any, Callable, Iterator, List, Sequence, Tuple

from timing import SCRATCH, apply_policy, schema

SOCKET = "/run/cubby/cubby.sock"
MORE = b"\x08\x01"  # How an answer that is not the last begins.


class Client:
    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(SOCKET)
        self.api = schema("api")

    def pack(self, **call: Any) -> bytes:
        packed = self.api.Call(**call).SerializeToString()
        return struct.pack(">I", len(packed)) + packed

    def send(self, **call: Any) -> None:
        self.socket.sendall(self.pack(**call))

    def exchange(self, **call: Any) -> Tuple[float, Any]:
        """The milliseconds for a call, less Python's own packing and parsing; and its answer."""
        frame, data = self.pack(**call), b""
        began = time.perf_counter()
        self.socket.sendall(frame)
        while True:
            end = 4 + int.from_bytes(data[:4], "big")
            if len(data) < end:
                data += self.socket.recv(1 << 16) or sys.exit("the daemon has gone")
            elif data.startswith(MORE, 4, end):
                data = data[end:]
            else:
                return (time.perf_counter() - began) * 1000, self.parse(data[4:])

    def parse(self, packed: bytes) -> Any:
        answer = self.api.Answer.FromString(packed)
        if answer.HasField("failure") or answer.command.exit.exit_code != 0:
            raise SystemExit(f"failed: {answer}")
        return answer

    def receive(self) -> Tuple[Any, List[int]]:
        header, fds, _, _ = socket.recv_fds(self.socket, 4, 4)
        size = struct.unpack(">I", header)[0]
        return self.parse(self.socket.recv(size, socket.MSG_WAITALL) if size else b""), fds

    def last_answer(self) -> Any:
        while (answer := self.receive()[0]).more:
            pass
        return answer

    def call(self, **call: Any) -> Any:
        self.send(**call)
        return self.last_answer()

    def create(self, template: str) -> str:
        return self.call(create={"template": template}).sandbox.id

    def run(self, sandbox: str, *argv: str) -> float:
        return self.exchange(sandbox=sandbox, exec={"argv": argv})[0]

    def started(self, template: str) -> str:
        sandbox = self.create(template)
        self.run(sandbox, "true")
        return sandbox

    def destroy_all(self) -> None:
        self.send(list={})
        ids = []
        while (answer := self.receive()[0]).more:
            ids += [sandbox.id for sandbox in answer.sandboxes]
        for sandbox in ids:
            self.call(sandbox=sandbox, destroy={})

    def pour(self, fd: int, pipe: int) -> None:
        """Moves all of a file into a pipe, or all of a pipe into a file."""
        while os.splice(fd, pipe, 1 << 20):
            pass

    def put(self, sandbox: str, path: str, source: int) -> None:
        self.send(sandbox=sandbox, descriptors=True, put={"path": path, "more": True})
        pipe = self.receive()[1][0]
        self.pour(source, pipe)
        os.close(pipe)
        self.call(chunk={"end": True})

    def get(self, sandbox: str, path: str, target: int) -> None:
        self.send(sandbox=sandbox, descriptors=True, get={"path": path})
        pipe = self.receive()[1][0]
        self.pour(pipe, target)
        os.close(pipe)
        self.last_answer()


def stopwatch(action: Callable[..., object], *args: Any, **keywords: Any) -> float:
    began = time.perf_counter()
    action(*args, **keywords)
    return (time.perf_counter() - began) * 1000


@contextlib.contextmanager
def serving(options: Sequence[str] = ()) -> Iterator[Client]:
    """Its sandboxes outlive it."""
    with open(SCRATCH / "cubbyd.log", "a") as log, \
            subprocess.Popen(["/usr/local/bin/cubbyd", *options], stderr=log) as daemon:
        try:
            while not os.path.exists(SOCKET) and daemon.poll() is None:
                time.sleep(0.01)
            time.sleep(0.1)
            client = Client()
            client.call(whoami={})
            yield client
        finally:
            daemon.terminate()


@contextlib.contextmanager
def running(warm: int = 0, options: Sequence[str] = ()) -> Iterator[Client]:
    """With `warm`, the three templates with that word in their names have pools of that size."""
    apply_policy(warm)
    with serving(options) as client:
        try:
            yield client
        finally:
            Client().destroy_all()
