"""A sandbox's ports through the gateway: who gets in, and what passes each way."""

import asyncio
import contextlib
import hashlib
import http.client
import os
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import pytest
import websockets

import served
from box import Box, code_of
from daemon import Client
from gateway import PORT, Reply
from harness import PATIENCE, eventually, output
from test_approvals import decide, waiting
from test_ports import dial, forward, through

OK = "HTTP/1.1 200 OK\r\n"
CHUNKED = OK + "Transfer-Encoding: chunked\r\n\r\n"
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket"}
SWITCHED = "HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
WEBSOCKET_SERVER = b"""
import asyncio, websockets
async def talk(peer):
    await peer.send(str(peer.request_headers))
    async for message in peer:
        await peer.send(message)
async def main():
    async with websockets.serve(talk, "localhost", 8001, max_size=None, subprotocols=["chat"],
                                origins=["http://localhost:8001"]):
        print("ready", flush=True)
        await asyncio.Future()
asyncio.run(main())
"""


def saying(text, path="/say"):
    return f"{path}?{urllib.parse.quote(text)}"


class Site:
    """One port's origin, as a client with a token sees it."""

    def __init__(self, gateway, box, token, port=8000):
        self.gateway, self.box, self.token, self.port = gateway, box, token, port
        self.host = f"{port}-{box.id}.localhost:{PORT}"

    @property
    def origin(self):
        return f"{'https' if self.gateway.tls else 'http'}://{self.host}"

    def link(self, **target):
        with Client() as client:
            return client.call(token=self.token, sandbox=self.box.id,
                               link=target or {"port": self.port}).token.secret

    def request(self, path="/", headers=None, method="GET", body=None, **options):
        return self.gateway.request(method, path, options.get("token", self.token), body,
                                    {"Host": self.host, **(headers or {})})

    def browse(self, cookie, headers=None, path="/", **options):
        return self.request(path, {"Cookie": cookie, **(headers or {})}, token=None, **options)

    def cookie(self, headers=None):
        reply = self.request(f"/?cubby_link={self.link()}", headers, token=None)
        assert reply.status == 303, reply
        return reply.headers["Set-Cookie"]

    def send(self, connection, path, method="GET", headers=None):
        connection.request(method, path, None, {
            "Host": self.host, "Authorization": f"Bearer {self.token}", **(headers or {})})
        return connection.getresponse()

    def raw(self, line, rest=b"\r\n"):
        connected = self.gateway.socket()
        connected.sendall(b"%s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\n%s"
                          % (line, self.host.encode(), self.token.encode(), rest))
        return connected


def fetch_metadata(site, mode, dest):
    return {"Sec-Fetch-Site": site, "Sec-Fetch-Mode": mode, "Sec-Fetch-Dest": dest}


@pytest.fixture
def site(limits, gateway, member):
    limits("storage: memory")
    box = Box(member)
    served.start(box)
    return Site(gateway, box, gateway.token(member))


def test_only_a_token_or_this_ports_link_gets_in(site, gateway, neighbour):
    assert site.request().json()["line"] == "GET / HTTP/1.1"
    unknown = Site(gateway, Box(existing="0123456789abcdef"), site.token)
    for where in (site, unknown):
        for token in (None, "mine", site.token[:-1]):
            where.request(token=token).refused(401, "unauthenticated")
    unknown.request().refused(404, "not_found")
    site.request(token=gateway.token(neighbour)).refused(404, "not_found")
    Site(gateway, site.box, site.token, 8009).request().refused(503, "unavailable", "nothing")

    link = site.link()
    for target, location in ((f"/?cubby_link={link}", "/"),
                             (f"/a/b?x=1&cubby_link={link}&y=%20", "/a/b?x=1&y=%20"),
                             (f"//example.test/?cubby_link={link}", "//example.test/")):
        reply = site.request(target, token=None)
        assert (reply.status, reply.headers["Location"]) == (303, site.origin + location)
        assert reply.headers["Set-Cookie"] == f"cubby_link={link}; Path=/; HttpOnly; SameSite=Lax"
    assert site.browse(f"cubby_link={link}").status == 200
    assert site.browse(f"cubby_link=tossed; cubby_link={link}").status == 200

    other = Site(gateway, Box(site.box.caller), site.token).link()
    for secret, status in ((site.token, 401), ("", 401), (link + "x" * 300, 401), (other, 403),
                           (site.link(port=8001), 403), (site.link(export={}), 403)):
        for reply in (site.request(f"/?cubby_link={secret}", token=None),
                      site.browse(f"cubby_link={secret}")):
            assert reply.status == status and "Set-Cookie" not in reply.headers, reply


