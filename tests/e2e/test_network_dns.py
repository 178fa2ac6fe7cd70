"""The sandbox's resolver."""

import contextlib
import os
import socket
from pathlib import Path

import pytest
from dnslib import EDNS0, QTYPE, RCODE, RD, RR, DNSLabel, DNSRecord, EDNSOption

from harness import CUBBY, eventually, output
from network import (LINK, OTHER, PRIVATE, PUBLIC, PUBLIC6, RESOLVER, RESOLVER6,
                     SANDBOX_RESOLVER, SECOND_RESOLVER, answers, carries, code, decisions, framed,
                     give_host_ipv6, question, receive_framed)
from servers import Resolver, set_resolv_conf


@pytest.fixture
def sandbox(start):
    return start('allow: [allowed.test, "*.allowed.test"]')


@pytest.fixture(params=[False, True], ids=["udp", "tcp"])
def tcp(request):
    return request.param


@pytest.fixture
def another_resolver():
    """Starts a resolver for which allowed.test is OTHER."""
    with contextlib.ExitStack() as stack:
        def start_one(namespace, address):
            resolver = Resolver(namespace, address)
            stack.callback(resolver.stop)
            resolver.replace(f"allowed.test A {OTHER}\n*.allowed.test A {OTHER}")
        yield start_one


def test_an_allowed_name_is_answered_as_it_was_asked(sandbox, tcp):
    for kind, address in (("A", PUBLIC), ("AAAA", PUBLIC6)):
        reply = sandbox.ask("aLLowed.Test", kind, tcp)
        assert (code(reply), answers(reply)) == ("NOERROR", [address])
        assert str(reply.q.qname) == "aLLowed.Test." and reply.header.ra


def test_the_resolver_answers_however_the_start_was_scheduled(rules, member):
    rules("allow: [allowed.test]")
    for cpus in ({min(os.sched_getaffinity(0))}, os.sched_getaffinity(0)) * 5:
        found = member.host("taskset", "-c", ",".join(map(str, cpus)), CUBBY, "run", "getent",
                            "ahostsv4", "allowed.test")
        assert output(found).startswith(PUBLIC)


def test_a_name_that_is_not_allowed_never_reaches_the_resolver(start, resolver, tcp):
    sandbox = start('allow: ["*.allowed.test", allowed.test], deny: [ads.allowed.test]')
    resolver.add(f"*.allowed.test A {PUBLIC}")
    for name in ("other.test", "ads.allowed.test", "ADS.allowed.test", "notallowed.test",
                 "allowed.test.other.test", "test"):
        for kind in ("A", "AAAA", "TXT", "NS", "ANY"):
            reply = sandbox.ask(name, kind, tcp)
            assert (code(reply), reply.rr) == ("NXDOMAIN", []), (name, kind)
    assert sandbox.resolve("allowed.test") and resolver.names() == {"allowed.test"}


def test_a_wildcard_matches_at_any_depth_but_not_the_name_itself(start, resolver):
    sandbox = start('allow: ["*.allowed.test"]')
    resolver.add(f"*.allowed.test A {PUBLIC}")
    assert sandbox.resolve("a.allowed.test") == sandbox.resolve("a.b.c.allowed.test") == PUBLIC
    assert code(sandbox.ask("allowed.test")) == "NXDOMAIN"


@pytest.mark.parametrize("allow", ['allowed.test, "*.allowed.test"', '"*"'])
def test_a_label_with_odd_bytes_is_no_name(start, resolver, allow):
    sandbox = start(f"allow: [{allow}]")
    for labels in ([b"other.test\0", b"allowed", b"test"], [b"allowed.test"],
                   [b"allowed", b"test\0", b"other", b"test"], [b"a%2e", b"allowed", b"test"],
                   [b"user@a", b"allowed", b"test"], [b"a\\", b"allowed", b"test"],
                   [b"\x1b[2J\xc2\x9b", b"allowed", b"test"]):
        reply = sandbox.ask(DNSLabel(labels))
        assert code(reply) != "NOERROR" and not reply.rr, labels
    assert sandbox.resolve("allowed.test") and resolver.names() == {"allowed.test"}
    assert all((name + reason).isprintable() for name, reason in sandbox.finish().items())


def test_nothing_of_the_clients_packet_is_forwarded(sandbox, resolver):
    for kind in ("A", "TXT") * 2:
        query = question("aLLoWeD.tEsT", kind)
        query.header.id = 4242
        query.add_ar(EDNS0(udp_len=1232, opts=[EDNSOption(65001, b"smuggled")]))
        assert code(sandbox.exchange(query)) == "NOERROR"
    messages = [query.message for query in resolver.queries]
    assert not [message for message in messages if b"smuggled" in message or b"aLLoWeD" in message]
    assert {DNSRecord.parse(message).header.id for message in messages} - {4242}


