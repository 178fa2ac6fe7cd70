"""`--in URL`, on the closed network."""

import base64
import contextlib
import hashlib
import io
import json
import os
import signal
import socket
import subprocess
import tarfile
import threading
from pathlib import Path

import pytest

from harness import PATIENCE, audit, eventually, output, processes, refused, status
from network import (CLOSED_PORT, HOST, NAT64_OF_PRIVATE, OTHER, PORT, PRIVATE, PRIVATE6, PROXY,
                     PUBLIC, PUBLIC6, RESOLVER, SIX_TO_FOUR, readable, until_end, with_port)
from servers import Proxy, read_head, serve, set_resolv_conf

SCRIPTED_PORT = 5080
SCRIPTED = f"http://allowed.test:{SCRIPTED_PORT}"
BUNDLE, HOSTS = Path("/etc/ssl/certs/ca-certificates.crt"), Path("/etc/hosts")


def tar_of(name, content):
    packed, entry = io.BytesIO(), tarfile.TarInfo(name)
    entry.size = len(content)
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


TAR = tar_of("greeting", b"hello\n")


def head(code, *headers):
    return "\r\n".join([f"HTTP/1.1 {code} Words", *headers, "", ""]).encode()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def redirect(location, code=302):
    return head(code, f"Location: {location}", "Content-Length: 0")


WHOLE = head(200, f"Content-Length: {len(TAR)}") + TAR


@pytest.fixture(autouse=True)
def no_network(limits, world, web):
    """The spec has no network, which a fetch does not need."""
    (web.files / "a.tar").write_bytes(TAR)
    limits("storage: memory")
    yield
    assert eventually(lambda: not processes("cubby-fetch"))


@pytest.fixture
def pages(world):
    """What SCRIPTED answers for each path: bytes, or a function that gives the parts."""
    table = {}

    def handle(connection):
        page = table[read_head(connection)[0].split()[1]]
        for part in page() if callable(page) else [page]:
            connection.sendall(part)
    serve(listener := world.listen(port=SCRIPTED_PORT), handle)
    yield table
    listener.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def appended(path, text):
    before = path.read_text()
    path.write_text(before + text)
    try:
        yield
    finally:
        path.write_text(before)


def fetch(caller, url, *flags, **overrides):
    return caller.sh("cat greeting", "--in", url, *flags, **overrides)


def fetches(caller, url, **overrides):
    return output(fetch(caller, url, **overrides)) == "hello\n"


def imports():
    return [record for record in audit() if record["operation"] == "import"]


@pytest.fixture
def under_way(member, world):
    """A run whose download has begun, and the server's end of it."""
    with member.start("run", "--in", f"http://allowed.test:{PORT}/", "--", "echo", "ran") as run:
        server = world.accept(world.listeners[PORT])
        assert read_head(server)
        server.sendall(head(200, "Content-Length: 99999") + TAR)
        yield run, server
        run.kill()


@pytest.mark.parametrize("name", ["b.tar", "b.tar.gz", "b.tar.zst", "b.tar.xz", "b.tar.bz2",
                                  "b.zip"])
def test_every_format_is_told_by_its_content(member, web, name):
    data = os.urandom(1500000)  # More than the pipe holds.
    member.write({"in/data": data, "in/left.out": ""})
    output(member.host("bsdtar", "-caf", name, "-C", "in", "."))
    (web.files / "download").write_bytes((member.folder / name).read_bytes())
    result = member.sh("ls; sha256sum <data", "--in", "http://allowed.test/download",
                       "--exclude", "*.out")
    assert output(result) == f"data\n{hashlib.sha256(data).hexdigest()}  -\n"


def test_the_query_goes_to_the_server_and_nowhere_else(member, web):
    assert fetches(member, "http://allowed.test/a.tar?key=secret#secret")
    missing = fetch(member, "http://allowed.test/missing?key=secret")
    refused(missing, "not_found", "'http://allowed.test/missing'", "404")
    assert web.requests[0] == ("allowed.test", "/a.tar?key=secret")
    assert [(record["url"], record["outcome"], record.get("sha256") or None)
            for record in imports()] == [
        ("http://allowed.test/a.tar", "ok", hashlib.sha256(TAR).hexdigest()),
        ("http://allowed.test/missing", "not_found", None)]
    assert "secret" not in json.dumps(audit()) + missing.stderr