def test_other_pages_cannot_borrow_the_cookie(site):
    cookie = site.cookie().partition(";")[0]
    sibling = site.origin.replace("8000-", "8001-")
    for origin in ("null", "http://example.test", sibling, f"http://localhost:{PORT}",
                   site.origin.replace("http:", "https:"), site.origin + "0"):
        for extra in ({}, UPGRADE):
            site.browse(cookie, {"Origin": origin, **extra}).refused(403, "denied", "origin")
        site.request(headers={"Origin": origin}).refused(403, "denied", "origin")
    for source in ("same-site", "cross-site"):
        for mode, dest in (("no-cors", "script"), ("navigate", "object"), ("cors", "document")):
            site.browse(cookie, fetch_metadata(source, mode, dest)).refused(403, "denied")
        opening = fetch_metadata(source, "navigate", "document")
        assert site.browse(cookie, opening).status == 200
        site.browse(cookie, opening, method="POST").refused(403, "denied")
        site.browse(cookie, {**opening, "Origin": "null"}).refused(403, "denied")
    # A form on a page with `Referrer-Policy: no-referrer`.
    own_form = {**fetch_metadata("same-origin", "navigate", "document"), "Origin": "null"}
    assert site.browse(cookie, own_form, method="POST").status == 200
    assert site.browse(cookie, {"Origin": site.origin}, method="POST").status == 200
    assert site.browse(cookie, fetch_metadata("same-origin", "navigate", "iframe")).status == 200
    site.browse(cookie, {"Service-Worker": "script"}).refused(403, "denied", "service worker")

    framing = fetch_metadata("same-site", "navigate", "iframe")
    site.browse(cookie, framing).refused(401, "unauthenticated")
    framed, _, attributes = site.cookie(framing).partition("; ")
    assert framed.startswith("__Host-")
    assert attributes == "Path=/; HttpOnly; Secure; SameSite=None; Partitioned"
    assert site.browse(framed, framing).status == site.browse(framed).status == 200


def test_the_app_sees_a_local_request_with_no_secret(site):
    link = site.link()
    seen = site.browse(f"a=1; cubby_link={link}; __Host-cubby_link_framed=old; b=2", {
        "Authorization": "Bearer the-apps-own", "Origin": site.origin, "X-Copy": link,
        "Referer": f"{site.origin}/page?cubby_link={site.link()}&x=1", "Connection": "X-Hop",
        "X-Hop": "1", "TE": "trailers", "X-Forwarded-For": "1", "X_Forwarded_Host": "else",
        "Transfer_Encoding": "chunked", "Upgrade": "h2c"}, "/p%2Fq?r=%26").json()
    assert seen["line"] == "GET /p%2Fq?r=%26 HTTP/1.1"
    assert sorted(seen["headers"]) == [
        ["Accept-Encoding", "identity"], ["Authorization", "Bearer the-apps-own"],
        ["Connection", "close"], ["Cookie", "a=1; b=2"], ["Host", "localhost:8000"],
        ["Origin", "http://localhost:8000"], ["Referer", "http://localhost:8000/page?x=1"],
        ["X-Forwarded-Host", site.host], ["X-Forwarded-Proto", "http"]]
    for reply in (site.request(headers={"Cookie": f"cubby_link={link}"}),
                  site.browse(f"cubby_link={link}", {"Authorization": f"Token {site.token}"})):
        assert not {"Authorization", "Cookie"} & dict(reply.json()["headers"]).keys()

    for line, rest in ((b"GET /a b", b"\r\n"), (b"GET /a\rb", b"\r\n"), (b"G\rT /", b"\r\n"),
                       (b"CONNECT /", b"\r\n"), (b"GET /", b"A: b\rContent-Length: 5\r\n\r\n"),
                       (b"GET /", b"A\rB: c\r\n\r\n"),
                       (b"PUT /", b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n"
                                  b"0\r\n\r\n")):
        with site.raw(line, rest) as connected:
            assert connected.recv(12) == b"HTTP/1.1 400", (line, rest)


