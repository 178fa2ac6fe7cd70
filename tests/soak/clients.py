"""
The same operations by socket and by HTTP. Given `hang_up`, a client waits that many seconds after
it has sent its request, or half of its upload, and goes.
"""

import contextlib
import json
import time
import urllib.parse

import daemon
from gateway import Reply

TAR = 1
SNAPSHOT = 0


class Missing(Exception):
    """The answer was `not_found`."""


class BySocket:
    def __init__(self, caller):
        self.caller = caller

    def call(self, hang_up=None, **call):
        with daemon.Client(self.caller) as client:
            client.send(**call)
            if hang_up is not None:
                return time.sleep(hang_up)
            try:
                return client.answers()
            except daemon.Refused as refusal:
                raise Missing(refusal) if refusal.code == "not_found" else refusal

    def create(self, template, key, hang_up=None):
        answers = self.call(hang_up, create={"template": template, "idempotency_key": key})
        return answers and answers[-1].sandbox.id

    def put(self, box, path, data, hang_up=None):
        more = hang_up is not None
        self.call(hang_up, sandbox=box, put={"path": path, "more": more,
                                             "data": data[:len(data) // 2] if more else data})

    def exec(self, box, argv, hang_up=None):
        if answers := self.call(hang_up, sandbox=box, exec={"argv": argv}):
            end = answers[-1].command.exit
            return (end.Reason.Name(end.reason).lower(), end.exit_code,
                    b"".join(answer.output.data for answer in answers).decode())

    def data(self, hang_up, **call):
        return b"".join(answer.data for answer in self.call(hang_up, **call) or [])

    def get(self, box, path, hang_up=None):
        return self.data(hang_up, sandbox=box, get={"path": path})

    def export(self, box, hang_up=None):
        return self.data(hang_up, sandbox=box, export={"format": TAR})

    def snapshot(self, box, name, hang_up=None):
        self.call(hang_up, sandbox=box, snapshot={"name": name})

    def remove_snapshot(self, name):
        self.call(remove_stored={"kind": SNAPSHOT, "id": name})

    def stop(self, box, hang_up=None):
        self.call(hang_up, sandbox=box, stop={})

    def destroy(self, box, hang_up=None):
        self.call(hang_up, sandbox=box, destroy={})


class ByHttp:
    def __init__(self, gateway, caller):
        self.gateway, self.token = gateway, gateway.token(caller, "--expires", "30d")

    def call(self, method, path, /, hang_up=None, body=None, headers=None, **query):
        target = f"/v1/{path}" + ("?" + urllib.parse.urlencode(query) if query else "")
        with contextlib.closing(self.gateway.connection()) as connection:
            connection.request(method, target, json.dumps(body) if isinstance(body, dict) else body,
                               {"Authorization": f"Bearer {self.token}", **(headers or {})})
            if hang_up is not None:
                return time.sleep(hang_up)
            reply = Reply(connection.getresponse())
        if reply.status == 404 and reply.json(404)["code"] == "not_found":
            raise Missing(reply)
        assert reply.status < 300, reply
        return reply.body

    def create(self, template, key, hang_up=None):
        body = self.call("POST", "sandboxes", hang_up, {"template": template},
                         {"Idempotency-Key": key})
        return body and json.loads(body)["id"]

    def put(self, box, path, data, hang_up=None):
        sent = data if hang_up is None else data[:len(data) // 2]
        self.call("PUT", f"sandboxes/{box}/files", hang_up, sent, {"Content-Length": len(data)},
                  path=path)

    def exec(self, box, argv, hang_up=None):
        return self.result(self.call("POST", f"sandboxes/{box}/exec", hang_up, {"argv": argv}))

    def run(self, template, argv, hang_up=None):
        return self.result(self.call("POST", "runs", hang_up, {"template": template, "argv": argv}))

    @staticmethod
    def result(body):
        end = body and json.loads(body)
        return end and (end["reason"], end["exit_code"], end["stdout"] + end["stderr"])

    def get(self, box, path, hang_up=None):
        return self.call("GET", f"sandboxes/{box}/files", hang_up, path=path)

    def export(self, box, hang_up=None):
        return self.call("GET", f"sandboxes/{box}/archive", hang_up, format="tar")

    def snapshot(self, box, name, hang_up=None):
        self.call("POST", f"sandboxes/{box}/snapshots", hang_up, {"name": name})

    def remove_snapshot(self, name):
        self.call("DELETE", f"snapshots/{name}")

    def stop(self, box, hang_up=None):
        self.call("POST", f"sandboxes/{box}/stop", hang_up)

    def destroy(self, box, hang_up=None):
        self.call("DELETE", f"sandboxes/{box}", hang_up)