def test_create_imports_or_leaves_no_sandbox(daemon, member, pages):
    pages["/cut"] = WHOLE[:-1]
    refused(member.cubby("create", "--in", f"{SCRIPTED}/cut"), "unavailable", "cut short", status=1)
    refused(member.cubby("create", "--in", "http://private.test/a.tar"), "denied", status=1)
    assert json.loads(output(member.cubby("ls", "--json"))) == []
    sandbox = output(member.cubby("create", "--in", "http://allowed.test/a.tar?secret")).strip()
    assert output(member.cubby("get", sandbox, "greeting")) == "hello\n"
    assert imports()[-1]["url"] == "http://allowed.test/a.tar"


@pytest.mark.parametrize("url", ["ftp://allowed.test/secret", "file:///secret", "http://",
                                 "http://me:secret@allowed.test/a.tar"])
def test_a_bad_url_is_refused_before_a_sandbox_is_made(member, url):
    result = fetch(member, url)
    refused(result, "invalid_argument", "URL")
    assert "secret" not in result.stderr
    assert not [record for record in audit() if record.get("sandbox")]


def test_https_needs_a_trusted_certificate_for_the_name(member, web):
    member.write({"ca.pem": web.authority})
    own = dict.fromkeys(["SSL_CERT_FILE", "CURL_CA_BUNDLE"], str(member.folder / "ca.pem"))
    refused(fetch(member, "https://allowed.test/a.tar", env=own), "denied", "certificate")
    with appended(BUNDLE, web.authority):
        refused(fetch(member, f"https://{PUBLIC}/a.tar"), "denied", "certificate")
        assert not web.requests
        assert fetches(member, "https://allowed.test/a.tar")


def test_an_address_that_is_not_public_is_not_dialled(member, world, host):
    own = host.listen()
    for address in [PRIVATE, PRIVATE6, NAT64_OF_PRIVATE, SIX_TO_FOUR, f"::ffff:{PRIVATE}",
                    "0x0a14000a", HOST, "localhost", "127.1", "::1", "0.0.0.0"]:
        refused(fetch(member, f"http://{with_port(address)}/"), "denied", "fetch_cidrs")
    assert not world.was_dialled() and not readable(own)


@pytest.mark.parametrize("record", [f"A {PRIVATE}", f"AAAA {PRIVATE6}", f"A {HOST}"])
def test_one_private_answer_among_public_ones_refuses_the_name(member, web, resolver, record):
    resolver.add(f"allowed.test {record}")
    result = fetch(member, "http://allowed.test/a.tar")
    refused(result, "denied")
    assert record.split()[1] not in result.stderr and not web.requests


def test_a_changing_answer_never_moves_the_connection(member, world, resolver):
    def change(name, reply):
        resolver.replace(f"allowed.test A {PRIVATE}", ttl=0)
        return [reply.pack()]
    resolver.tamper = change
    with member.start("run", "--in", f"http://allowed.test:{PORT}/", "--", "true") as run:
        server = world.accept(world.listeners[PORT])
        assert server.getsockname()[0] == f"::ffff:{PUBLIC}" and read_head(server)
        server.sendall(redirect("/again"))
        assert "denied: " in run.communicate(timeout=PATIENCE)[1]
    assert not world.was_dialled()


def test_fetch_cidrs_open_those_addresses_alone(member, limits, host):
    limits("storage: memory", top=f"fetch_cidrs: [{PRIVATE}/32, 127.0.0.0/8]")
    serve(listener := host.listen("127.0.0.1"), lambda ours: read_head(ours) and ours.send(WHOLE))
    assert fetches(member, "http://private.test/a.tar")
    assert fetches(member, f"http://localhost:{PORT}/")
    listener.shutdown(socket.SHUT_RDWR)
    refused(fetch(member, f"http://{PROXY}/a.tar"), "denied")


def test_the_next_address_is_tried(member, world, resolver):
    resolver.replace(f"allowed.test A {OTHER}\nallowed.test AAAA {PUBLIC6}")
    listener = world.listen(PUBLIC6, SCRIPTED_PORT)
    serve(listener, lambda ours: read_head(ours) and ours.send(WHOLE))
    assert fetches(member, SCRIPTED)
    listener.shutdown(socket.SHUT_RDWR)


