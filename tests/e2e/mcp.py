"""Plain MCP clients for both transports, and running the scripts that use the official ones."""

import contextlib
import itertools
import json
import os
import shutil
import subprocess
import threading

from gateway import Reply
from harness import PATIENCE, TOP

NODE = TOP / os.environ.get("BUILD", "build") / "node"
STATELESS = "2026-07-28"
META = {"io.modelcontextprotocol/protocolVersion": STATELESS,
        "io.modelcontextprotocol/clientCapabilities": {}}
IDS = itertools.count(1)


def message(method, **params):
    return {"jsonrpc": "2.0", "id": next(IDS), "method": method, "params": params}


def tool_call(name, meta=None, **arguments):
    return message("tools/call", name=name, arguments=arguments, _meta=meta or {})


def cancellation(request):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled",
            "params": {"requestId": request["id"]}}


class Result:
    def __init__(self, reply):
        assert "result" in reply, reply
        self.whole = reply["result"]
        self.failed, self.content = self.whole["isError"], self.whole["content"]
        self.data = self.whole.get("structuredContent")
        self.texts = [block["text"] for block in self.content if block["type"] == "text"]
        self.text = "\n".join(self.texts)

    def __repr__(self):
        return repr(self.whole)[:2000]

    def refused(self, code, *words):
        assert self.failed and self.text.startswith(code + ": "), self
        assert all(word in self.text for word in words), self
        assert "`cubby " not in self.text and " --" not in self.text, self


class Session:
    """`sandbox`, once it is set, goes with every call."""
    sandbox = None

    def prepare(self, name, meta=None, **arguments):
        return tool_call(name, meta, **{"sandbox": self.sandbox, **arguments}
                         if self.sandbox else arguments)

    def attempt(self, name, **arguments):
        return Result(self.ask(self.prepare(name, **arguments)))

    def use(self, name, **arguments):
        result = self.attempt(name, **arguments)
        assert not result.failed, result
        return result

    def create(self, **arguments):
        self.sandbox = None
        self.sandbox = self.use("create_sandbox", **arguments).data["id"]
        return self.sandbox

    def sh(self, command):
        data = self.use("exec", command=command).data
        assert data["exit_code"] == 0, data
        return data["stdout"]

    def tools(self):
        return {tool["name"]: tool for tool in self.ask(message("tools/list"))["result"]["tools"]}


def watched(process):
    """Kills it in the end, so that a test that waits for a line fails and does not hang."""
    timer = threading.Timer(3 * PATIENCE, process.kill)
    timer.daemon = True
    timer.start()
    process.watchdog = timer
    return process


class Streams(Session):
    def __init__(self, caller, *flags, **env):
        self.process = watched(caller.start("mcp", *flags, stdin=subprocess.PIPE, binary=True,
                                            env=env))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.watchdog.cancel()
        with self.process:
            self.process.kill()

    def send(self, *lines):
        for line in lines:
            self.process.stdin.write(line if isinstance(line, bytes)
                                     else json.dumps(line).encode() + b"\n")
        self.process.stdin.flush()

    def receive(self):
        return json.loads(self.process.stdout.readline().decode())

    def ask(self, request):
        self.send(request)
        reply = self.receive()
        assert isinstance(request, bytes) or reply["id"] == request["id"], reply
        return reply


class Http(Session):
    def __init__(self, gateway, token, path="/mcp", **headers):
        self.gateway, self.path = gateway, path
        self.headers = {"Content-Type": "application/json",
                        "Accept": "application/json, text/event-stream",
                        **({"Authorization": f"Bearer {token}"} if token else {}), **headers}

    def begin(self, body, headers=None):
        """Returns the connection, with the reply unread."""
        connection = self.gateway.connection()
        connection.request("POST", self.path, body if isinstance(body, bytes) else json.dumps(body),
                           {**self.headers, **(headers or {})})
        return contextlib.closing(connection)

    def post(self, body, headers=None):
        with self.begin(body, headers) as connection:
            return Reply(connection.getresponse())

    def ask(self, request):
        return self.post(request, {"Accept": "application/json"}).json(200)


def events(response):
    """The messages of a stream, as they come. A comment is None."""
    assert response.headers["Content-Type"] == "text/event-stream"
    for line in response:
        if line.strip():
            yield json.loads(line.removeprefix(b"data: ")) if line != b":\n" else None


def start_node(folder, script, **env):
    """Runs a copy of the script in `folder`, from where it finds the packages."""
    (folder / "node_modules").symlink_to(NODE / "node_modules")
    return watched(subprocess.Popen([NODE / "node", shutil.copy(TOP / script, folder)], cwd=folder,
                                    env={"PATH": os.environ["PATH"], **env}, text=True,
                                    stdin=subprocess.PIPE, stdout=subprocess.PIPE))


def finish(process):
    printed = process.communicate()[0]
    process.watchdog.cancel()
    assert process.returncode == 0, printed
    return printed
