"""The HTTP API as a whole: its document, who may call it, its lists and bad requests."""

import concurrent.futures
import json
import os
import re
import subprocess

import pytest

from api import Api, form
from harness import TOP, eventually, output

NODE_DIR = TOP / os.environ.get("BUILD", "build") / "node"
VALIDATE = """
import { Validator } from "@seriousme/openapi-schema-validator";
import { readFileSync } from "node:fs";
const validator = new Validator();
const result = await validator.validate(JSON.parse(readFileSync(0, "utf8")));
validator.resolveRefs();
console.log(JSON.stringify({ ...result, version: validator.version }));
"""
ASK = """tools: [{tool: write_file, match: {path: "asked/**"}, action: ask},
  {tool: use_workspace, action: allow}, {tool: reset_sandbox, action: allow}]"""
TEMPLATE = {"name": "mine", "spec": "small", "environment": "host",
            "variables": [{"name": "TZ", "value": "UTC"}]}
CREDENTIAL = {"name": "mine", "endpoint": "https://s3.example.com", "key": "k", "secret": "s3cret"}


@pytest.fixture
def api(gateway, member):
    return Api(gateway, gateway.token(member, "--role", "admin"))


def test_the_document_is_valid_and_has_every_operation(api):
    checked = subprocess.run([NODE_DIR / "node", "--input-type=module", "-e", VALIDATE],
                             input=json.dumps(api.document), cwd=NODE_DIR, text=True,
                             capture_output=True)
    assert json.loads(output(checked)) == {"valid": True, "version": "3.1"}
    assert len(api.routes) == sum(map(len, api.document["paths"].values()))
    oneof = re.search(r"oneof operation \{(.*?)\n  \}", (TOP / "proto/api.proto").read_text(), re.S)
    operations = set(re.findall(r"^ +\w+ (\w+) = \d+;", oneof[1], re.M))
    served = {route.get("x-cubby-operation") for _, _, route in api.routes.values()}
    # A chunk is part of a call, a port's own origin connects, and two are for root on the host.
    assert operations - served == {"chunk", "connect", "gateway", "quiesce"}
    manual = (TOP / "docs/http.md").read_text()
    for path in api.document["paths"]:
        assert path.replace("/v1/sandboxes/{id}/", "…/") in manual


def test_no_route_answers_without_a_token_or_to_another_site(api, gateway):
    wrong = api.token[:-1] + "01"[api.token[-1] == "0"]
    targets = [api.target(name, [wrong, 1], {}) for name in api.routes]
    for method, target in [*targets, ("GET", "/nowhere"), ("PATCH", "/v1/sandboxes")]:
        def status(token, query="", body=None, **headers):
            return gateway.request(method, target + query, token, body, headers).status
        for headers in [{"Host": "example.com"}, {"Origin": "https://example.com"},
                        {"Origin": "null"}]:
            assert status(api.token, **headers) == 403, (method, target)
        if target in ("/healthz", "/openapi.json"):
            assert status(None) == 200
            continue
        assert status(None) == status(wrong) == 401, (method, target)
        if not target.startswith("/v1/links/"):
            assert status(wrong, "?no=such") == status(wrong, body=b"{") == 401, (method, target)
    # It is refused before its body has come.
    for operation in ("exec", "putFile", "uploadFiles", "createSandbox"):
        headers = {"Authorization": f"Bearer {wrong}", "Content-Length": str(4 << 20)}
        with api.begin(operation, "box", headers=headers) as connection:
            assert connection.getresponse().status == 401
    api("followLink", api.token).refused(401, "unauthenticated")


def hold_a_call(api, pool, box, token):
    call = pool.submit(api, "putFile", box, path="asked/file", body=b"new", token=token)
    approval, = eventually(lambda: api.items("listApprovals"))
    return call, approval["id"]