def test_a_reply_reaches_no_further_than_its_origin(site):
    dropped = ["Clear-Site-Data", "Strict-Transport-Security", "Alt-Svc", "NEL", "Keep-Alive",
               "access-control-allow-origin", "Access-Control-Allow-Credentials", "X-Hop",
               "X-Accel-Redirect", "Upgrade", "Trailer"]
    cookies = ["a=1; Path=/; dOmAiN = localhost; HttpOnly", "cubby_link=x", "=cubby_link=x",
               " __Host-cubby_link=x; Secure", "b=2"]
    reply = site.request(saying(
        OK + "".join(f"{name}: *\r\n" for name in dropped) + "Connection: close, X-Hop\r\n"
        + "".join(f"Set-Cookie: {cookie}\r\n" for cookie in cookies)
        + "Cross-Origin-Resource-Policy: cross-origin\r\nX-Own: kept\r\n\r\nbody"))
    assert (reply.body, reply.headers["X-Own"]) == (b"body", "kept")
    assert not [name for name in dropped if name in reply.headers]
    assert reply.headers.get_all("Set-Cookie") == ["a=1; Path=/; HttpOnly", "b=2"]
    assert reply.headers.get_all("Cross-Origin-Resource-Policy") == ["same-origin"]
    for said, shown in (("http://localhost:8000/a?b", site.origin + "/a?b"), ("/a", "/a"),
                        ("http://127.0.0.1:8000", site.origin),
                        ("http://localhost:80001/", "http://localhost:80001/")):
        reply = site.request(saying(f"HTTP/1.1 302 Found\r\nLocation: {said}\r\n\r\n"))
        assert reply.headers["Location"] == shown

    for text in ("", "SSH-2.0-x\r\n", OK, OK + "A b: c\r\n\r\n", OK + "A: <NUL>\r\n\r\n",
                 OK + "A: b\rSet-Cookie: c\r\n\r\n", "HTTP/1.1 099 Odd\r\n\r\n", SWITCHED,
                 OK + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", OK + "A:b\r\n" * 257,
                 OK + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
                 OK + "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"):
        site.request(saying(text)).refused(502, "unavailable")
    assert len(site.request("/wide?30000").headers["Wide"]) == 30000
    site.request("/wide?33000").refused(502, "unavailable", "32 KiB")


def test_every_kind_of_body_passes(site):
    with contextlib.closing(site.gateway.connection()) as connection:
        kept = connection.sock
        for method, text, status, length, body in (
                ("HEAD", OK + "Content-Length: 7\r\n\r\n", 200, "7", b""),
                ("GET", "HTTP/1.1 204 None\r\n\r\n", 204, None, b""),
                ("GET", "HTTP/1.1 304 Same\r\nContent-Length: 7\r\n\r\n", 304, "7", b""),
                ("GET", OK + "Content-Length: 2\r\n\r\nab" + OK + "\r\nsurplus", 200, "2", b"ab"),
                ("GET", "HTTP/1.0 100 Go\r\n\r\nHTTP/1.1 103 Hint\r\nX-Hint: 1\r\n\r\n" + CHUNKED
                 + "1;x\r\na\r\n2\r\nbc\r\n0\r\nX-Hint: 2\r\n\r\n", 200, "3", b"abc")):
            reply = Reply(site.send(connection, saying(text), method))
            assert (reply.status, reply.headers["Content-Length"], reply.body) == (
                status, length, body), text
            assert "X-Hint" not in reply.headers and connection.sock is kept
    for method, text in (("HEAD", CHUNKED), ("GET", "HTTP/1.1 304 Same\r\n\r\n")):
        with site.raw(f"{method} {saying(text)}".encode()) as connected:
            head, _, body = connected.makefile("rb").read().partition(b"\r\n\r\n")
        assert head.startswith(text[:12].encode()) and b"Content-Length" not in head and not body

    assert site.request("/blocks?24").body == served.BLOCK * 24
    data = os.urandom(24 << 20)
    for body in (data, iter([data[:5], data[5:]])):
        seen = site.request(method="PUT", body=body).json()
        assert seen["sha256"] == hashlib.sha256(data).hexdigest()
    refusal = "HTTP/1.1 413 No\r\nContent-Length: 2\r\n\r\nno"
    for path in ("/say", "/hold"):
        reply = site.request(saying(refusal, path), method="PUT", body=data)
        assert (reply.status, reply.body) == (413, b"no")


