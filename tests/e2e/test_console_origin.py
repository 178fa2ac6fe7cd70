"""Tokens live on the console's origin, so a browser must run nothing of a sandbox's there."""

import urllib.parse

import served
from api import Api
from box import Box
from gateway import PORT
from test_passes import sign
from test_ports_proxy import OK, saying

PAGE = b"<script>alert(1)</script>"


def test_what_a_url_alone_gives_is_an_inert_download_or_json(gateway, limits, member):
    limits("storage: memory")
    api, box = Api(gateway, gateway.token(member)), Box(member)
    secret = box.call(**{"pass": {}}).tokens[0].secret
    downloads = [urllib.parse.urlsplit(api("linkArchive", box.id).json()["url"]).path]
    for name in ("page.html", "image.svg", "worker.js", "style.css"):
        box.put(name, PAGE)
        signed = {"path": name, "signature": sign(secret, name, "read")["value"]}
        downloads += [f"/v1/sandboxes/{box.id}/files?path={name}",
                      f"/files?{urllib.parse.urlencode(signed)}"]
    for target in downloads:
        reply = gateway.request("GET", target, api.token if "sandboxes" in target else None,
                                headers={"Accept": "text/html"})
        assert reply.status == 200, reply
        assert reply.headers.get_all("Content-Type") == ["application/octet-stream"]
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
        assert reply.headers["Content-Disposition"].startswith("attachment;")
        assert reply.headers["Content-Security-Policy"] == "sandbox; default-src 'none'"

    text = urllib.parse.quote(PAGE, safe="")
    for target in (f"/{text}", f"/console/{text}", f"/v1/links/{text}", f"/files?path={text}",
                   f"/v1/sandboxes/{text}", f"/v1/sandboxes/{box.id}/files?path={text}",
                   f"/sandboxes/{text}", f"/mcp?{text}", f"/healthz?{text}=1"):
        for token in (None, api.token):
            reply = gateway.request("GET", target, token, headers={"Accept": "text/html"})
            assert reply.headers.get_all("Content-Type") == ["application/json"], target
            assert reply.headers["X-Content-Type-Options"] == "nosniff"


def test_a_port_is_served_there_only_for_headers_and_is_never_kept(gateway, limits, member):
    limits("storage: memory")
    api, box = Api(gateway, gateway.token(member)), Box(member)
    served.start(box)
    caching = ("Cache-Control", "CDN-Cache-Control", "Surrogate-Control", "Expires")
    path = saying(OK + "".join(f"{name}: max-age=99\r\n" for name in caching) + "\r\npage")
    named = {"E2b-Sandbox-Id": box.id, "E2b-Sandbox-Port": "8000", "X-Access-Token": api.token}
    reply = gateway.request("GET", path, headers=named)
    assert (reply.body, reply.headers["Content-Security-Policy"]) == (b"page", "sandbox")
    assert [reply.headers.get_all(name) for name in caching] == [["no-store"], None, None, None]
    for target in ("/", "/console/"):
        assert gateway.request("GET", target, headers=named).json()["line"].split()[1] == target

    own = gateway.request("GET", path, api.token, None, {"Host": f"8000-{box.id}.localhost:{PORT}"})
    assert all(own.headers[name] == "max-age=99" for name in caching)
    link = urllib.parse.urlsplit(api("linkPort", box.id, 8000).json()["url"]).query
    assert gateway.request("GET", f"/?{link}").headers["Location"] == "/console/"
    gateway.request("GET", path, headers={"Cookie": link}).refused(401, "unauthenticated")
    asked = gateway.request("OPTIONS", path, headers={
        "Origin": f"http://8000-{box.id}.localhost:{PORT}",
        "Access-Control-Request-Headers": ",".join(named)})
    asked.refused(403, "denied", "another origin")