def test_another_tenant_finds_nothing(api, gateway, limits, neighbour, root):
    limits("disk: 64MiB", ASK)
    box = api.create(workspaces=[{"name": "mine", "target": "/kept"}], shared="ours")
    api("exec", box, body={"argv": ["true"], "background": True}).json(202)
    api("addTemplate", body=TEMPLATE)
    api("addCredential", body=CREDENTIAL)
    agent = api("createToken").json(201)
    snapshot = api("createSnapshot", box).json(201)["id"]
    theirs = gateway.token(neighbour, "--role", "admin")
    needs = {"exec": {"body": {"argv": ["true"]}}, "uploadFiles": form(("f", "f", b"")),
             "putFile": {"path": "f"}}
    with concurrent.futures.ThreadPoolExecutor() as pool:
        call, approval = hold_a_call(api, pool, box, agent["secret"])
        ids = {"sandboxes": box, "snapshots": snapshot, "workspaces": "mine", "templates": "mine",
               "credentials": "mine", "tokens": agent["id"], "approvals": approval}
        try:
            for name, (method, path, route) in api.routes.items():
                if "{id}" in path and name != "followLink":
                    reply = api(name, ids[path.split("/")[2]], 1, token=theirs,
                                **needs.get(name, {}))
                    assert reply.status == 404, (name, reply)
                    assert method == "HEAD" or reply.json(404)["code"] == "not_found"
                elif name.startswith("list"):
                    owners = {item["tenant"] for item in api.items(name, token=theirs)}
                    assert owners <= {"", neighbour.name}, name
        finally:
            api("denyCall", approval).json()
        call.result().refused(403, "denied")
    for name in ("listAudit", "listUsage"):
        api(name, sandbox=box, token=theirs).refused(404, "not_found")
    api("createToken", body={"sandbox": box}, token=theirs).refused(404, "not_found")
    api("createSandbox", body={"snapshot": snapshot}, token=theirs).refused(404, "not_found")
    assert api("getSandbox", "ours", token=theirs).status == 404
    assert api("getSandbox", box, tenant="cubby-one", token=theirs).status in (403, 404)
    roots = gateway.token(root, "--role", "admin")
    assert [[one["id"] for one in api.items("listSandboxes", tenant=tenant, token=roots)]
            for tenant in ("cubby-one", "cubby-two")] == [[box], []]
    api("destroySandbox", box)
    api("removeSnapshot", snapshot)
    api("removeWorkspace", "mine")
    api("removeTemplate", "mine")
    api("removeCredential", "mine")


def tour_sandbox(api, box):
    before = api("getSandbox", "ours").json()
    assert before["id"] == box and "K" in before["variables"]
    assert api("extendSandbox", box, body={"by_ms": 60000}).json()["pauses"] > before["pauses"]
    assert before["labels"] == {"for": "tests"} and before["ending"] == "pause" and before["pauses"]
    sooner = api("extendSandbox", box, body={"from_now_ms": 10**6, "ending": "expire"}).json()
    assert sooner["expires"] < before["pauses"] and sooner["pauses"] is None
    passes = api("getPasses", box, body={"exposure": "private"}).json()["items"]
    assert sorted(one["role"] for one in passes if one["secret"]) == ["agent", "link"]
    assert api("attachAgent", box, body={"agent": "a", "env": {"K": "V"}}).json()["attached"] == [
        "a"]
    api("destroySandbox", box).refused(409, "in_use")
    assert api("detachAgent", box, agent="a").json()["attached"] == []
    assert api.sh(box, "echo $K")["stdout"] == "V\n"
    for name, state in [("pause", "paused"), ("resume", "running"), ("stop", "stopped")]:
        assert api(name + "Sandbox", box).json()["state"] == state
    assert api("resetSandbox", box).json()["id"] == box
    assert api("getNetwork", box).json()["spec"]["allow"] == ["*.allowed.test"]
    rules = {"allow": ["one.allowed.test"]}
    assert api("narrowNetwork", box, body=rules).json()["narrowed"]["allow"] == rules["allow"]
    refused = api.sh(box, "getent hosts two.allowed.test")["refused"]
    assert "two.allowed.test" in [refusal["destination"] for refusal in refused]
    assert api("resetNetwork", box).json()["narrowed"] is None
    link = api("linkPort", box, 8080, body={"lifetime_ms": 60000}).json(201)
    assert re.fullmatch(rf"http://8080-{box}\.localhost:\d+/\?cubby_link=\S+", link["url"])
    api("followLink", link["url"].split("=")[1]).refused(401, "unauthenticated")


