"""MCP's messages and transports, with bad input."""

import contextlib
import json

from box import Box
from harness import PATIENCE, eventually, output, refused
from mcp import (META, STATELESS, Http, Result, Streams, cancellation, events, message,
                 tool_call)

MIB = 1 << 20
PING = b'{"jsonrpc": "2.0", "id": 7, "method": "ping"}'


def stateless(method, meta=META, **params):
    return json.dumps({**message(method, _meta=meta, **params), "id": 7}).encode()


# The line, and its error's code, id and HTTP status.
BAD = [
    (b"{", -32700, None, 400),
    (b'"\xff"', -32700, None, 400),
    (b"\0", -32700, None, 400),
    (PING + PING, -32700, None, 400),
    (b"[" * 100000, -32700, None, 400),
    (b"[" + b"0," * 20000 + b"0]", -32700, None, 400),
    (b"[" + PING + b"]", -32600, None, 400),
    (b"{}", -32600, None, 400),
    (PING.replace(b"7", b"null"), -32600, None, 400),
    (PING.replace(b"7", b"1.5"), -32600, None, 400),
    (PING.replace(b"7", b'"' + b"x" * 2000 + b'"'), -32600, None, 400),
    (PING.replace(b"2.0", b"1.0"), -32600, 7, 400),
    (PING.replace(b"ping", b"ping\\u0000"), -32600, 7, 400),
    (PING.replace(b"ping", b"prompts/list"), -32601, 7, 200),
    (PING.replace(b"}", b', "params": []}'), -32602, 7, 200),
    (PING.replace(b"ping", b"initialize"), -32602, 7, 200),
    (PING.replace(b"ping", b"tools/call"), -32602, 7, 200),
    (stateless("tools/call", {}, name="exec", arguments=[]), -32602, 7, 200),
    (stateless("tools/list", {}, cursor="x"), -32602, 7, 200),
    (stateless("server/discover", {}), -32602, 7, 400),
]


def test_the_standard_streams_need_no_daemon(member):
    with Streams(member) as model:
        for line, code, number, _ in [
                *BAD, (b"x" * (17 * MIB), -32600, None, 0), (stateless("ping"), -32601, 7, 0),
                (stateless("tools/list", dict.fromkeys(META, "2099-01-01")), -32022, 7, 0)]:
            reply = model.ask(line + b"\n")
            assert (reply["error"]["code"], reply["id"]) == (code, number), line[:200]
        assert reply["error"]["data"]["supported"][:2] == [STATELESS, "2025-11-25"]
        for asked, given in [("2025-06-18",) * 2, ("2024-11-05",) * 2, (STATELESS, "2025-11-25"),
                             ("1999", "2025-11-25")]:
            result = model.ask(message("initialize", protocolVersion=asked))["result"]
            assert result["protocolVersion"] == given
        model.send(b"\n \r\n", {"jsonrpc": "2.0", "method": "anything"}, cancellation({"id": 1}),
                   {"jsonrpc": "2.0", "id": 1, "result": {}})
        assert model.ask(b"\xef\xbb\xbf" + PING + b"\r\n") == {
            "jsonrpc": "2.0", "id": 7, "result": {}}
        assert "exec" in model.tools()
        model.attempt("create_sandbox").refused("unavailable", "cubbyd is not running")
    assert json.loads(output(member.cubby("mcp", input=PING.decode())))["id"] == 7


def test_the_command_line(member):
    assert "--sandbox" in output(member.cubby("mcp", "--help"))
    for flags in (["--template", "t"], ["--sandbox", "s", "--agent", "a", "-t", "t"], ["word"],
                  ["--sandbox", ""]):
        refused(member.cubby("mcp", *flags), "invalid_argument", status=2)
    refused(member.cubby("mcp", env={"CUBBY_TOKEN": ""}), "invalid_argument", status=2)


def test_calls_that_last(gateway, limits, member):
    """These wait for the same few seconds."""
    limits("storage: memory", "concurrency: parallel")
    box = Box(member)
    remote = Http(gateway, gateway.token(member))
    chatty = tool_call("exec", {"progressToken": 5}, sandbox=box.id,
                       command="while sleep 0.1; do echo; done")
    with Streams(member) as model, Streams(member) as leaving, remote.begin(chatty) as connection:
        model.send(chatty)
        leaving.send(tool_call("exec", sandbox=box.id, command="exec tail -f /dev/null"))
        assert eventually(lambda: box.view().commands == 3 and box.named("tail"))
        leaving.process.stdin.close()
        response = connection.getresponse()
        for notification in (model.receive(), next(events(response))):
            assert notification["params"] == {"progressToken": 5, "progress": 1,
                                              "message": "running"}
        assert leaving.process.wait(PATIENCE) == 0 and leaving.process.stdout.read() == b""
        response.close()
    assert eventually(lambda: box.view().commands == 0)


