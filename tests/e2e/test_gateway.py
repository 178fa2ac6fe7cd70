"""The gateway as a server: its options, names, limits and confinement."""

import contextlib
import http.client
import json
import os
import pwd
import select
import signal
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from daemon import CUBBYD, Client
from e2b import STREAM, envelope, envelopes
from gateway import PORT, Reply
from harness import PATIENCE, eventually, output, processes, read, refused, status

HOST = f"Host: 127.0.0.1:{PORT}\r\n"
MAX_CONNECTIONS = 2048


def raw(gateway, text):
    with gateway.socket() as client:
        client.sendall(text.encode())
        response = http.client.HTTPResponse(client)
        response.begin()
        return Reply(response)


def is_cut(client):
    with contextlib.suppress(ConnectionResetError):
        return bool(select.select([client], [], [], 0)[0]) and client.recv(1) == b""
    return True


@pytest.fixture
def box(gateway, limits, member):
    """A token, and the path of a sandbox that it reaches."""
    limits("storage: memory")
    return gateway.token(member), "/v1/sandboxes/" + output(member.cubby("create")).strip()


def test_http_is_off_unless_asked_for(daemon):
    assert not processes("cubby-gateway")
    assert not [line for line in read("/proc/net/tcp").splitlines()
                if f":{PORT:04X} " in line and " 0A " in line]


def test_options_that_cannot_work_are_refused(root):
    root.write({"junk.pem": "-----BEGIN CERTIFICATE-----\n", "text": "hello"})
    local = ("--http", f"127.0.0.1:{PORT}")
    for options, words in [
        (("--http", f"0.0.0.0:{PORT}"), "--plain-http"),
        (("--http", f"[::]:{PORT}"), "--plain-http"),
        (("--http", PORT), "ADDRESS:PORT"),
        (("--http", "127.0.0.1"), "ADDRESS:PORT"),
        (("--http", "127.0.0.1:65536"), "ADDRESS:PORT"),
        (("--http", f"example.com:{PORT}"), "ADDRESS:PORT"),
        ((*local, "--tls-cert", "junk.pem"), "both"),
        ((*local, "--tls-cert", "missing", "--tls-key", "missing"), "cannot read missing"),
        ((*local, "--tls-cert", "text", "--tls-key", "text"), "not a PEM file"),
        ((*local, "--tls-cert", "junk.pem", "--tls-key", "junk.pem"), "must be PEM"),
        ((*local, "--origin", "cubby.example.com"), "https://"),
        ((*local, "--origin", "https://cubby.example.com/api"), "no path"),
        ((*local, "--ports-domain", "*.example.net"), "a name alone"),
    ]:
        refused(root.host(CUBBYD, *options), "invalid_argument", words, status=1)
    assert root.host(CUBBYD, "--plain-http").returncode == 2
    with socket.create_server(("127.0.0.1", PORT)):
        refused(root.host(CUBBYD, *local), "in_use", "cannot listen", status=1)


def test_other_addresses(gateway):
    for options, address in [(["--http", f"[::1]:{PORT}"], "::1"),
                             (["--http", f"localhost:{PORT}"], "127.0.0.1"),
                             (["--http", f"0.0.0.0:{PORT}", "--plain-http"], "127.0.0.2")]:
        gateway.serve(*options)
        with contextlib.closing(http.client.HTTPConnection(address, PORT)) as connection:
            connection.request("GET", "/healthz")
            assert connection.getresponse().status == 200


