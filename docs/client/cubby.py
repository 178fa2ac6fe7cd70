"""A small client of cubbyd's socket. docs/socket.md describes it, and the protocol.

It moves all data in frames, as a client in any language can, and makes a connection for each call.
`Cubby.call` reaches the operations that have no method here.
"""

import contextlib
import os
import socket
import struct
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

from proto.api_pb2 import Answer, Call, Chunk, Sandbox
from proto.channel_pb2 import FileEntry
from proto.command_pb2 import Exit, Output

SOCKET_PATH = "/run/cubby/cubby.sock"
CHUNK_SIZE = 256 * 1024


class CubbyError(Exception):
    """A refusal or a fault. `code` is a name such as "not_found"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code


class DaemonGone(CubbyError):
    """cubbyd went away during a call, which may or may not have taken effect."""

    def __init__(self) -> None:
        super().__init__("unavailable", "cubbyd went away before it had answered")


class Result(NamedTuple):
    """How a command ended, and what it wrote."""

    exit: Exit
    stdout: bytes
    stderr: bytes


def send(connection: socket.socket, call: Call) -> None:
    """Writes one frame."""
    packed = call.SerializeToString()
    connection.sendall(struct.pack(">I", len(packed)) + packed)


def receive(stream: BinaryIO) -> Answer:
    """Reads one frame, and raises the failure that it holds."""
    def read(size: int) -> bytes:
        with contextlib.suppress(ConnectionError):
            if len(data := stream.read(size)) == size:
                return data
        raise DaemonGone()

    answer = Answer.FromString(read(struct.unpack(">I", read(4))[0]))
    if answer.HasField("failure"):
        raise CubbyError(answer.failure.code, answer.failure.message)
    return answer


def upload(connection: socket.socket, source: BinaryIO) -> None:
    """Sends a file as chunks. If it cannot be read, the call is cancelled and nothing is kept."""
    try:
        while data := source.read(CHUNK_SIZE):
            send(connection, Call(chunk=Chunk(data=data)))
        send(connection, Call(chunk=Chunk(end=True)))
    except ConnectionError:
        pass  # The call is over, and its last answer says why.
    except BaseException:
        connection.shutdown(socket.SHUT_RDWR)
        raise


def gather(pieces: Iterable[Output], end: Exit) -> Result:
    """Sorts a command's output into its two streams."""
    streams = bytearray(), bytearray()
    for piece in pieces:
        streams[piece.is_error].extend(piece.data)
    return Result(end, *map(bytes, streams))


class Cubby:
    """Acts as the user, or with a token. A daemon that is down is given `patience` seconds."""

    def __init__(self, agent: str = "", path: str = SOCKET_PATH, patience: float = 30,
                 token: str = "") -> None:
        self.agent, self.path, self.patience, self.token = agent, path, patience, token

    def connect(self) -> socket.socket:
        """Opens a connection, as soon as there is a daemon."""
        deadline = time.monotonic() + self.patience
        while True:
            connection = socket.socket(socket.AF_UNIX)
            try:
                connection.connect(self.path)
                return connection
            except OSError as error:
                connection.close()
                if isinstance(error, PermissionError):
                    raise CubbyError("denied", "join the group cubby") from error
                if time.monotonic() >= deadline:
                    raise CubbyError("unavailable", "start cubbyd") from error
            time.sleep(0.1)

    def answers(self, source: BinaryIO | None = None, **fields: Any) -> Iterator[Answer]:
        """Makes a call from the fields of `Call`, sends `source` after it, and yields its answers.

        The iterator's next step, after an answer with `stored`, confirms that the archive is safe.
        """
        with self.connect() as connection, connection.makefile("rb") as stream:
            with contextlib.suppress(ConnectionError):
                send(connection, Call(agent=self.agent, token=self.token, **fields))
            # A thread, because answers may come, and must be read, while the upload goes on.
            sender = threading.Thread(target=source and upload, args=(connection, source))
            sender.start()
            try:
                while (answer := receive(stream)).more:
                    yield answer
                    if answer.stored:
                        send(connection, Call(chunk=Chunk(end=True)))
                yield answer
            finally:
                connection.shutdown(socket.SHUT_RDWR)
                sender.join()

    def call(self, source: BinaryIO | None = None, **fields: Any) -> Answer:
        """The same, with the answers merged into one: lists grow, and the last value wins."""
        whole = Answer()
        for answer in self.answers(source, **fields):
            whole.MergeFrom(answer)
        return whole

    def create(self, template: str = "", archive: BinaryIO | None = None) -> str:
        """Makes a sandbox, filled from a tar or a zip if there is one, and returns its id."""
        wanted = {"template": template, "import": archive is not None}
        return self.call(archive, create=wanted).sandbox.id

    def put(self, sandbox: str, path: str, content: BinaryIO) -> FileEntry:
        """Replaces a file atomically, or makes it."""
        return self.call(content, sandbox=sandbox, put={"path": path, "more": True}).entry

    def get(self, sandbox: str, path: str) -> bytes:
        """Reads a whole file."""
        return b"".join(part.data for part in self.answers(sandbox=sandbox, get={"path": path}))

    def run(self, sandbox: str, argv: Sequence[str], stdin: BinaryIO | None = None) -> Result:
        """Runs a command in the foreground."""
        wanted = {"argv": argv, "open_input": stdin is not None}
        answers = list(self.answers(stdin, sandbox=sandbox, exec=wanted))
        return gather((answer.output for answer in answers), answers[-1].command.exit)

    def start(self, sandbox: str, argv: Sequence[str]) -> int:
        """Starts a command in the background, and returns its id."""
        return self.call(sandbox=sandbox, exec={"argv": argv, "background": True}).command.id

    def follow(self, sandbox: str, command: int) -> Result:
        """Collects a background command's output until it ends, through any restart of cubbyd."""
        pieces: list[Output] = []
        while True:
            offset = pieces[-1].offset + len(pieces[-1].data) if pieces else 0
            wanted = {"command": command, "offset": offset, "follow": True}
            with contextlib.suppress(DaemonGone):
                for answer in self.answers(sandbox=sandbox, logs=wanted):
                    if answer.HasField("output"):
                        pieces.append(answer.output)
                return gather(pieces, answer.command.exit)

    def extend(self, sandbox: str, seconds: float) -> Sandbox:
        """Puts off the expiry."""
        return self.call(sandbox=sandbox, extend={"by_ms": round(seconds * 1000)}).sandbox

    def destroy(self, sandbox: str, out: BinaryIO | None = None) -> None:
        """Removes a sandbox; with `out`, a file, only once its workspace is there as a tar.gz."""
        wanted = {"export": {"format": "FILES_FORMAT_TAR_GZIP"}} if out else {}
        for answer in self.answers(sandbox=sandbox, destroy=wanted):
            if out:
                out.write(answer.data)
            if out and answer.stored:
                out.flush()
                os.fsync(out.fileno())