def test_calls_at_once_are_bounded(gateway, limits, member):
    limits("storage: memory", "concurrency: parallel")
    box = Box(member)
    calls = [tool_call("exec", sandbox=box.id, command="sleep 600") for _ in range(65)]
    with Streams(member) as model:
        model.send(*calls[:64])
        assert model.ask(calls[64])["error"]["message"].startswith("limit_reached")
        model.send(*map(cancellation, calls))
        assert eventually(lambda: "result" in model.ask(message("tools/list")))
        gateway.restart()
        model.use("list_files", sandbox=box.id)


def test_http_needs_a_token(gateway, limits, member):
    limits("storage: memory")
    box, token = Box(member), gateway.token(member)
    link = box.call(link={"export": {}}).token.secret
    for bad in (None, "wrong", link):
        for body in (PING, b"{", message("initialize", protocolVersion="1"), message("tools/list"),
                     cancellation({"id": 1}), tool_call("exec"), tool_call("none")):
            reply = Http(gateway, bad).post(body)
            reply.refused(401, "unauthenticated")
            assert reply.headers["WWW-Authenticate"].startswith("Bearer")
        gateway.request("GET", "/mcp", bad).refused(401, "unauthenticated")
    call = tool_call("write_file", sandbox=box.id, path="f", content="")
    Http(gateway, "wrong").post(call).refused(401, "unauthenticated")
    Http(gateway, token, Origin="http://elsewhere.test").post(call).refused(403, "denied")
    Http(gateway, token, Host="elsewhere.test").post(call).refused(403, "denied")
    for query in ("sandbx=a", "sandbox=", "sandbox=a&sandbox=b", "template=default"):
        Http(gateway, token, "/mcp?" + query).post(call).refused(400, "invalid_argument")
    assert not box.call(list_files={}).entries


def test_http_messages(gateway, member):
    token = gateway.token(member)
    remote = Http(gateway, token)
    for body, code, number, status in BAD:
        reply = remote.post(body).json(status)
        assert (reply["error"]["code"], reply["id"]) == (code, number), body[:200]
    for method in ("GET", "DELETE"):
        assert gateway.request(method, "/mcp", token).headers["Allow"] == "POST"
    remote.post(b"", {"Content-Length": str(17 * MIB)}).refused(413, "transfer_too_large")
    assert remote.post({"jsonrpc": "2.0", "method": "notifications/initialized"}).status == 202
    assert remote.post(PING, {"MCP-Protocol-Version": "1999"}).json(400)["error"]["code"] == -32022

    call = stateless("tools/call", name="exec")
    headers = {"MCP-Protocol-Version": STATELESS, "Mcp-Method": "tools/call",
               "Mcp-Name": "=?base64?ZXhlYw==?="}
    Result(remote.post(call, headers).json(200)).refused("invalid_argument")
    for name, value in headers.items():
        for wrong in ({**headers, name: value + "x"},
                      {key: headers[key] for key in headers if key != name}):
            assert remote.post(call, wrong).json(400)["error"]["code"] == -32020


def test_cancelling_over_http(gateway, limits, member):
    limits("storage: memory", "concurrency: parallel")
    box, token = Box(member), gateway.token(member)

    def session(token):
        opened = Http(gateway, token).post(message("initialize", protocolVersion="2025-11-25"))
        return {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}

    first, second = session(token), session(token)
    clients = [Http(gateway, token, **first), Http(gateway, token, **second),
               Http(gateway, gateway.token(member), **first)]
    call = tool_call("exec", sandbox=box.id, command="until [ -e go ]; do sleep 0.01; done")
    with contextlib.ExitStack() as stack:
        mine, *others = [stack.enter_context(client.begin(call, {"Accept": "application/json"}))
                         for client in clients]
        assert eventually(lambda: box.view().commands == 3)
        assert clients[0].post(cancellation(call)).status == 202
        assert list(events(mine.getresponse())) == []
        assert eventually(lambda: box.view().commands == 2)
        box.put("go")
        for other in others:
            assert Result(json.load(other.getresponse())).data["exit_code"] == 0
