"""Names: what resolving one opens, and the check of the name that TLS or HTTP then asks for."""

import socket
import ssl
import struct

import pytest

from harness import PATIENCE, eventually
from network import (OTHER, PORT, PUBLIC, PUBLIC6, SECOND_PORT, carries, code, decisions, readable,
                     receive, until_end, with_port)

ENCRYPTED_HELLO, PADDING = 0xfe0d, 21


def sized(width, data):
    return len(data).to_bytes(width, "big") + data


def extension(kind, data):
    return struct.pack("!H", kind) + sized(2, data)


def server_name(*names):
    return extension(0, sized(2, b"".join(b"\0" + sized(2, name.encode()) for name in names)))


def hello(*extensions, record_size=16384):
    """A TLS ClientHello."""
    message = b"\1" + sized(3, b"\3\3" + bytes(32) + sized(1, b"") + sized(2, b"\x13\1")
                            + sized(1, b"\0") + sized(2, b"".join(extensions)))
    return b"".join(b"\x16\3\1" + sized(2, message[at:at + record_size])
                    for at in range(0, len(message), record_size))


def http(*headers, target="/"):
    return "\r\n".join([f"GET {target} HTTP/1.1", "Accept: */*", *headers, "", ""]).encode()


def tls_greeting(name):
    return hello(server_name(name))


def http_greeting(name):
    return http(f"Host: {name}")


@pytest.fixture(params=[tls_greeting, http_greeting])
def greeting(request):
    """Makes a client's first bytes, which ask for a name."""
    return request.param


@pytest.fixture
def sandbox(start):
    sandbox = start("allow: [allowed.test, other.test]")
    assert sandbox.resolve("allowed.test") == PUBLIC
    return sandbox


def fate(sandbox, *pieces, address=PUBLIC, port=PORT):
    """What becomes of a client's first bytes: they are "passed" whole, or "stopped" whole."""
    client, server = sandbox.link(address, port)
    data = b"".join(pieces)
    try:
        for piece in pieces[:-1]:
            client.sendall(piece)
            assert eventually(lambda: taken(sandbox, client))
        client.sendall(pieces[-1])
    except ConnectionError:
        client = None
    assert readable(server, PATIENCE / 4)
    try:
        arrived = receive(server, 1)
    except ConnectionResetError:
        assert client is None or until_end(client) == (b"", "reset")
        return "stopped"
    assert arrived + receive(server, len(data) - 1) == data and carries(client, server)
    return "passed"


def taken(sandbox, client):
    """Whether the broker has read all that the client has sent."""
    with sandbox.entered(), open("/proc/thread-self/net/tcp6") as six, \
            open("/proc/thread-self/net/tcp") as four:
        rows = [line.split() for line in (*six, *four)]
    port = f":{client.getsockname()[1]:04X}"
    return all(row[4].endswith(":00000000") for row in rows if row[2].endswith(port))


def test_an_address_opens_only_when_this_sandbox_has_resolved_its_name(sandbox, start):
    second = start()
    assert sandbox.reaches(PUBLIC)
    assert sandbox.is_refused(PUBLIC6) and sandbox.is_refused(OTHER) and second.is_refused(PUBLIC)


def test_a_name_with_a_port_opens_that_port_alone(start):
    sandbox = start(f'allow: ["allowed.test:{PORT}", "*.test:{SECOND_PORT + 100}"]')
    assert sandbox.reaches(sandbox.resolve("allowed.test"))
    assert sandbox.is_refused(PUBLIC, SECOND_PORT)
    assert sandbox.is_refused(sandbox.resolve("other.test"))


@pytest.mark.parametrize("allow", ["allowed.test, other.test", '"*.test"', '"*"'])
def test_deny_wins_by_name_and_by_port(start, allow):
    sandbox = start(f'allow: [{allow}], deny: [other.test, "allowed.test:{SECOND_PORT}"]')
    assert code(sandbox.ask("other.test")) == "NXDOMAIN"
    assert sandbox.reaches(sandbox.resolve("allowed.test"))
    assert sandbox.is_refused(PUBLIC, SECOND_PORT)


def test_the_resolved_name_passes_in_any_spelling(sandbox, greeting):
    for name in ("allowed.test", "ALLOWED.test", "allowed.test."):
        assert fate(sandbox, greeting(name)) == "passed", name
    assert fate(sandbox, http_greeting(with_port("allowed.test"))) == "passed"
    assert sandbox.finish() == {}


def test_another_site_on_the_same_address_is_stopped(sandbox, greeting):
    for address in (PUBLIC, sandbox.resolve("allowed.test", "AAAA")):
        assert fate(sandbox, greeting("twin.test"), address=address) == "stopped"
    assert "allow: [" in sandbox.finish()[with_port("twin.test")]
    assert {record["destination"] for record in decisions(outcome="denied")} == {
        with_port("twin.test")}


def test_an_allowed_name_must_have_been_resolved_to_that_address(sandbox, greeting):
    assert fate(sandbox, greeting("other.test")) == "stopped"
    assert sandbox.resolve("other.test") == OTHER
    assert fate(sandbox, greeting("other.test")) == "stopped"
    assert fate(sandbox, greeting("other.test"), address=OTHER) == "passed"
    assert list(sandbox.finish()) == [with_port("other.test")]


