"""E2B's published SDKs against a gateway, and its protocol as the Python SDK speaks it."""

import json
import os
import re
import shutil
import struct
import subprocess

from gateway import Reply
from harness import PATIENCE, TOP
from mcp import NODE

PACKAGES = ["e2b", "e2b-2.45"]
STREAM = {"Content-Type": "application/connect+json"}


def variables(gateway, key):
    return {"E2B_API_URL": gateway.url, "E2B_SANDBOX_URL": gateway.url, "E2B_API_KEY": key,
            "E2B_DOMAIN": "localhost"}


def run_suite(gateway, caller, name, package, **env):
    """Runs tests/node/e2b/NAME.mjs, in which every test must pass."""
    folder = shutil.copytree(TOP / "tests/node/e2b", gateway.log.with_name(f"suite-{name}"))
    (folder / "node_modules").symlink_to(NODE / "node_modules")
    result = subprocess.run(
        [NODE / "node", "--test-reporter=tap", f"{name}.mjs"], cwd=folder, text=True,
        stdout=subprocess.PIPE, timeout=20 * PATIENCE,
        env={"PATH": os.environ["PATH"], "E2B_PACKAGE": package, "PATIENCE": str(PATIENCE),
             **variables(gateway, gateway.token(caller)), **env})
    print(result.stdout)
    counts = dict(re.findall(r"^# (tests|pass) (\d+)$", result.stdout, re.M))
    assert result.returncode == 0 and counts["tests"] == counts["pass"] != "0"


def envelope(message, flags=0):
    text = message if isinstance(message, bytes) else json.dumps(message).encode()
    return struct.pack(">BI", flags, len(text)) + text


def envelopes(response):
    """A stream's messages as they come, down to the last, which is {} or {"error": …}."""
    assert response.status == 200, Reply(response)
    assert response.headers["Content-Type"] == STREAM["Content-Type"]
    flags = 0
    while flags == 0:
        flags, size = struct.unpack(">BI", response.read(5))
        yield json.loads(response.read(size))
    assert flags == 2 and response.read() == b""


def refused(reply, status, code, *words):
    """`code` is a number on the control plane and for a file's contents, and otherwise a name."""
    reply.refused(status, code, *words)
    assert reply.headers["Should-Retry"] == "false"


class Control:
    def __init__(self, gateway, key):
        self.gateway, self.key = gateway, key

    def __call__(self, method, path, /, body=None, headers=None, **query):
        return self.gateway.request(method, path, None, body,
                                    {"X-API-Key": self.key, **(headers or {})}, **query)

    def create(self, **body):
        return Remote(self, self("POST", "/sandboxes", {"templateID": "base", **body}).json(201))


class Remote:
    """One sandbox's data plane."""

    def __init__(self, control, created):
        self.control, self.gateway, self.created = control, control.gateway, created
        self.id = created["sandboxID"]
        self.headers = {"E2b-Sandbox-Id": self.id, "E2b-Sandbox-Port": "49983",
                        "X-Access-Token": created["envdAccessToken"]}

    def request(self, method, path, /, body=None, headers=None, **query):
        return self.gateway.request(method, path, None, body, {**self.headers, **(headers or {})},
                                    **query)

    def unary(self, procedure, message, headers=None):
        return self.request("POST", "/" + procedure, message, headers)

    def stream(self, procedure, body, headers=None):
        """Yields as envelopes() does. Closing the generator hangs up."""
        connection = self.gateway.connection()
        try:
            connection.request("POST", "/" + procedure,
                               envelope(body) if isinstance(body, dict) else body,
                               {**self.headers, **STREAM, **(headers or {})})
            yield from envelopes(connection.getresponse())
        finally:
            connection.close()
