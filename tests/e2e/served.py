"""A server for a sandbox to run: `served.py ADDRESS PORT`. Its replies are the test's to choose."""

import hashlib
import json
import os
import socket
import socketserver
import sys
import urllib.parse
from pathlib import Path

SOURCE = Path(__file__).read_bytes()
BLOCK = bytes(range(256)) * 4096


def start(box, port=8000, address="127.0.0.1"):
    """Runs it in a sandbox, and returns the command's id once it listens."""
    box.put("served.py", SOURCE)
    return launch(box, f"exec python3 served.py {address} {port}")


def launch(box, script):
    """Starts a command in the background, and waits for its first output."""
    command = box.start(script)
    with box.begin(logs={"command": command, "follow": True}) as client:
        assert client.receive().output.data.startswith(b"ready")
    return command


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        first = self.rfile.readline()
        if b" HTTP/" not in first:  # All of it back, once it has ended.
            return self.wfile.write(first + self.rfile.read())
        self.line, self.headers = first.decode().strip(), []
        while line := self.rfile.readline().decode().strip():
            self.headers.append(line.split(": ", 1))
        path, _, query = self.line.split()[1].partition("?")
        getattr(self, "at_" + path[1:], self.at_echo)(
            urllib.parse.unquote_to_bytes(query).replace(b"<NUL>", b"\0"))

    def body(self):
        headers = dict(self.headers)
        if "Transfer-Encoding" not in headers:
            return self.rfile.read(int(headers.get("Content-Length", 0)))
        parts = []
        while size := int(self.rfile.readline(), 16):
            parts.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(parts)

    def at_echo(self, _):
        body = self.body()
        seen = json.dumps({"line": self.line, "headers": self.headers, "size": len(body),
                           "sha256": hashlib.sha256(body).hexdigest()}).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"
                         b"Content-Length: %d\r\n\r\n%s" % (len(seen), seen))

    def at_say(self, text):
        self.wfile.write(text)

    def at_hold(self, text):
        """Says it, and then reads nothing and keeps the connection until `at_release`."""
        self.wfile.write(text)
        self.wfile.write(self.server.released[0].recv(1000))

    def at_release(self, text):
        self.server.released[1].send(text)
        self.at_echo(text)

    def at_stay(self, text):
        """Says it, and leaves a file when the connection has ended."""
        self.wfile.write(text)
        try:
            self.rfile.read()
        finally:
            Path("gone").touch()

    def at_blocks(self, count):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (int(count) << 20))
        for _ in range(int(count)):
            self.wfile.write(BLOCK)

    def at_wide(self, count):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nWide: " + b"x" * int(count) + b"\r\n\r\n")

    def at_variable(self, name):
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + os.environb[name])


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True


if __name__ == "__main__":
    Server.address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
    with Server((sys.argv[1], int(sys.argv[2])), Handler) as server:
        server.released = socket.socketpair()
        print("ready", flush=True)
        server.serve_forever()