def test_names_that_share_an_address_keep_their_own_ports(start, greeting):
    sandbox = start(f'allow: ["allowed.test:{PORT}", "twin.test:{SECOND_PORT}"]')
    assert sandbox.resolve("allowed.test") == sandbox.resolve("twin.test")
    assert [fate(sandbox, greeting(name), port=port) for name in ("allowed.test", "twin.test")
            for port in (PORT, SECOND_PORT)] == ["passed", "stopped", "stopped", "passed"]


def test_a_name_that_only_looks_allowed_is_stopped(sandbox, greeting):
    for name in ("allowed.test\0.twin.test", "twin.test\0.allowed.test", "allowed.test@twin.test",
                 "allowed%2etest", "allowed.test..", "xallowed.test", "", PUBLIC, "3325256714"):
        assert fate(sandbox, greeting(name)) == "stopped", name


def test_a_greeting_with_no_name_or_with_two_is_stopped(sandbox):
    allowed, twin = server_name("allowed.test"), server_name("twin.test")
    for data in (hello(), hello(allowed, twin), hello(twin, allowed), hello(allowed, allowed),
                 hello(server_name("allowed.test", "twin.test")), http(),
                 http("Host: allowed.test", "Host: twin.test"),
                 http("Host: allowed.test", "Host : twin.test"),
                 http("Host: allowed.test", target="http://twin.test/"),
                 b"\r\n" + http_greeting("twin.test"),
                 http_greeting("twin.test").replace(b"\r\n", b"\n")):
        assert fate(sandbox, data) == "stopped", data


def test_an_encrypted_hello_is_judged_by_its_outer_name(sandbox):
    inner = extension(ENCRYPTED_HELLO, bytes(200))
    assert fate(sandbox, hello(inner, server_name("allowed.test"))) == "passed"
    assert fate(sandbox, hello(inner, server_name("twin.test"))) == "stopped"


@pytest.mark.parametrize("name, expected", [("allowed.test", "passed"), ("twin.test", "stopped")])
def test_every_fragmentation_gives_the_same_verdict(sandbox, name, expected):
    for size in (1, 3, 50):
        assert fate(sandbox, hello(server_name(name), record_size=size)) == expected
    assert fate(sandbox, hello(extension(PADDING, bytes(40_000)), server_name(name))) == expected
    for data in (hello(server_name(name)), http_greeting(name)):
        for cut in (1, 2, 5, 9, 30, len(data) - 7, len(data) - 1):
            assert fate(sandbox, data[:cut], data[cut:]) == expected, (data, cut)


def test_a_greeting_that_is_sent_slowly_is_still_judged(sandbox, greeting):
    client, server = sandbox.link(PUBLIC)
    data = greeting("twin.test")
    client.sendall(data[:1])
    readable(server, 1)  # For as long as the broker might hold a doubtful byte back.
    client.sendall(data[1:])
    arrived, end = until_end(server)
    assert (arrived, end) in ((b"", "reset"), (data[:1], "reset"))


def test_a_greeting_is_judged_after_the_server_has_spoken(sandbox, greeting):
    client, server = sandbox.link(PUBLIC)
    server.sendall(b"hi")
    assert receive(client, 2) == b"hi"
    client.sendall(greeting("twin.test"))
    assert until_end(server) == (b"", "reset")


def test_a_greeting_that_is_cut_short_is_not_passed_on(sandbox, greeting):
    client, server = sandbox.link(PUBLIC)
    client.sendall(greeting("twin.test")[:-2])
    client.shutdown(socket.SHUT_WR)
    assert until_end(server)[0] == b""


def test_an_endless_greeting_is_stopped(sandbox):
    assert fate(sandbox, http(*["Filler: " + "x" * 1000] * 70, "Host: twin.test")) == "stopped"


def test_a_real_hello_and_a_large_body_pass(sandbox):
    outgoing = ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(
            ssl.MemoryBIO(), outgoing, server_hostname="allowed.test").do_handshake()
    assert fate(sandbox, outgoing.read()) == "passed"
    assert fate(sandbox, http_greeting("allowed.test") + bytes(100_000)) == "passed"


def test_other_protocols_pass_without_waiting_for_more(sandbox):
    for data in (b"SSH-2.0-Client\r\n", b"*1\r\n$4\r\nPING\r\n", b"PING\r\n", b"GET key\r\n", b"G",
                 b"hello", b"\x16", b"\0\0\0\x08\x04\xd2\x16\x2f"):
        client, server = sandbox.link(PUBLIC)
        assert carries(client, server, data), data


def test_a_doubtful_byte_is_passed_on_though_nothing_else_happens(sandbox):
    client, server = [sandbox.link(PUBLIC) for _ in range(5)][0]
    # Once the repeats have been recorded, the broker has no other reason to wake.
    assert eventually(lambda: sum(entry["count"] for entry in decisions(operation="connect")) == 5)
    assert carries(client, server, b"G")


@pytest.mark.parametrize("allow", ['allow: ["*"]', f"allow_cidrs: [{PUBLIC}/32]"])
def test_where_the_address_is_allowed_only_a_denied_name_is_stopped(start, greeting, allow):
    sandbox = start(f"{allow}, deny: [twin.test]")
    for data in (greeting("unresolved.test"), hello(), http(), http_greeting(PUBLIC)):
        assert fate(sandbox, data) == "passed", data
    assert fate(sandbox, greeting("twin.test")) == "stopped"
    assert fate(sandbox, http("Host: allowed.test", "Host: twin.test")) == "stopped"
    assert "deny: [" in sandbox.finish()[with_port("twin.test")]
