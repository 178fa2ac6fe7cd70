"""A client of the HTTP API that holds every reply to what /openapi.json says of it."""

import contextlib
import json
import urllib.parse

import jsonschema

from gateway import Reply

EVENTS = {"Accept": "text/event-stream"}
EVENT_SCHEMAS = {
    "approval": ["Approval"], "started": ["CommandStart"], "stdout": ["CommandPiece"],
    "stderr": ["CommandPiece"], "exit": ["Exit", "CommandEnd"], "running": ["Command"],
    "change": ["FileEvent"], "record": ["AuditRecord"], "ready": [], "error": ["Failure"]}


def form(*parts, end=b"--edge--\r\n"):
    """The body and headers of a form, from (name, filename or None, bytes)."""
    body = b""
    for name, filename, content in parts:
        named = f'name="{name}"' + (f'; filename="{filename}"' if filename else "")
        body += f"--edge\r\nContent-Disposition: form-data; {named}\r\n\r\n".encode()
        body += content + b"\r\n"
    return {"body": body + end, "headers": {"Content-Type": "multipart/form-data; boundary=edge"}}


class Api:
    def __init__(self, gateway, token):
        self.gateway, self.token, self.succeeded = gateway, token, set()
        self.document = gateway.request("GET", "/openapi.json").json()
        self.routes = {route["operationId"]: (method.upper(), path, route)
                       for path, methods in self.document["paths"].items()
                       for method, route in methods.items()}

    def validate(self, value, schema):
        """Also fails on a member that the schema does not name."""
        whole = {**schema, "components": self.document["components"]}
        jsonschema.Draft202012Validator(whole).validate(value)
        parts = [self.resolve(part) for part in schema.get("allOf", [schema])]
        if all("properties" in part for part in parts):
            assert set(value) <= {name for part in parts for name in part["properties"]}

    def resolve(self, item):
        if "$ref" not in item:
            return item
        _, components, kind, name = item["$ref"].split("/")
        return self.document[components][kind][name]

    def target(self, operation, ids, query):
        method, path, _ = self.routes[operation]
        ids = iter(ids)
        path = "/".join(urllib.parse.quote(str(next(ids)), safe="") if part[:1] == "{" else part
                        for part in path.split("/"))
        return method, path + ("?" + urllib.parse.urlencode(query, doseq=True) if query else "")

    def __call__(self, operation, /, *ids, body=None, headers=None, token=None, **query):
        method, target = self.target(operation, ids, query)
        reply = self.gateway.request(method, target, token or self.token, body, headers)
        route = self.routes[operation][2]
        responses = route["responses"]
        described = self.resolve(responses.get(str(reply.status), responses["default"]))
        if reply.status < 300:
            assert str(reply.status) in responses, reply
            assert set(query) <= {parameter["name"] for parameter in route["parameters"]}
            if isinstance(body, dict):
                self.validate(body, route["requestBody"]["content"]["application/json"]["schema"])
            self.succeeded.add(operation)
        if "content" not in described:
            assert not reply.body
            return reply
        schema = described["content"][reply.headers["Content-Type"]]["schema"]
        if method != "HEAD" and reply.headers["Content-Type"] == "application/json":
            self.validate(json.loads(reply.body), schema)
        return reply

    def items(self, operation, /, *ids, **query):
        """All of a list, page by page."""
        page = self(operation, *ids, **query).json()
        items = page["items"]
        while page["next"]:
            page = self(operation, *ids, **query, cursor=page["next"]).json()
            assert page["items"]
            items += page["items"]
        return items

    def create(self, **fields):
        return self("createSandbox", body=fields).json(201)["id"]

    def sh(self, box, command, **fields):
        return self("exec", box, body={"command": command, **fields}).json(200)

    @contextlib.contextmanager
    def begin(self, operation, /, *ids, body=None, headers=None, **query):
        """Sends a request, or with a Content-Length its start, and hangs up afterwards."""
        method, target = self.target(operation, ids, query)
        with contextlib.closing(self.gateway.connection()) as connection:
            connection.request(method, target, json.dumps(body) if isinstance(body, dict) else body,
                               {"Authorization": f"Bearer {self.token}", **(headers or {})})
            yield connection

    @contextlib.contextmanager
    def events(self, operation, /, *ids, headers=None, **options):
        """Gives an iterator of (name, data), as they come."""
        def each(response):
            for line in response:
                if line.startswith(b"event: "):
                    name, data = line[7:-1].decode(), json.loads(response.readline()[6:])
                    parts = [{"$ref": f"#/components/schemas/{part}"}
                             for part in EVENT_SCHEMAS[name]]
                    if name not in checked and parts:
                        self.validate(data, {"allOf": parts})
                    checked.add(name)
                    yield name, data
        checked = set()
        with self.begin(operation, *ids, headers={**EVENTS, **(headers or {})}, **options) as sent:
            response = sent.getresponse()
            assert response.status == 200, Reply(response)
            assert response.headers["Content-Type"] in self.routes[operation][2]["responses"][
                "200"]["content"]
            self.succeeded.add(operation)
            yield each(response)