def tour_commands(api, box):
    command = api("exec", box, body={"argv": ["sleep", "1000"], "background": True}).json(202)["id"]
    assert api.items("listCommands", box, limit=1)[-1]["argv"] == ["sleep", "1000"]
    assert api("getLogs", box, command).json()["command"]["exit"] is None
    assert api("killCommand", box, command, body={"signal": 15}).json()["id"] == command
    assert api("waitForCommand", box, command).json()["signal"] == 15
    fed = api("exec", box, body={"argv": ["cat"], "background": True, "open_input": True}).json(202)
    assert api("feedCommand", box, fed["id"], body={"data": "aGk=", "end": True}).status == 204
    assert api("getLogs", box, fed["id"], follow="true").json()["stdout"] == "hi"
    assert api("run", body={"argv": ["echo", "once"]}).json()["stdout"] == "once\n"


def tour_files(api, box):
    assert api("makeFolder", box, path="a/b").json()["type"] == "folder"
    with api.events("watchFiles", box, path="a", recursive="true") as events:
        assert next(events) == ("ready", {})
        assert api("putFile", box, path="a/b/c", body=b"text").json()["size"] == 4
        assert next(events) == ("change", {"kind": "created", "path": "a/b/c", "is_folder": False})
    assert api("moveFile", box, body={"path": "a/b/c", "to": "d"}).json()["path"] == "d"
    assert api("statFile", box, path="d").json()["size"] == 4
    assert api("headFile", box, path="d").headers["Content-Length"] == "4"
    assert api("getFile", box, path="d").body == b"text"
    assert api("removeFile", box, path="a", recursive="true").status == 204
    api("uploadFiles", box, **form(("file", "e", b""))).json()
    assert [entry["path"] for entry in api.items("listFiles", box)] == ["d", "e"]
    assert api("exportSandbox", box).body[:2] == b"\x1f\x8b"
    link = api("linkArchive", box, format="zip").json(201)
    assert api("followLink", link["url"].rpartition("/")[2]).body[:2] == b"PK"


def tour_tenant(api, box):
    assert api("addTemplate", body=TEMPLATE).status == 204
    assert [one["template"]["name"] for one in api.items("listTemplates", limit=1)] == [
        "default", "mine"]
    own = api("getTemplate", "mine").json()["template"]
    assert own["variables"] == [{"name": "TZ", "value": "UTC", "configurable": False}]
    for fault in [{"layout": ["../out"]}, {"app": {"port": 70000, "command": ["x"]}},
                  {"app": {"port": 80}}, {"variables": [{"name": "A=B"}]}]:
        api("addTemplate", body={**TEMPLATE, **fault}).refused(400, "invalid_argument")
    assert api("removeTemplate", "mine").status == 204
    api("getTemplate", "mine").refused(404, "not_found")
    assert api("addCredential", body=CREDENTIAL).status == 204
    assert [(one["name"], one["secret"]) for one in api.items("listCredentials")] == [("mine", "")]
    assert api("removeCredential", "mine").status == 204
    api("redeemTicket", token=api("createToken", body={"ticket": True}).json(201)["secret"])
    agent = api("createToken", body={"sandbox": box, "note": "n", "lifetime_ms": 10**6}).json(201)
    assert api("whoami", token=agent["secret"]).json() == {
        **agent, "secret": "", "exposure": "private"}
    assert {**agent, "secret": ""} in api.items("listTokens", limit=1)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        for decision, status in [("denyCall", 403), ("allowCall", 200)]:
            call, approval = hold_a_call(api, pool, box, agent["secret"])
            assert api(decision, approval, body={"reason": "so"}).json()["path"] == "asked/file"
            assert call.result().status == status
    assert api("removeToken", agent["id"]).status == 204
    api("whoami", token=agent["secret"]).refused(401, "unauthenticated")
    assert api("listUsage", sandbox=box).json()["items"][0]["usage"]["cpu_us"] > 0
    assert all(line["time"] for line in api.items("listUsage", sandbox=box, history="true"))
    assert api("listAudit", sandbox=box, limit=1).json()["items"][0]["operation"] == "create"


