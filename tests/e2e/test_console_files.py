"""The console's static files, and what else can be had from their origin."""

import gzip
from pathlib import Path

import pytest

from gateway import PORT

FILES = Path("/usr/local/share/cubby/console")
POLICY = ("default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
          "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
          "require-trusted-types-for 'script'; trusted-types 'none'; frame-src ")
TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".txt": "text/plain",
         ".svg": "image/svg+xml"}


def test_every_file_is_served_whole_packed_or_not_at_all_if_unchanged(gateway):
    tags = set()
    for name, file in [("", FILES / "index.html"), *((f.name, f) for f in FILES.iterdir())]:
        def get(method="GET", **headers):
            return gateway.request(method, f"/console/{name}", headers={
                key.replace("_", "-"): value for key, value in headers.items()})
        plain, packed, head = get(), get(Accept_Encoding="br, gzip"), get("HEAD")
        assert plain.body == gzip.decompress(packed.body) == file.read_bytes()
        assert packed.headers["Content-Encoding"] == "gzip"
        assert not head.body and head.headers["Content-Length"] == str(len(plain.body))
        assert plain.headers.get_content_type() == TYPES[file.suffix]
        tags.add(tag := plain.headers["ETag"])
        same = get(If_None_Match=f'"other", {tag}')
        assert (same.status, same.body, get(If_None_Match='"other"').status) == (304, b"", 200)
        for header, value in {"Content-Security-Policy": f"{POLICY}http://*.localhost:{PORT}",
                              "Cache-Control": "no-cache", "Vary": "Accept-Encoding",
                              "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer",
                              "Cross-Origin-Opener-Policy": "same-origin",
                              "Cross-Origin-Resource-Policy": "same-origin"}.items():
            assert plain.headers.get_all(header) == same.headers.get_all(header) == [value]
    assert len(tags) == len(list(FILES.iterdir()))


def test_other_paths_methods_and_names(gateway):
    for path in ("/", "/console", "/?next=//example.com"):
        reply = gateway.request("GET", path)
        assert (reply.status, reply.headers["Location"]) == (302, "/console/")
    for name in ("none.js", "../default.yaml", "%2e%2e/default.yaml", "/index.html", "x" * 9000):
        gateway.request("GET", f"/console/{name}").refused(404, "not_found")
    reply = gateway.request("POST", "/console/", body=b"x")
    assert (reply.status, reply.headers["Allow"]) == (405, "GET, HEAD")
    for host, status in [("other.test", 403), ("8000-0123456789abcdef.localhost", 401),
                         ("49983-0123456789abcdef.localhost", 401)]:
        assert gateway.request("GET", "/console/", headers={"Host": host}).status == status


@pytest.mark.parametrize("options, frames", [
    ([], "'none'"), (["--ports-domain", "ports.test"], "https://*.ports.test:8443")])
def test_only_the_clients_ports_may_be_framed(gateway, options, frames):
    gateway.serve("--origin", "https://cubby.test:8443", *options)
    for host, wanted in [("cubby.test:8443", frames), ("localhost:9", "http://*.localhost:9")]:
        reply = gateway.request("GET", "/console/", headers={"Host": host})
        assert reply.headers["Content-Security-Policy"] == POLICY + wanted


def test_missing_files_are_reported_and_new_ones_have_new_tags(gateway, mount):
    mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", FILES)
    gateway.restart()
    gateway.request("GET", "/console/").refused(503, "unavailable", "files are missing")
    assert gateway.request("GET", "/healthz").status == 200
    headers = {}
    for text in (b"one", b"two", b""):
        (FILES / "index.html").write_bytes(text)
        (FILES / "index.html").chmod(0o644)
        gateway.restart()
        reply = gateway.request("GET", "/console/", headers=headers)
        assert (reply.status, reply.body) == (200, text)
        headers = {"If-None-Match": reply.headers["ETag"]}
