"""Addresses: private ranges, the host itself, and what the sandbox cannot do about either."""

import socket

import pytest

from harness import output
from network import (HOST, HOST6, HOST_ALIAS, LINK, NAT64_OF_PRIVATE, NAT64_OF_PUBLIC, NOT_PUBLIC,
                     OTHER, OTHER6, PORT, PRIVATE, PRIVATE6, PUBLIC, PUBLIC6, RESOLVER,
                     SECOND_PORT, answers, carries, code, plain, readable, with_port)

ANY = 'allow: ["*"]'
MAPPED_PRIVATE = "::ffff:a14:a"


def kind(address):
    return "AAAA" if ":" in address else "A"


def test_any_host_means_public_ones_by_name_or_by_address(start):
    sandbox = start(ANY)
    for address in (PUBLIC, PUBLIC6, OTHER, OTHER6, NAT64_OF_PUBLIC):
        assert sandbox.reaches(address), address
    for address in [*NOT_PUBLIC, MAPPED_PRIVATE]:
        assert sandbox.is_refused(address), address


def test_an_allowed_name_does_not_open_a_private_address(start, resolver):
    sandbox = start('allow: ["*.test"]')
    for number, address in enumerate([*NOT_PUBLIC, MAPPED_PRIVATE, "127.0.0.1", "::1", HOST]):
        resolver.add(f"n{number}.test {kind(address)} {address}")
        assert sandbox.ask(f"n{number}.test", kind(address)).rr == [], address
        assert sandbox.is_refused(address), address


def test_of_a_mixed_answer_only_the_public_addresses_are_given(start, resolver):
    resolver.add("\n".join(f"mixed.test A {address}" for address in (PRIVATE, PUBLIC, HOST)))
    sandbox = start("allow: [mixed.test]")
    assert answers(sandbox.ask("mixed.test")) == [PUBLIC]
    assert sandbox.reaches(PUBLIC) and sandbox.is_refused(PRIVATE)


def test_an_answer_that_changes_never_leads_to_a_private_address(start, resolver):
    sandbox = start("allow: [allowed.test]")
    resolver.replace(f"allowed.test A {PUBLIC}", ttl=0)
    assert sandbox.resolve("allowed.test") == PUBLIC
    resolver.replace(f"allowed.test A {PRIVATE}", ttl=0)
    assert sandbox.reaches(PUBLIC) and len(resolver.queries) == 1
    assert PRIVATE not in answers(sandbox.ask("allowed.test"))
    assert sandbox.is_refused(PRIVATE)


def test_allow_cidrs_opens_its_ranges_and_no_name(start, resolver):
    sandbox = start(f'allow_cidrs: [10.20.0.0/16, "fd00:20::/32", {OTHER}/32]')
    for address in (PRIVATE, PRIVATE6, NAT64_OF_PRIVATE, OTHER):
        assert sandbox.reaches(address), address
    assert sandbox.is_refused("172.16.20.10") and sandbox.is_refused(PUBLIC)
    assert code(sandbox.ask("private.test")) == "NXDOMAIN" and resolver.queries == []


def test_an_allowed_name_may_lead_into_an_allowed_range(start):
    sandbox = start("allow: [private.test], allow_cidrs: [10.20.0.0/16]")
    assert sandbox.reaches(sandbox.resolve("private.test"))


def test_deny_cidrs_wins_over_everything(start):
    sandbox = start(f"""allow: ["*", allowed.test], allow_cidrs: [{PRIVATE}/32, {PUBLIC}/32],
        deny_cidrs: [10.0.0.0/8, {PUBLIC}/32, "{PUBLIC6}/128"]""")
    assert sandbox.ask("allowed.test").rr == sandbox.ask("allowed.test", "AAAA").rr == []
    for address in (PRIVATE, PUBLIC, PUBLIC6, NAT64_OF_PUBLIC):
        assert sandbox.is_refused(address), address
    assert sandbox.reaches(OTHER)
    assert all("deny_cidrs: [" in reason for reason in sandbox.finish().values())


def test_the_hosts_own_public_addresses_are_closed(start, host):
    on_host = host.listen()
    sandbox = start(ANY)
    assert sandbox.is_refused(HOST) and sandbox.is_refused(HOST6) and not readable(on_host)
    assert "allow_cidrs: [" in sandbox.finish()[with_port(HOST)]
    sandbox = start(f"allow_cidrs: [{HOST}/32]")
    assert carries(sandbox.connect(HOST), host.accept(on_host))


@pytest.mark.parametrize("gain, lose", [
    (f"address add {OTHER}/32 dev {LINK}", f"address del {OTHER}/32 dev {LINK}"),
    (f"address add {OTHER}/32 peer {PRIVATE} dev lo noprefixroute", f"address flush to {OTHER}"),
    (f"route add local {OTHER} dev lo", f"route del local {OTHER} dev lo")],
    ids=["address", "point to point", "local route"])