def test_names_come_from_the_policys_resolvers_or_else_the_host(member, limits):
    with appended(HOSTS, "#\n" * 40000 + f"{PUBLIC} listed.test\n{PRIVATE} twin.test"):
        assert fetches(member, "http://listed.test/a.tar")
        refused(fetch(member, "http://twin.test/a.tar"), "denied")
        set_resolv_conf(f"nameserver {OTHER}\n")
        refused(fetch(member, "http://allowed.test/a.tar"), "unavailable", "resolvers")
        limits("storage: memory", top=f"resolvers: [{RESOLVER}]")
        assert fetches(member, "http://twin.test/a.tar")
        refused(fetch(member, "http://listed.test/a.tar"), "not_found", "no address")


def test_ten_redirects_are_followed_and_no_more(member, pages):
    pages["/0"] = redirect("//other.test/a.tar")
    pages.update({f"/{n + 1}": redirect(n, [301, 302, 303, 307, 308][n % 5]) for n in range(10)})
    assert fetches(member, f"{SCRIPTED}/9")
    refused(fetch(member, f"{SCRIPTED}/10"), "invalid_argument", "more than 10")


def test_each_redirect_is_checked_and_none_is_shown(member, pages, world, host):
    own = host.listen()
    for location, code in [
            (f"http://{PRIVATE}:{PORT}/", "denied"), (f"//private.test:{PORT}/", "denied"),
            (f"http://127.0.0.1:{PORT}/", "denied"), (f"http://[::1]:{PORT}/", "denied"),
            (f"ftp://allowed.test:{PORT}/", "invalid_argument"),
            (f"file://{member.folder}/a.tar", "invalid_argument"),
            (f"http://me:secret@allowed.test:{PORT}/", "invalid_argument"),
            ("http://[/", "invalid_argument")]:
        pages["/"] = redirect(location)
        result = fetch(member, SCRIPTED)
        refused(result, code, "redirect")
        assert str(PORT) not in result.stderr and "secret" not in result.stderr
    assert not world.was_dialled() and not readable(own)


def test_only_200_is_a_file(member, pages):
    for number, code in [(204, "invalid_argument"), (206, "invalid_argument"), (403, "denied"),
                         (302, "invalid_argument"), (410, "not_found"), (503, "unavailable")]:
        pages["/"] = head(number, f"Content-Length: {len(TAR)}") + TAR
        refused(fetch(member, SCRIPTED), code, f"answered {number}")
    pages["/"] = head(103) + head(200, "Transfer-Encoding: chunked") + chunk(TAR) + chunk(b"")
    assert fetches(member, SCRIPTED)
    refused(fetch(member, "http://allowed.test/hello"), "invalid_argument", "not a tar")
    refused(fetch(member, f"http://allowed.test:{CLOSED_PORT}/"), "unavailable", "cannot connect")


@pytest.mark.parametrize("response", [
    head(200, f"Content-Length: {2 * len(TAR)}") + TAR,
    head(200, "Transfer-Encoding: chunked") + chunk(TAR)], ids=["length", "chunks"])
def test_a_body_that_is_cut_fails_though_the_part_is_an_archive(member, pages, response):
    pages["/"], kept = response, ("--workspace", "kept")
    refused(fetch(member, SCRIPTED), "unavailable", "cut short")
    refused(fetch(member, SCRIPTED, *kept), "unavailable", "cut short")
    assert output(member.sh("ls -A", *kept)) == ""
    output(member.cubby("workspace", "rm", "kept"))


def test_a_body_with_no_length_is_judged_as_an_archive(member, pages):
    pages["/whole"], pages["/cut"] = head(200) + TAR, head(200) + TAR[:1024]
    assert fetches(member, f"{SCRIPTED}/whole")
    refused(fetch(member, f"{SCRIPTED}/cut"), "invalid_argument", "cut short")


def test_sizes_are_bounded(member, limits, pages):
    limits("storage: memory, max_import: 1MiB")
    padded = TAR.ljust(1 << 20, b"\0")
    pages.update({
        "/fits": head(200, f"Content-Length: {1 << 20}") + padded,
        "/declared": head(200, f"Content-Length: {(1 << 20) + 1}"),
        "/undeclared": head(200) + padded + b"\0",
        "/headers": head(200, *["Filler: " + "x" * 99] * 700) + TAR,
        "/interim": head(103) * 4000 + WHOLE})
    assert fetches(member, f"{SCRIPTED}/fits")
    for path in ("declared", "undeclared"):
        refused(fetch(member, f"{SCRIPTED}/{path}"), "import_too_large", "download", "1 MiB")
    for path in ("headers", "interim"):
        refused(fetch(member, f"{SCRIPTED}/{path}"), "unavailable", "64 KiB of headers")