def test_every_route_replies_as_the_document_says(api, limits, world, root):
    limits('disk: 64MiB, network: {allow: ["*.allowed.test"]}', ASK)
    for name in ("health", "headHealth", "openapi", "metrics", "listTenants", "getPolicy"):
        api(name)
    api("getHost", token=api.gateway.token(root, "--role", "admin"))
    box = api.create(shared="ours", env={"K": "V"}, workspaces=[{"name": "w", "target": "/kept"}],
                     labels={"for": "tests"}, life={"from_now_ms": 2 * 10**6, "ending": "pause"})
    for tour in (tour_sandbox, tour_commands, tour_files, tour_tenant):
        tour(api, box)
    snapshot = api("createSnapshot", box, body={"name": "first"}).json(201)["id"]
    fork = api.create(snapshot="first", like=box)
    assert [one["id"] for one in api.items("listSandboxes", limit=1)] == [box, fork]
    assert api("collectSandbox", fork, format="tar").body.count(b"text") == 1
    assert api("expireSandbox", box, body={"keep_ms": 10**6}).json()["state"] == "expired"
    assert api("destroySandbox", box).status == 204
    for kind, name in [("Snapshot", snapshot), ("Workspace", "w")]:
        assert api.items(f"list{kind}s") == [api(f"get{kind}", name).json()]
        archive = api(f"export{kind}", name, format="tar.zst")
        assert archive.body[:4] == b"\x28\xb5\x2f\xfd"
        assert f'"{name}.tar.zst"' in archive.headers["Content-Disposition"]
        assert api(f"remove{kind}", name).status == 204
    assert api.succeeded == set(api.routes)


def test_lists_are_paged_and_creation_can_be_repeated(api, limits):
    limits("storage: memory")
    one, again, other = (api("createSandbox", headers={"Idempotency-Key": key}).json(201)["id"]
                         for key in "aab")
    assert one == again != other
    api.sh(one, "mkdir a; touch a/{1..120} a.b a-b $'\\xfe' $'\\xff' z")
    whole = api("listFiles", one, depth=2, limit=1000).json()
    assert whole["next"] is None and len(whole["items"]) == 126
    assert [entry["path"] for entry in whole["items"]][:3] == ["a", "a/1", "a/10"]
    assert api.items("listFiles", one, depth=2, limit=25) == whole["items"]
    first = api("listFiles", one, depth=2).json()
    api("removeFile", one, path="a/1")  # The next page does not shift.
    assert api("listFiles", one, depth=2, cursor=first["next"]).json()["items"] == \
        whole["items"][100:]
    records = api.items("listAudit", sandbox=one, limit=1000)
    assert len(records) > 9 and api.items("listAudit", sandbox=one, limit=4) == records
    assert api.items("listAudit", sandbox=one, last=2) == records[-2:]
    assert api.items("listAudit", sandbox=one, since="2100-01-01T00:00:00Z") == []
    with api.events("listAudit", follow="true", operation="mkdir") as events:
        assert next(events) == ("ready", {})
        api("makeFolder", other, path="new", agent="maker")
        name, record = next(events)
        assert (name, record["path"], record["agent"]) == ("record", "new", "maker")
    for query in [{"limit": 1001}, {"limit": -1}, {"cursor": "xyz"}, {"cursor": "00"}]:
        api("listSandboxes", **query).refused(400, "invalid_argument", *query)


