"""Clients of the gateway and of `cubby mcp` that add as little time as Python can."""

import json
import re
import socket
import subprocess
import sys
import time
from typing import Any, Dict, Optional, Tuple

from timing import CUBBY

ADDRESS = ("127.0.0.1", 7080)
OPTIONS = ("--http", "127.0.0.1:7080")
REVISION = "2025-11-25"
LENGTH = re.compile(rb"\r\ncontent-length: (\d+)", re.I)


def tool_call(name: str, arguments: Dict[str, Any]) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call",
                       "params": {"name": name, "arguments": arguments}}).encode()


def check_tool(reply: bytes) -> None:
    if json.loads(reply).get("result", {"isError": True}).get("isError"):
        raise SystemExit(f"failed: {reply!r}")


class Web:
    """One connection. Each method gives the milliseconds for its request."""

    def __init__(self, token: str, host: str = "localhost",
                 address: Tuple[str, int] = ADDRESS) -> None:
        self.socket = socket.create_connection(address)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.headers = f"Host: {host}\r\nAuthorization: Bearer {token}\r\n"
        self.body = b""

    def head(self, method: str, target: str, size: int, more: str = "") -> bytes:
        return (f"{method} {target} HTTP/1.1\r\n{self.headers}{more}"
                f"Content-Length: {size}\r\n\r\n").encode()

    def receive(self) -> bytes:
        return self.socket.recv(1 << 16) or sys.exit("the gateway has gone")

    def read_reply(self, sink: Optional[int] = None) -> None:
        data = b""
        while b"\r\n\r\n" not in data:
            data += self.receive()
        head, _, self.body = data.partition(b"\r\n\r\n")
        length = LENGTH.search(head)
        if head[9:10] != b"2" or not length:
            raise SystemExit(f"failed: {data!r}")
        left = int(length[1]) - len(self.body)
        if sink is None:
            self.body += self.socket.recv(left, socket.MSG_WAITALL) if left else b""
            return
        buffer = memoryview(bytearray(1 << 20))
        with open(sink, "wb", 0, closefd=False) as out:
            out.write(self.body)
            while left:
                left -= out.write(buffer[:self.socket.recv_into(buffer) or sys.exit("cut short")])

    def ask(self, method: str, target: str, body: bytes = b"", more: str = "",
            sink: Optional[int] = None) -> float:
        request = self.head(method, target, len(body), more) + body
        began = time.perf_counter()
        self.socket.sendall(request)
        self.read_reply(sink)
        return (time.perf_counter() - began) * 1000

    def upload(self, target: str, source: int, size: int) -> None:
        self.socket.sendall(self.head("PUT", target, size))
        with open(source, "rb", closefd=False) as file:
            self.socket.sendfile(file)
        self.read_reply()

    def run(self, sandbox: str, **request: Any) -> float:
        elapsed = self.ask("POST", f"/v1/sandboxes/{sandbox}/exec", json.dumps(request).encode())
        if json.loads(self.body)["exit_code"] != 0:
            raise SystemExit(f"failed: {self.body!r}")
        return elapsed

    def tool(self, name: str, **arguments: Any) -> float:
        elapsed = self.ask("POST", "/mcp", tool_call(name, arguments),
                           "Content-Type: application/json\r\n"
                           "Accept: application/json, text/event-stream\r\n"
                           f"MCP-Protocol-Version: {REVISION}\r\n")
        check_tool(self.body)
        return elapsed


class Stdio:
    def __init__(self) -> None:
        self.process = subprocess.Popen([CUBBY, "mcp"], stdin=subprocess.PIPE,
                                        stdout=subprocess.PIPE)
        self.line(json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {
            "protocolVersion": REVISION, "capabilities": {},
            "clientInfo": {"name": "bench", "version": "1"}}}).encode())

    def line(self, request: bytes) -> Tuple[float, bytes]:
        assert self.process.stdin and self.process.stdout
        began = time.perf_counter()
        self.process.stdin.write(request + b"\n")
        self.process.stdin.flush()
        reply = self.process.stdout.readline()
        return (time.perf_counter() - began) * 1000, reply

    def tool(self, name: str, **arguments: Any) -> float:
        elapsed, reply = self.line(tool_call(name, arguments))
        check_tool(reply)
        return elapsed

    def close(self) -> None:
        self.process.communicate()