def test_only_its_own_names_and_origins_are_served(gateway, member):
    gateway.serve("--origin", "https://Cubby.Example.com/")
    token = gateway.token(member)

    def ask(**headers):
        return gateway.request("GET", "/v1/sandboxes", token, headers=headers)

    for host in [f"localhost:{PORT}", "LOCALHOST:9", f"[::1]:{PORT}", "cubby.example.com."]:
        assert ask(Host=host).status == 200
    for host in ["evil.example.com", "cubby.example.com.evil.example", "x.cubby.example.com",
                 "localhost.evil.example", "x.localhost", "203.0.113.7", "80-x.evil.example"]:
        ask(Host=host).refused(403, "denied", "--origin")
    for host in ["", "localhost:x", "a@localhost", "localhost/", "[localhost]", "0x7f.1"]:
        ask(Host=host).refused(400, "invalid_argument", "Host")
    raw(gateway, "GET /v1/sandboxes HTTP/1.0\r\n\r\n").refused(400, "invalid_argument", "Host")

    assert ask(Origin=gateway.url).status == ask(Origin=f"http://localhost:{PORT}").status == 200
    assert ask(Host="cubby.example.com", Origin="https://cubby.example.com").status == 200
    for origin in ["null", "", "http://evil.example.com", f"http://evil.example.com:{PORT}",
                   "http://127.0.0.1:3000", "http://127.0.0.1", f"https://127.0.0.1:{PORT}",
                   f"http://127.0.0.2:{PORT}", f"http://80-x.localhost:{PORT}"]:
        reply = ask(Origin=origin)
        reply.refused(403, "denied", "origin")
        assert "Access-Control-Allow-Origin" not in reply.headers
    ask(Host="cubby.example.com", Origin="http://cubby.example.com").refused(403, "denied")


def test_mcp_may_have_a_final_slash(gateway, member):
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    assert gateway.request("POST", "/mcp/", gateway.token(member), ping).json()["result"] == {}


def test_a_ports_origin_follows_the_name_that_the_client_used(gateway, box):
    token, path = box
    name = "80-" + path.rpartition("/")[2]

    def link(**headers):
        return gateway.request("POST", f"{path}/ports/80/link", token, headers=headers)

    gateway.serve("--origin", "https://cubby.example.com")
    assert link().json()["url"].startswith(f"http://{name}.localhost:{PORT}/?")
    link(Host="cubby.example.com").refused(403, "denied", "--ports-domain")
    gateway.serve("--ports-domain", "ports.example.net")
    assert link(Host="cubby.example.com").json()["url"].startswith(
        f"https://{name}.ports.example.net/?")
    # The API is not served there, whatever the path.
    gateway.request("GET", "/healthz", headers={"Host": f"{name}.ports.example.net"}).refused(
        401, "unauthenticated")


def test_tls(gateway, box):
    token, path = box
    gateway.serve_tls()
    content = os.urandom(3 << 20)
    gateway.request("PUT", f"{path}/files", token, content, path="f").json()
    assert gateway.request("GET", f"{path}/files", token, path="f").body == content
    assert len(gateway.request("GET", f"{path}/archive", token, format="tar").body) > len(content)
    assert gateway.request("GET", path, token, headers={"Origin": gateway.url}).status == 200
    gateway.request("PUT", f"{path}/files", None, content, path="f").refused(401, "unauthenticated")

    gateway.tls.set_ciphers("ALL:@SECLEVEL=0")
    with pytest.warns(DeprecationWarning):
        gateway.tls.minimum_version = gateway.tls.maximum_version = ssl.TLSVersion.TLSv1_1
    with pytest.raises(OSError):
        gateway.socket()
    gateway.tls = None
    with pytest.raises((OSError, http.client.HTTPException)):
        gateway.request("GET", "/healthz")


def test_requests_that_http_forbids(gateway, member):
    token = gateway.token(member)
    start = f"POST /v1/sandboxes HTTP/1.1\r\n{HOST}Authorization: Bearer {token}\r\n"
    for rest in [HOST + "\r\n", "Authorization: Bearer x\r\n\r\n",
                 "Content-Length: 2\r\nContent-Length: 3\r\n\r\n{}",
                 "Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
                 "Transfer-Encoding: gzip\r\n\r\n{}", "Content-Length : 2\r\n\r\n{}"]:
        raw(gateway, start + rest).refused(400, "invalid_argument", "headers")
    for target in ["/v1/sandboxes?tenant=a%00b", "/v1/sandboxes/%00", "http://localhost/healthz"]:
        raw(gateway, f"GET {target} HTTP/1.1\r\n{HOST}\r\n").refused(400, "invalid_argument")
    raw(gateway, f"{start}X: {'x' * 40000}\r\n\r\n").refused(431, "invalid_argument", "32 KiB")
    assert raw(gateway, start + "Content-Length: -1\r\n\r\n").status == 400
    with contextlib.suppress(ConnectionError):  # It hangs up with most of this unread.
        assert raw(gateway, f"{start}X: {'x' * (1 << 20)}\r\n\r\n").status == 431
    assert json.loads(output(member.cubby("ls", "--json"))) == []


