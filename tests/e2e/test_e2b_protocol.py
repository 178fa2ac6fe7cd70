"""What all of E2B's routes have in common: credentials, framing and failures."""

import re

import pytest

from e2b import PACKAGES, STREAM, Control, envelope, refused, run_suite
from harness import TOP, output
from mcp import finish, start_node


@pytest.mark.parametrize("package", PACKAGES)
@pytest.mark.parametrize("suite", ["refusals", "options"])
def test_through_the_sdk(gateway, member, suite, package):
    run_suite(gateway, member, suite, package)


@pytest.fixture
def control(gateway, member):
    return Control(gateway, gateway.token(member))


def routes():
    """Every row of the gateway's tables, as (method, path, kind)."""
    sources = "".join(path.read_text() for path in (TOP / "supervisor/gateway/e2b").glob("*.c"))
    sources = re.sub(r'CALL\("(\w+)"\)', r'"POST", "/process.Process/\1"', sources)
    sources = sources.replace('E2B_FILESYSTEM "', '"/filesystem.Filesystem/')
    found = re.findall(r'\{ "([A-Z]+)", "(/[^"]+)", E2B_(\w+),', sources)
    assert len(found) == len(re.findall(r", E2B_(CONTROL|PLAIN|UNARY|(UP)?STREAM),", sources))
    return found


def call(gateway, route, sandbox, secret, **headers):
    method, path, kind = route
    body = envelope({}) if "STREAM" in kind else None if method in ("GET", "HEAD") else {}
    headers = {**(STREAM if "STREAM" in kind else {}), "E2b-Sandbox-Id": sandbox, **headers}
    if secret:
        headers["X-API-Key" if kind == "CONTROL" else "X-Access-Token"] = secret
    return gateway.request(method, re.sub(r"\{\w+\}", sandbox, path), None, body, headers,
                           **{"path": "f"} if path == "/files" else {})


def test_no_route_answers_without_a_token_or_to_another_site(gateway, control):
    box = control.create()
    wrong = control.key[:-1] + "01"[control.key[-1] == "0"]
    assert len(routes()) > 30
    for route in [*routes(), ("POST", "/v3/templates", "CONTROL"), ("POST", "/files/x", "PLAIN")]:
        for secret in (None, wrong):
            assert call(gateway, route, box.id, secret).status == 401, route
        for headers in [{"Host": "example.com"}, {"Origin": "https://example.com"}]:
            assert call(gateway, route, box.id, control.key, **headers).status == 403, route
    assert box.request("GET", "/health").status == 204


def test_another_tenants_sandbox_is_like_none(gateway, control, neighbour):
    box, stranger = control.create(), Control(gateway, gateway.token(neighbour))
    absent = "0" * len(box.id)
    secrets = {"CONTROL": [stranger.key]}
    others = [stranger.key, stranger.create().created["envdAccessToken"]]
    for route in routes():
        if route[2] == "CONTROL" and "{" not in route[1]:
            continue
        for secret in secrets.get(route[2], others):
            theirs, none = (call(gateway, route, one, secret) for one in (box.id, absent))
            assert (theirs.status, theirs.body.replace(box.id.encode(), absent.encode())) == (
                none.status, none.body), route
    assert control("GET", f"/sandboxes/{box.id}").json()["state"] == "running"


def test_malformed_envelopes_start_nothing(control):
    box = control.create()
    start = {"process": {"cmd": "touch", "args": ["started"]}}
    whole = envelope(start)
    for body, words in [
        (b"", "exactly one"), (whole[:3], "inside an envelope"), (whole[:-1], "inside an envelope"),
        (whole + whole, "exactly one"), (whole + b"\0", "exactly one"),
        (envelope(start, 1), "uncompressed"), (envelope(start, 2), "flags"),
        (b"\0\xff\xff\xff\xff{}", "at most"), (envelope(b"{"), "not valid JSON"),
        (envelope(b"[" * 100000), "nested"), (envelope({**start, "new": 1}), "`new`"),
    ]:
        last, = box.stream("process.Process/Start", body)
        assert last["error"]["code"] == "invalid_argument" and words in last["error"]["message"]
    for name, value in [("Connect-Timeout-Ms", "soon"), ("Keepalive-Ping-Interval", "-1"),
                        ("Authorization", "Basic !")]:
        last, = box.stream("process.Process/Start", whole, {name: value})
        assert name in last["error"]["message"]
    for kind in ("application/connect+proto", "application/json"):
        refused(box.request("POST", "/process.Process/Start", whole, {"Content-Type": kind}),
                415, "invalid_argument", STREAM["Content-Type"])
    refused(box.unary("process.Process/Dance", {}), 501, "unimplemented")
    refused(box.request("GET", "/files", path="started"), 404, 404, "file_not_found")
    *_, end, last = box.stream("process.Process/Start", (bytes([byte]) for byte in whole))
    assert end["event"]["end"]["exited"] and last == {}
    assert box.request("GET", "/files", path="started").status == 200


def test_the_manual_as_it_is_written(gateway, member, scratch):
    manual = (TOP / "docs/e2b.md").read_text()
    exports = re.search(r"```sh\n(export E2B.*?)```", manual, re.S)[1]
    env = dict(line.split("=", 1) for line in output(
        member.host("bash", "-ec", exports + "env | grep ^E2B")).splitlines())
    printed = finish(start_node(scratch, "docs/e2b/round.mjs", **env,
                                NODE_OPTIONS=f"--import {TOP}/tests/node/e2b/wildcard.mjs"))
    assert printed == re.search(r"```text\n(.*?)```", manual, re.S)[1]


def test_the_manuals_base_is_the_shipped_one(policy, gateway, member):
    def settings():
        key = gateway.token(member)
        sandbox = gateway.request("GET", f"/v1/sandboxes/{Control(gateway, key).create().id}", key)
        template, = (item["template"] for item in gateway.request(
            "GET", "/v1/templates", key).json()["items"] if item["template"]["name"] == "base")
        return sandbox.json()["spec"], sandbox.json()["environment"], {**template, "description": 0}

    shipped = settings()
    policy("version: 1\ntenants: local\n"
           + re.search(r"```yaml\n(.*?)```", (TOP / "docs/e2b.md").read_text(), re.S)[1])
    assert settings() == shipped
