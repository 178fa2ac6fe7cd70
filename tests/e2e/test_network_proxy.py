"""`upstream_proxy`."""

import base64
import contextlib
import json

import pytest

from harness import audit, output
from network import (CLOSED_PORT, HOST, HOST_ALIAS, OTHER, PORT, PRIVATE, PRIVATE6, PROXY, PUBLIC,
                     PUBLIC6, RESOLVER, SECOND_RESOLVER, carries, code, receive, until_end,
                     with_port)
from servers import Proxy, client_address, read_head, set_resolv_conf

SCRIPTED_PORT = 3129
CREDENTIALS = base64.b64encode(b"agent:proxy-secret@1").decode()


def through(host=PROXY, port=Proxy.PORT, user=""):
    return f"upstream_proxy: http://{user}{host}:{port}"


@pytest.fixture
def scripted(start, world):
    """A client that is connecting, and the end of a proxy that has read the broker's request."""
    listener = world.listen(PROXY, SCRIPTED_PORT)
    sandbox = start('allow: ["*"]', top=through(port=SCRIPTED_PORT))
    client, proxy = sandbox.begin_connecting(PUBLIC), world.accept(listener)
    assert read_head(proxy)[0] == f"CONNECT {with_port(PUBLIC)} HTTP/1.1"
    return client, proxy


@pytest.mark.parametrize("host", [PROXY, "proxy.test"])
def test_the_proxy_is_asked_for_the_vetted_address(start, proxy, host):
    sandbox = start("allow: [allowed.test]", top=through(host))
    for kind in ("A", "AAAA"):
        client, server = sandbox.link(sandbox.resolve("allowed.test", kind))
        assert carries(client, server) and client_address(server) == client.getpeername()[0]
    assert proxy.targets() == [with_port(PUBLIC), with_port(PUBLIC6)]
    assert "authorization" not in str(proxy.requests).lower()


def test_the_resolver_may_change_while_an_ipv6_proxy_is_looked_up(start, world, resolver):
    def change(name, reply):
        set_resolv_conf(f"nameserver {RESOLVER}\nnameserver {SECOND_RESOLVER}\n")
        return [reply.pack()]
    resolver.replace(f"proxy.test AAAA {PRIVATE6}")
    resolver.tamper = change
    listener = world.listen(PRIVATE6, SCRIPTED_PORT)
    sandbox = start('allow: ["*"]', top=through("proxy.test", SCRIPTED_PORT))
    assert code(sandbox.ask("host.cubby.internal")) == "NXDOMAIN"
    before = sandbox.brokers()
    client, proxy = sandbox.begin_connecting(PUBLIC), world.accept(listener)
    assert read_head(proxy)
    proxy.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
    assert carries(client, proxy) and sandbox.brokers() == before


def test_the_proxy_opens_nothing_that_the_rules_close(start, proxy):
    sandbox = start("allow: [allowed.test]", top=through("proxy.test"))
    client, server = sandbox.link(sandbox.resolve("allowed.test"))
    client.sendall(b"GET / HTTP/1.1\r\nHost: twin.test\r\n\r\n")
    assert until_end(server)[0] == b""
    assert sandbox.is_refused(OTHER) and sandbox.is_refused(PRIVATE)
    assert code(sandbox.ask("proxy.test")) == "NXDOMAIN" and sandbox.is_refused(PROXY, Proxy.PORT)
    assert proxy.targets() == [with_port(PUBLIC)]


def test_private_addresses_and_host_ports_go_direct(start, proxy, host):
    on_host = host.listen()
    sandbox = start(f"allow_cidrs: [{PRIVATE}/32, {HOST}/32], host_ports: [{PORT}]", top=through())
    assert client_address(sandbox.link(PRIVATE)[1]) == HOST
    for address in (HOST_ALIAS, HOST):
        assert carries(sandbox.connect(address), host.accept(on_host))
    assert proxy.requests == []


def test_credentials_reach_the_proxy_and_nobody_else(rules, web, proxy, member):
    rules('allow: ["*"]', top=through(user="agent:proxy-secret%401@"))
    result = member.sh(f"""curl -sSi allowed.test/hello; curl -sS allowed.test:{CLOSED_PORT}
        env; grep -rsa '' /etc/resolv.conf /run /proc/[0-9]*/{{environ,cmdline}}; true""")
    explained = member.cubby("policy", "explain", "default", "allowed.test")
    assert "hello\n" in output(result)
    assert all(f"Proxy-Authorization: Basic {CREDENTIALS}" in head for head in proxy.requests)
    seen = result.stdout + result.stderr + output(explained) + json.dumps(audit())
    assert proxy.requests and not any(secret in seen for secret in ("proxy-secret", CREDENTIALS))


@pytest.mark.parametrize("top", [through(), through(port=CLOSED_PORT), through("missing.test")],
                         ids=["far end", "proxy", "proxy's name"])
def test_connect_fails_if_any_step_does_and_nothing_goes_direct(start, world, top):
    sandbox = start('allow: ["*"]', top=top)
    with pytest.raises(OSError) as failure:
        sandbox.connect(PUBLIC, CLOSED_PORT if top == through() else PORT)
    assert not isinstance(failure.value, TimeoutError) and not world.was_dialled()


def test_a_servers_first_words_may_come_with_the_proxys_reply(scripted):
    client, proxy = scripted
    proxy.sendall(b"HTTP/1.0 200 OK\r\nVia: proxy\r")
    proxy.sendall(b"\n\r\n220 ready\r\n\r\n")
    assert receive(client, 13) == b"220 ready\r\n\r\n" and carries(client, proxy)


@pytest.mark.parametrize("reply", [b"HTTP/1.1 407 Who are you\r\n\r\nproxy-secret", b"", b"SSH\r\n",
                                   b"HTTP/1.1 200 OK\r\n", b"HTTP/1.1 200 " + b"x" * 100_000],
                         ids=["refusal", "none", "garbage", "cut short", "endless"])
def test_any_other_reply_fails_the_connection_unseen(scripted, reply):
    client, proxy = scripted
    with contextlib.suppress(ConnectionError):
        proxy.sendall(reply)
    proxy.close()
    with pytest.raises(OSError) as failure:
        client.recv(1)
    assert not isinstance(failure.value, (TimeoutError, ConnectionResetError))