def test_the_body_of_a_redirect_is_not_waited_for(member, pages):
    finished = threading.Event()

    def never_ending():
        yield head(302, "Location: http://allowed.test/a.tar")
        finished.wait(2 * PATIENCE)
    pages["/"] = never_ending
    assert fetches(member, SCRIPTED)
    finished.set()


def test_the_proxy_gets_the_vetted_address_and_its_credentials(member, limits, proxy, web):
    limits("storage: memory", top=f"upstream_proxy: http://me:secret@proxy.test:{Proxy.PORT}\n"
                                  f"fetch_cidrs: [{PRIVATE}/32]")
    with appended(BUNDLE, web.authority):
        assert fetches(member, "https://allowed.test/a.tar")
    assert fetches(member, "http://private.test/a.tar")
    refused(fetch(member, "http://proxy.test/a.tar"), "denied")
    refused(fetch(member, f"http://allowed.test:{CLOSED_PORT}/"), "unavailable", "answered 502")
    assert proxy.targets() == [with_port(PUBLIC, 443), with_port(PUBLIC, CLOSED_PORT),
                               with_port(PUBLIC6, CLOSED_PORT)]
    credentials = base64.b64encode(b"me:secret").decode()
    assert f"Proxy-Authorization: Basic {credentials}" in proxy.requests[0]


def test_the_server_never_sees_the_proxys_credentials(member, limits, proxy, world):
    limits("storage: memory", top=f"upstream_proxy: http://me:secret@{PROXY}:{Proxy.PORT}")
    with member.start("run", "--in", f"http://allowed.test:{PORT}/", "--", "true") as run:
        server = world.accept(world.listeners[PORT])
        request = read_head(server)
        server.sendall(WHOLE)
        assert run.wait(PATIENCE) == 0
    assert proxy.targets() == [with_port(PUBLIC)] and f"Host: allowed.test:{PORT}" in request
    assert "authorization" not in str(request).lower()


def test_nothing_goes_round_a_proxy_that_is_down(member, limits, web):
    limits("storage: memory", top=f"upstream_proxy: http://{PROXY}:{CLOSED_PORT}")
    result = fetch(member, "http://allowed.test/a.tar")
    refused(result, "unavailable", "upstream_proxy")
    assert PROXY not in result.stderr and not web.requests


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_ends_a_slow_download(under_way, number):
    run, server = under_way
    run.send_signal(number)
    assert run.communicate(timeout=PATIENCE)[0] == ""
    assert run.returncode == (130 if number == signal.SIGINT else -number)
    assert until_end(server)[0] == b""


def test_the_fetcher_is_confined_and_its_death_is_a_failure(under_way, member):
    run, _ = under_way
    fetcher, = processes("cubby-fetch")
    found = status(fetcher)
    assert (found["Seccomp"], found["NoNewPrivs"]) == ("2", "1")
    assert not any(int(found[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb"))
    assert not {0, member.uid} & set(map(int, found["Uid"].split()))
    os.kill(fetcher, signal.SIGKILL)
    stdout, stderr = run.communicate(timeout=PATIENCE)
    refused(subprocess.CompletedProcess([], run.returncode, stdout, stderr), "unavailable",
            "cubby-fetch died")


def test_a_terminal_shows_the_downloads_progress(member, world):
    screen, terminal = os.openpty()
    with member.start("run", "--in", f"http://allowed.test:{PORT}/", "--", "true",
                      stderr=terminal, env={"TERM": "xterm"}) as run:
        server = world.accept(world.listeners[PORT])
        assert read_head(server)
        server.sendall(head(200, f"Content-Length: {2 * len(TAR)}") + TAR)
        shown = b""
        while b"50%" not in shown and readable(screen, PATIENCE / 4):
            shown += os.read(screen, 4096)
        server.sendall(TAR)
        assert run.wait(PATIENCE) == 0
    os.close(screen)
    os.close(terminal)
    assert b"Importing" in shown and b"50%" in shown