def test_bad_requests_are_refused_in_words(api, gateway, limits):
    limits("storage: memory")
    box = api.create()
    for body, words in [
        (b"", "`argv`"), (b"{", "not valid JSON"), (b"[]", "object"), (b"\xff\xfe{\0}\0", "JSON"),
        (b'{"argv": ["a"], "argv": ["b"]}', "duplicate"), (b'{"argv": "ls"}', "`argv` must be"),
        (b'{"argv": ["a", 1]}', "`argv[1]`"), (b'{"command": "a\\u0000b"}', "NUL"),
        (b'{"cmd": "ls"}', "`cmd`"), (b'{"command": "ls", "argv": ["ls"]}', "either"),
        (b'{"command": "ls", "or_sh": true}', "`or_sh`"), (b'{"env": {"A": 1}}', "`env.A`"),
        (b'{"command": "ls", "env": {"A=B": "C"}}', "'='"), (b'{"timeout_ms": -1}', "`timeout_ms`"),
        (b'{"encoding": "hex"}', "text, base64"), (b'{"stdin": "", "stdin_base64": ""}', "`stdin"),
        (b'{"command": "ls", "max_output": 9999999}', "`max_output`"),
        (b'{"argv": ' + b"[" * 100000, "nested"), (b'{"argv": [' + b"{}," * 2000000, "values"),
    ]:
        api("exec", box, body=body).refused(400, "invalid_argument", words)
    api("exec", box, body=iter([b" " * (1 << 20)] * 9)).refused(413, "transfer_too_large")
    api("exec", box, body={"argv": ["x" * (5 << 20)]}).refused(400, "invalid_argument")
    api("exec", box, command="ls").refused(400, "invalid_argument", "body")
    api("getFile", box, path=["a", "b"]).refused(400, "invalid_argument", "twice")
    api("getFile", box, offset=1).refused(400, "invalid_argument", "`offset`", "path")
    api("allowCall", "1", body={"allow": False}).refused(400, "invalid_argument", "`allow`")
    api("getLogs", box, "first").refused(400, "invalid_argument", "`command`")
    for path in ("/v1/sandboxes/", "/v1/sandboxes//exec", f"/v1/sandboxes/{box}%2Ffiles", "/v1"):
        gateway.request("GET", path, api.token).refused(404, "not_found")
    reply = gateway.request("PATCH", "/v1/sandboxes", api.token)
    reply.refused(405, "invalid_argument")
    assert reply.headers["Allow"] == "POST, GET"
    as_curl = {"Content-Type": "application/x-www-form-urlencoded"}
    body = '\ufeff{"argv": ["true"], "env": null}'.encode()
    assert api("exec", box, body=body, headers=as_curl).json()["exit_code"] == 0


def test_likely_slips_are_explained(api, gateway, limits):
    limits("storage: memory")
    box = api.create()
    gateway.request("POST", "/v1/sandboxes/", api.token).refused(404, "not_found", "slash")
    api("putFile", box, path="f", **form(("file", "f", b"x"))).refused(
        400, "invalid_argument", "POST")
    api("putFile", box, path="folder/", body=b"x").refused(400, "invalid_path", "?path=")
    api("exec", "none", body={"command": "true"}).refused(404, "not_found", "GET /v1/sandboxes")
    api("exec", box, body={"command": "true", "timeout_ms": 1 << 40}).refused(
        403, "denied", "`timeout_ms` is over")
    assert rb'"\"a\"\t\\\n"' in api("exec", box, body={"argv": ["echo", '"a"\t\\']}).body
    archive = gateway.request("GET", f"/v1/sandboxes/{box}/archive", api.token).body
    api("createSandbox", body=archive).refused(400, "invalid_argument", "Content-Type")


def test_the_manual_as_it_is_written(gateway, policy, root):
    manual = (TOP / "docs/http.md").read_text()
    policy(re.search(r"```yaml\n(.*?)```", manual, re.S)[1])
    script = "".join(re.findall(r"```sh\n(.*?)```", manual, re.S))
    said = output(root.host("sh", "-ec", script))
    expected = re.findall(r"# → (.*)", script)
    assert len(expected) > 5
    assert [line for line in said.splitlines() if line in expected] == expected