def test_a_refusal_reaches_a_client_that_is_still_sending(gateway, box):
    token, path = box
    gateway.request("PUT", f"{path}/files", None, bytes(32 << 20), path="f").refused(
        401, "unauthenticated")
    gateway.request("POST", f"{path}/exec", token, (b" " * (1 << 20) for _ in range(48))).refused(
        413, "transfer_too_large")
    reply = raw(gateway, f"PUT {path}/files?path=f HTTP/1.1\r\n{HOST}Content-Length: 9\r\n"
                "Expect: 100-continue\r\n\r\n")
    assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, 'Bearer realm="cubby"')


def test_one_connection_serves_each_request_as_its_own_token_says(gateway, box, neighbour):
    token, path = box
    with contextlib.closing(gateway.connection()) as connection:
        first = connection.sock
        for given, expected in [(token, 200), ("", 401), (gateway.token(neighbour), 404),
                                (token + "0", 401), (token, 200)]:
            connection.request("POST", f"{path}/stop", "{}", {"Authorization": f"bearer {given}"})
            assert Reply(connection.getresponse()).status == expected
        assert connection.sock is first


def begin_input(gateway, token, path):
    """A stream of input in E2B's protocol, which says nothing more until it is finished."""
    pid = gateway.request("POST", f"{path}/exec", token,
                          {"command": "sleep 999", "background": True}).json()["pid"]
    start, rest = envelope({"start": {"process": {"pid": pid}}}), envelope({"keepalive": {}})
    connection = gateway.connection()
    connection.request("POST", "/process.Process/StreamInput", start, {
        **STREAM, "Content-Length": len(start + rest), "X-Access-Token": token,
        "E2b-Sandbox-Id": path.rpartition("/")[2]})

    def finish():
        connection.send(rest)
        return list(envelopes(connection.getresponse()))
    return connection, finish


def test_slow_clients_are_cut_off_and_a_slow_command_is_not(gateway, box, member):
    token, path = box
    other = "/v1/sandboxes/" + output(member.cubby("create")).strip()
    gateway.request("PUT", f"{path}/files", token, b"old", path="f").json()
    with contextlib.ExitStack() as stack:
        waiting = stack.enter_context(contextlib.closing(gateway.connection()))
        waiting.request("POST", f"{other}/exec", json.dumps({"command": "sleep 31; echo done"}),
                        {"Authorization": f"Bearer {token}"})
        feeding, finish = begin_input(gateway, token, path)
        stack.callback(feeding.close)
        silent, head, body = (stack.enter_context(gateway.socket()) for _ in range(3))
        head.sendall(b"GET /healthz HTTP/1.1\r\nX: ")
        body.sendall(f"PUT {path}/files?path=f HTTP/1.1\r\n{HOST}Content-Length: 999999\r\n"
                     f"Authorization: Bearer {token}\r\n\r\n".encode())
        left = [silent, head, body]
        for _ in range(2 * PATIENCE):
            left = [client for client in left if not is_cut(client)]
            if not left:
                break
            for client in set(left) - {silent}:
                with contextlib.suppress(ConnectionError):
                    client.send(b"x")
            select.select(left, [], [], 1)
        assert not left
        assert Reply(waiting.getresponse()).json()["stdout"] == "done\n"
        assert finish() == [{}, {}]
    assert gateway.request("GET", f"{path}/files", token, path="f").body == b"old"


def test_idle_connections_keep_nobody_out(gateway, box, many_descriptors):
    token, path = box
    with contextlib.ExitStack() as stack:
        working = stack.enter_context(contextlib.closing(gateway.connection()))
        working.request("POST", f"{path}/exec", json.dumps({"command": "sleep 999"}),
                        {"Authorization": f"Bearer {token}"})
        assert eventually(lambda: gateway.request("GET", path, token).json()["busy"])
        idle = [stack.enter_context(gateway.socket()) for _ in range(MAX_CONNECTIONS + 400)]
        assert gateway.request("GET", path, token).json()["busy"]
        assert eventually(lambda: is_cut(idle[0])) and not is_cut(working.sock)
        pid, = processes("cubby-gateway")
        assert int(status(pid)["VmRSS"].split()[0]) < 256 << 10