def test_an_address_that_the_host_gains_is_closed_from_then_on(start, host, gain, lose):
    on_host = host.listen()
    sandbox = start("allow: [other.test]")
    assert sandbox.reaches(sandbox.resolve("other.test"))
    host.run(f"ip {gain}")
    try:
        assert sandbox.is_refused(OTHER) and not readable(on_host)
    finally:
        host.run(f"ip {lose}")


@pytest.mark.parametrize("loopback", ["127.0.0.1", "::1"])
def test_host_ports_opens_those_ports_of_the_hosts_loopback(start, host, resolver, loopback):
    opened, closed = host.listen(loopback), host.listen(loopback, SECOND_PORT)
    sandbox = start(f"host_ports: [{PORT}]")
    assert sandbox.resolve("host.cubby.internal") == HOST_ALIAS and resolver.queries == []
    assert sandbox.ask("host.cubby.internal", "AAAA").rr == []
    client, server = sandbox.connect(HOST_ALIAS), host.accept(opened)
    assert plain(server.getsockname()) == loopback
    assert carries(client, server, b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert sandbox.is_refused(HOST_ALIAS, SECOND_PORT) and not readable(closed)
    assert sandbox.is_refused(PUBLIC) and sandbox.is_refused(HOST)


def test_a_host_port_with_no_server_is_refused(start):
    sandbox = start(f"host_ports: [{PORT}]")
    assert sandbox.is_refused(HOST_ALIAS) and sandbox.finish() == {}


def test_no_other_rule_opens_the_hosts_loopback(start, host, resolver):
    on_host = host.listen()
    sandbox = start(f"{ANY}, allow_cidrs: [0.0.0.0/0]")
    assert sandbox.ask("host.cubby.internal").rr == [] and resolver.queries == []
    assert sandbox.is_refused(HOST_ALIAS) and not readable(on_host)


def test_the_hosts_resolver_cannot_be_asked_directly(start, resolver):
    assert start("allow: [allowed.test]").is_refused(RESOLVER, 53) and resolver.queries == []


def test_udp_fails_at_once_even_to_an_allowed_host(start, world):
    servers = {port: world.bind("::", port) for port in (443, PORT)}
    sandbox = start(f"{ANY}, allow_cidrs: [10.20.0.0/16]")
    for destination in ((PUBLIC, 443), (PUBLIC6, 443), (PRIVATE, PORT), (RESOLVER, 53)):
        with pytest.raises(PermissionError):
            sandbox.new_socket(destination[0], socket.SOCK_DGRAM).sendto(b"datagram", destination)
    inside = sandbox.bind("127.0.0.1", PORT)
    inside.sendto(b"local", inside.getsockname())
    assert inside.recv(9) == b"local"
    assert sandbox.reaches(PUBLIC) and not any(map(readable, servers.values()))


@pytest.mark.parametrize("user", ["sandbox", "root"])
def test_a_command_cannot_change_the_rules_or_pass_for_the_broker(rules, world, member, user):
    rules("allow: [allowed.test]", environment=f"user: {user}")
    assert output(member.python(f"""if True:
        import subprocess
        from socket import *
        for attempt in (lambda: socket().setsockopt(SOL_SOCKET, SO_MARK, 1),
                        lambda: socket().setsockopt(SOL_IP, IP_TRANSPARENT, 1),
                        lambda: socket(AF_INET, SOCK_RAW, IPPROTO_RAW),
                        lambda: socket().connect(("{PUBLIC}", {PORT}))):
            try:
                print(attempt())
            except OSError:
                pass
        for command in ("/usr/sbin/nft flush ruleset", "ip link set lo down"):
            assert subprocess.run(command.split()).returncode
        print(*(name for _, name in if_nameindex()))""")) == "lo\n"
    assert not world.was_dialled()


def test_the_kernel_closes_private_ranges_as_well(start):
    ruleset = start(f"{ANY}, deny_cidrs: [{OTHER}/32]").run("nft list ruleset")
    assert "10.0.0.0" in ruleset and OTHER in ruleset


def test_the_host_is_the_same_before_during_and_after(start, host):
    def settings():
        return host.run("""ip -o link; ip -o address; nft list ruleset
            for family in -4 -6; do ip $family route show table all; ip $family rule; done
            grep -r . /proc/sys/net/ipv4/conf /proc/sys/net/ipv4/ip_*""")
    before = settings()
    sandbox = start(ANY)
    assert sandbox.reaches(sandbox.resolve("allowed.test")) and sandbox.reaches(PUBLIC6)
    assert settings() == before
    sandbox.finish()
    assert settings() == before