def test_a_chain_of_aliases_may_leave_the_list_but_opens_no_other_name(sandbox, resolver):
    resolver.add("www.allowed.test CNAME edge.cdn.test.\nedge.cdn.test CNAME other.test.")
    record, = sandbox.ask("www.allowed.test").rr
    assert (str(record.rname), str(record.rdata)) == ("www.allowed.test.", OTHER)
    assert carries(*sandbox.link(OTHER), b"GET / HTTP/1.1\r\nHost: www.allowed.test\r\n\r\n")
    assert code(sandbox.ask("other.test")) == "NXDOMAIN"


def test_other_records_of_an_allowed_name_pass(sandbox, resolver):
    records = {"MX": "10 mail.other.test.", "NS": "ns.other.test.", "TXT": '"some text"',
               "SRV": "1 2 5432 db.other.test.", "CAA": '0 issue "other.test"',
               "SOA": "ns.other.test. admin.other.test. 1 2 3 4 5", "CNAME": "other.test.",
               "NAPTR": '1 2 "s" "SIP+D2T" "" sip.other.test.'}
    for kind, data in records.items():
        resolver.add(f"_{kind}.allowed.test {kind} {data}")
        assert answers(sandbox.ask(f"_{kind}.allowed.test", kind)) == [data]
    assert sandbox.is_refused(OTHER)


def test_no_keys_for_encrypted_hellos_are_served(sandbox, resolver):
    with_keys = RD(b"\0\1\0" + b"\0\5\0\4keys")
    for kind in ("HTTPS", "SVCB", "ANY"):
        resolver.records.append(RR("allowed.test", getattr(QTYPE, kind), rdata=with_keys))
        reply = sandbox.ask("allowed.test", kind)
        assert (code(reply), reply.rr, resolver.queries) == ("NOERROR", [], [])


def test_a_reverse_look_up_finds_nothing_and_is_not_reported(start, resolver):
    sandbox = start('allow: ["*"]')
    assert code(sandbox.ask("10.100.51.198.in-addr.arpa", "PTR")) == "NXDOMAIN"
    assert sandbox.finish() == {} and resolver.queries == []


def test_a_missing_name_and_missing_data_are_told_apart(sandbox, resolver):
    resolver.add(f"old.allowed.test A {PUBLIC}")
    assert code(sandbox.ask("missing.allowed.test")) == "NXDOMAIN"
    for kind in ("AAAA", "MX"):
        reply = sandbox.ask("old.allowed.test", kind)
        assert (code(reply), reply.rr) == ("NOERROR", [])
    assert sandbox.finish() == {}


def test_a_large_answer_is_truncated_over_udp_and_whole_over_tcp(sandbox, resolver):
    texts = [f'"{number:0200}"' for number in range(40)]
    resolver.add("\n".join(f"allowed.test TXT {text}" for text in texts))
    assert sandbox.ask("allowed.test", "TXT").header.tc
    assert answers(sandbox.ask("allowed.test", "TXT", tcp=True)) == texts


def test_many_addresses_fit_the_size_that_the_client_offers(sandbox, resolver):
    addresses = [f"203.0.113.{number}" for number in range(1, 61)]
    resolver.add("\n".join(f"many.allowed.test A {address}" for address in addresses))
    query = question("many.allowed.test")
    assert len(sandbox.send_query(query.pack()).recv(65535)) <= 512
    query.add_ar(EDNS0(udp_len=1232))
    assert answers(sandbox.exchange(query)) == addresses


def test_queries_over_tcp_may_come_together_or_in_pieces(sandbox):
    sock = sandbox.connect(SANDBOX_RESOLVER, 53)
    stream = b"".join(framed(question("allowed.test", kind).pack()) for kind in ("A", "AAAA"))
    for pieces in ([stream], [bytes([byte]) for byte in stream]):
        for piece in pieces:
            sock.sendall(piece)
        replies = [DNSRecord.parse(receive_framed(sock)) for _ in range(2)]
        assert sorted(map(answers, replies)) == [[PUBLIC], [PUBLIC6]]


def test_a_client_that_has_finished_asking_still_gets_its_answer(sandbox):
    sock = sandbox.connect(SANDBOX_RESOLVER, 53)
    sock.sendall(framed(question("allowed.test").pack()))
    sock.shutdown(socket.SHUT_WR)
    assert answers(DNSRecord.parse(receive_framed(sock))) == [PUBLIC]


def test_an_address_may_be_kept_past_its_time_to_live(sandbox, resolver):
    resolver.replace(f"allowed.test A {PUBLIC}", ttl=0)
    assert sandbox.resolve("allowed.test") == PUBLIC
    resolver.replace(f"allowed.test A {OTHER}", ttl=0)
    assert eventually(lambda: sandbox.resolve("allowed.test") == OTHER)
    assert sandbox.reaches(PUBLIC) and sandbox.reaches(OTHER)