def test_connections_that_are_kept_alive_keep_nobody_out(gateway, many_descriptors):
    with contextlib.ExitStack() as stack:
        kept = []
        for _ in range(MAX_CONNECTIONS + 10):
            kept.append(stack.enter_context(contextlib.closing(gateway.connection())))
            kept[-1].request("GET", "/healthz")
            assert Reply(kept[-1].getresponse()).status == 200
        assert eventually(lambda: any(is_cut(each.sock) for each in kept[:10]))


def test_nobody_uses_up_the_memory_for_the_others(gateway, member, neighbour):
    token, other = gateway.token(member), gateway.token(neighbour)
    # It counts as 8 MB, for as long as the archive that follows it is awaited.
    body = json.dumps({"excludes": [""] * 16000}, separators=",:")
    form = (f"--b\r\nContent-Disposition: form-data; name=request\r\n\r\n{body}\r\n--b\r\n")

    def hold(given):
        client = stack.enter_context(gateway.socket())
        client.sendall(f"POST /v1/sandboxes HTTP/1.1\r\n{HOST}Authorization: Bearer {given}\r\n"
                       "Content-Type: multipart/form-data; boundary=b\r\n"
                       f"Content-Length: {len(form) + 9}\r\n\r\n{form}".encode())

    def large(given):
        return gateway.request("POST", "/v1/sandboxes/none/stop", given, b"{}" + b" " * (4 << 20))

    with contextlib.ExitStack() as stack:
        for _ in range(70):
            hold("made-up")
        assert [large(token).status for _ in range(5)] == [404] * 5
        assert eventually(lambda: [hold(token) for _ in range(8)] and large(token).status == 429)
        assert large(other).status == 404
        assert gateway.request("GET", "/v1/whoami", token).status == 200
    assert eventually(lambda: large(token).status == 404)


def test_many_clients_at_once(gateway, box):
    token, path = box

    def send(method, number, content=None):
        def unless_crowded():  # There are more clients than a sandbox serves file calls at once.
            reply = gateway.request(method, f"{path}/files", token, content, path=number)
            return b"file calls and watches at once" not in reply.body and reply
        return eventually(unless_crowded)

    def client(number):
        content = str(number).encode() * 1000
        send("PUT", number, content).json()
        return send("GET", number).body == content

    with ThreadPoolExecutor(256) as pool:
        assert all(pool.map(client, range(512)))


def test_a_gateway_that_dies_is_replaced(gateway, box):
    token, path = box
    started = gateway.request("POST", f"{path}/exec", token,
                              {"command": "sleep 999", "background": True}).json()
    for number in (signal.SIGKILL, signal.SIGSEGV):
        pid, = processes("cubby-gateway")
        os.kill(pid, number)
        assert eventually(lambda: pid not in processes("cubby-gateway"))
        # The request waits for the next one.
        shown = gateway.request("GET", path, token).json()
        assert started and (shown["state"], shown["commands"]) == ("running", 1)
    gateway.kill()
    assert eventually(lambda: not processes("cubby-gateway"))
    gateway.start()
    assert gateway.request("GET", path, token).json()["commands"] == 1


def test_the_gateway_is_confined(gateway):
    with Client() as client:
        client.call(list={})
        pid, = processes("cubby-gateway")
        assert gateway.request("GET", "/healthz").status == 200
        for thread in os.listdir(f"/proc/{pid}/task"):
            seen = status(f"{pid}/task/{thread}")
            assert not seen or (seen["NoNewPrivs"], seen["CapEff"]) == ("1", "0" * 16)
            assert not seen or int(seen["Seccomp_filters"]) == int(
                status("self")["Seccomp_filters"]) + 1
        assert status(pid)["Uid"].split() == [str(pwd.getpwnam("cubby").pw_uid)] * 4
        assert os.stat(f"/proc/{pid}/mem").st_uid == 0  # It is not dumpable.
        held = [os.path.realpath(f"/proc/{pid}/fd/{fd}") for fd in os.listdir(f"/proc/{pid}/fd")]
        assert os.readlink(f"/proc/{pid}/cwd") == "/" and "/var/lib/cubby" not in str(held)