def test_a_stream_comes_as_it_is_sent_and_shows_a_cut(site):
    def begin(text, path):
        connection = stack.enter_context(contextlib.closing(site.gateway.connection()))
        return connection, site.send(connection, saying(text, path))

    with contextlib.ExitStack() as stack:
        _, response = begin(CHUNKED, "/hold")
        site.request(saying("4\r\nlate\r\n0\r\n\r\n", "/release")).json()
        assert response.read() == b"late"

        for text, rest in ((CHUNKED + "3\r\none\r\n", "3\r\ntwo\r\n"),
                           (CHUNKED + "3\r\none\r\n", "wrong\r\n"),
                           (OK + "Content-Length: 9\r\n\r\none", "two")):
            _, response = begin(text, "/hold")
            assert response.read(3) == b"one"
            site.request(saying(rest, "/release")).json()
            with pytest.raises(http.client.IncompleteRead):
                response.read()

        def has_gone():
            return eventually(lambda: code_of(site.box.call, remove={"path": "gone"}) == "ok")
        connection, response = begin(OK + "\r\none", "/stay")
        response.close()
        connection.close()
        assert has_gone()
        with site.raw(b"GET " + saying(SWITCHED + "early", "/stay").encode(),
                      b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n") as connected:
            with connected.makefile("rb") as stream:
                assert b"101" in stream.readline()
                assert http.client.parse_headers(stream) and stream.read(5) == b"early"
        assert has_gone()

        _, response = begin(OK + "\r\none", "/stay")
        assert response.read(3) == b"one"
        site.box.call(stop={})
        with pytest.raises(http.client.IncompleteRead):
            response.read()


@pytest.mark.parametrize("tls", [False, True])
def test_a_websocket_lasts_until_its_token_is_revoked(site, gateway, member, tls):
    if tls:
        gateway.serve_tls()
    site.box.put("talk.py", WEBSOCKET_SERVER)
    served.launch(site.box, "exec python3 talk.py")
    site = Site(gateway, site.box, site.token, 8001)
    cookie, _, attributes = site.cookie().partition("; ")
    assert cookie.startswith("__Host-") == ("Secure" in attributes) == tls
    if tls:
        site.browse(cookie.removeprefix("__Host-")).refused(401, "unauthenticated")
    with Client() as client:
        token = client.call(token=site.token, whoami={}).token.id

    async def talk():
        secure = {"ssl": gateway.tls, "server_hostname": "localhost"} if tls else {}
        async with websockets.connect(
                site.origin.replace("http", "ws", 1), host="127.0.0.1", port=PORT, max_size=None,
                origin=site.origin, subprotocols=["chat"], extra_headers={"Cookie": cookie},
                open_timeout=None, compression=None, **secure) as peer:
            seen = await peer.recv()
            assert peer.subprotocol == "chat" and cookie.partition("=")[2] not in seen
            assert ("X-Forwarded-Proto: https" in seen) == tls
            for message in ("hello", os.urandom(500_000)):
                await peer.send(message)
                assert await peer.recv() == message
            output(member.cubby("token", "rm", token))
            with pytest.raises(websockets.ConnectionClosedError):
                await peer.recv()
    asyncio.run(asyncio.wait_for(talk(), PATIENCE))
    site.browse(cookie).refused(401, "unauthenticated")


def test_curl_opens_an_app_by_its_link(limits, gateway, member):
    limits("storage: memory", "app: {port: 8080, command: [python3, -m, http.server, '8080']}")
    box = Box(member)
    box.put("docs/index.html", b"<p>hello")
    link = gateway.request("POST", f"/v1/sandboxes/{box.id}/ports/8080/link", gateway.token(member))
    url = link.json()["url"].replace("/?", "/docs?")
    assert output(member.host("curl", "-fsSL", "-c", "jar", url)) == "<p>hello"
    assert b"GET /docs/ " in eventually(lambda: box.logs(1).stderr.partition(b"\n")[2])
    assert b"cubby_" not in box.logs(1).stderr


def test_each_connection_waits_for_approval(limits, gateway, member):
    limits("storage: memory", "tools: [{tool: open_port, action: ask}]")
    box = Box(member)
    served.start(box)
    site = Site(gateway, box, gateway.token(member))
    cookie = site.cookie().partition(";")[0]

    def decided(allow, action, *arguments):
        result = pool.submit(action, *arguments)
        question, = eventually(waiting)
        assert not result.done()
        decide(question.id, allow)
        return result.result(PATIENCE)

    with ThreadPoolExecutor() as pool, forward(member, box.id) as process:
        assert decided(True, site.browse, cookie).json()["line"] == "GET / HTTP/1.1"
        decided(False, site.browse, cookie).refused(403, "denied")
        assert decided(True, through, process, b"hello\n") == b"hello\n"
        with dial(process) as refused, pytest.raises(ConnectionResetError):
            decided(False, refused.recv, 1)
    with site.raw(b"GET /"):
        assert eventually(waiting)
    assert eventually(lambda: not waiting())