def test_on_a_host_without_ipv6_no_time_is_lost_on_it(start, resolver, host):
    host.run(f"ip -6 address flush dev {LINK}; ip -6 route flush dev {LINK}")
    try:
        sandbox = start('allow: ["*"]')
        reply = sandbox.ask("allowed.test", "AAAA")
        assert (code(reply), reply.rr, resolver.queries) == ("NOERROR", [], [])
        with pytest.raises(OSError) as failure:
            sandbox.connect(PUBLIC6)
        assert not isinstance(failure.value, TimeoutError)
        assert sandbox.reaches(sandbox.resolve("allowed.test")) and sandbox.finish() == {}
    finally:
        give_host_ipv6(host)


def test_the_hosts_resolver_is_followed_as_it_changes(sandbox, world, another_resolver):
    another_resolver(world, SECOND_RESOLVER)
    assert sandbox.resolve("allowed.test") == PUBLIC
    set_resolv_conf(f"nameserver {SECOND_RESOLVER}\n")
    assert eventually(lambda: answers(sandbox.ask("new.allowed.test")) == [OTHER])


@pytest.mark.parametrize("address", ["127.0.0.53", "::1", RESOLVER6])
def test_the_hosts_resolver_may_be_a_local_stub_or_on_ipv6(start, host, world, another_resolver,
                                                           scratch, address):
    another_resolver(world if address == RESOLVER6 else host, address)
    (scratch / "stub.conf").write_text(f"# A comment\nnameserver {address}\noptions edns0\n")
    os.unlink("/etc/resolv.conf")
    os.symlink(scratch / "stub.conf", "/etc/resolv.conf")
    assert start("allow: [allowed.test]").resolve("allowed.test") == OTHER


def test_the_policys_resolvers_replace_the_hosts(start, world, resolver, another_resolver):
    another_resolver(world, SECOND_RESOLVER)
    sandbox = start("allow: [allowed.test]", top=f"resolvers: [{SECOND_RESOLVER}]")
    assert sandbox.resolve("allowed.test") == OTHER and resolver.queries == []


def test_a_resolver_that_is_down_gives_way_to_the_next(start):
    set_resolv_conf(f"nameserver {SECOND_RESOLVER}\nnameserver {RESOLVER}\n")
    assert start("allow: [allowed.test]").resolve("allowed.test") == PUBLIC


def test_a_host_with_no_resolver_gives_a_server_failure(start):
    os.unlink("/etc/resolv.conf")
    sandbox = start('allow: ["*"]')
    assert code(sandbox.ask("allowed.test")) == "SERVFAIL" and sandbox.reaches(PUBLIC)


def test_the_hosts_own_names_and_search_domains_are_not_used(start, resolver, mount, scratch):
    (scratch / "hosts").write_text(f"{PUBLIC} listed.test\n")
    mount("--bind", scratch / "hosts", Path("/etc/hosts").resolve())
    set_resolv_conf(f"nameserver {RESOLVER}\nsearch test\noptions ndots:5\n")
    sandbox = start('allow: ["*"]')
    assert code(sandbox.ask("listed.test")) == code(sandbox.ask("allowed")) == "NXDOMAIN"
    assert resolver.names() <= {"listed.test", "allowed"}


def test_a_failing_resolver_is_named_as_the_cause(sandbox, resolver):
    def fail(name, reply):
        reply.rr, reply.header.rcode = [], RCODE.SERVFAIL
        return [reply.pack()]
    resolver.tamper = fail
    assert code(sandbox.ask("allowed.test")) == "SERVFAIL"
    assert "resolvers" in sandbox.finish()["allowed.test"]
    assert [record["outcome"] for record in decisions()] == ["ok", "unavailable"]


def test_forged_and_damaged_replies_open_nothing(sandbox, resolver):
    def forge(name, reply):
        wrong_id, wrong_name = DNSRecord.parse(reply.pack()), DNSRecord.parse(reply.pack())
        wrong_id.header.id ^= 1
        wrong_name.q.qname = "other.test"
        wrong_id.rr = wrong_name.rr = RR.fromZone(f"allowed.test A {OTHER}")
        reply.add_ar(*RR.fromZone(f"allowed.test A {OTHER}"))
        return [b"", reply.pack()[:11], wrong_id.pack(), wrong_name.pack(), reply.pack()]
    resolver.tamper = forge
    assert sandbox.resolve("allowed.test") == PUBLIC and sandbox.is_refused(OTHER)


def test_addresses_in_the_answer_to_another_question_open_nothing(sandbox, resolver):
    def pad(name, reply):
        reply.add_answer(*RR.fromZone(f"allowed.test A {OTHER}\nallowed.test A {PRIVATE}"))
        return [reply.pack()]
    resolver.tamper = pad
    assert sandbox.ask("allowed.test", "TXT").q.qtype == QTYPE.TXT
    assert sandbox.is_refused(OTHER) and sandbox.is_refused(PRIVATE)
