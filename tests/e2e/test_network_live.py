"""`cubby network`, and the traffic in `cubby usage`."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import types

import pytest
from dnslib import DNSRecord

from harness import LIBEXEC, PATIENCE, eventually, output, processes, refused, status
from network import (HOST_ALIAS, NAT64_OF_PUBLIC, OTHER, PORT, PRIVATE, PUBLIC, RESOLVER,
                     SECOND_PORT, SILENT_PORT, Sandbox, carries, code, decisions, question,
                     until_end, with_port)
from wire import frame, messages, receive

RESET = (b"", "reset")


def request(name):
    return f"GET / HTTP/1.1\r\nHost: {name}\r\n\r\n".encode()


class Lasting:
    """A long-lived sandbox. `net` is its network, since it last started."""

    def __init__(self, caller, world, stack):
        self.caller, self.world, self.stack = caller, world, stack
        self.id = output(caller.cubby("create")).strip()
        stack.callback(lambda: output(self.cubby("destroy")))

    def cubby(self, command, *args):
        return self.caller.cubby(command, self.id, *args)

    def start(self):
        output(self.cubby("exec", "--", "true"))
        init, = (pid for pid in processes("cubby-init")
                 if status(pid).get("NSpid", "").endswith("\t1"))  # Not its helpers.
        pids = types.SimpleNamespace(init=init, keeper=int(status(init)["PPid"]))
        self.net = self.stack.enter_context(contextlib.closing(Sandbox(pids, self.world)))
        return self

    def narrow(self, *options):
        output(self.cubby("network", *options))

    def shown(self):
        return json.loads(output(self.cubby("network", "--json")))

    def link(self, name, first=b"\0ping"):
        """A connection to a name, on which the client has sent its first bytes."""
        link = self.net.link(self.net.resolve(name))
        assert carries(*link, first)
        return link


@pytest.fixture
def create(rules, world, member, daemon):
    with contextlib.ExitStack() as stack:
        def create_one(keys, top=""):
            rules(keys, top=top)
            return Lasting(member, world, stack)
        yield create_one


def test_narrowing_closes_what_it_excludes_and_reset_opens_it_again(create, resolver):
    box = create("allow: [allowed.test, other.test]").start()
    kept, cut = box.link("allowed.test"), box.link("other.test")
    box.narrow("--allow", "allowed.test")
    assert until_end(cut[0]) == until_end(cut[1]) == RESET and carries(*kept)
    closed, = eventually(lambda: decisions(outcome="denied"))
    assert closed["destination"] == with_port("other.test")
    assert "cubby network" in closed["reason"] and "policy" not in closed["reason"]

    resolver.clear()
    assert code(box.net.ask("other.test")) == "NXDOMAIN" and resolver.queries == []
    assert box.net.is_refused(OTHER) and box.net.reaches(PUBLIC)
    shown = box.shown()
    assert shown["spec"]["allow"] == ["allowed.test", "other.test"]
    assert shown["narrowed"]["allow"] == ["allowed.test"]

    box.narrow("--reset")
    assert box.net.reaches(OTHER) and carries(*kept) and box.shown()["narrowed"] is None


def test_a_broker_leaves_when_idle_and_the_next_one_knows_what_it_knew(create):
    box = create("allow: [allowed.test, other.test]").start()
    box.narrow("--allow", "allowed.test")
    address = box.net.resolve("allowed.test")
    assert box.net.brokers()
    assert eventually(lambda: not box.net.brokers())
    assert box.net.reaches(address) and code(box.net.ask("other.test")) == "NXDOMAIN"


def test_what_is_beyond_the_spec_is_refused_and_changes_nothing(create):
    box = create("allow: [allowed.test]").start()
    link = box.link("allowed.test")
    for option, value in [("--allow", "other.test"), ("--allow", "*"), ("--allow-cidr", PRIVATE),
                          ("--host-port", str(PORT))]:
        refused(box.cubby("network", "--deny", "allowed.test", option, value), "denied", value,
                status=1)
    refused(box.cubby("network", "--deny", "https://allowed.test/"), "invalid_argument", "URL",
            status=1)
    assert carries(*link) and box.shown()["narrowed"] is None


def test_none_closes_open_and_pending_connections(create, host):
    on_host = host.listen()
    box = create(f"allow: ['*'], allow_cidrs: [{PRIVATE}], host_ports: [{PORT}]").start()
    links = [box.net.link(PUBLIC), box.net.link(PRIVATE),
             (box.net.connect(HOST_ALIAS), host.accept(on_host))]
    pending = box.net.begin_connecting(PUBLIC, SILENT_PORT)
    assert eventually(lambda: decisions(destination=with_port(PUBLIC, SILENT_PORT)))
    box.narrow("--none")
    assert [until_end(end) for link in links for end in link] == [RESET] * 6
    with pytest.raises(ConnectionRefusedError):
        pending.recv(1)
    assert all(map(box.net.is_refused, [PUBLIC, PRIVATE, HOST_ALIAS]))
    assert code(box.net.ask("host.cubby.internal")) == "NXDOMAIN"


def test_denials_alone_leave_the_rest(create, host):
    on_host = host.listen()
    box = create(f"allow: ['*'], allow_cidrs: [{PRIVATE}], host_ports: [{PORT}]").start()
    kept = [box.link("allowed.test", request("allowed.test")), box.link("private.test", b"hello"),
            (box.net.connect(HOST_ALIAS), host.accept(on_host))]
    cut = [box.link("twin.test", request("twin.test")), box.link("twin.test", b"hello"),
           box.link("other.test")]
    box.narrow("--deny", "twin.test", "--deny-cidr", OTHER)
    assert [until_end(server) for _, server in cut] == [RESET] * 3
    assert all(carries(*link) for link in kept)
    assert box.net.reaches(PRIVATE) and box.net.is_refused(OTHER)
    client, server = box.net.link(PUBLIC)
    client.sendall(request("twin.test"))
    assert until_end(server) == RESET


def test_any_host_narrowed_to_a_name_is_held_to_that_name(create):
    box = create("allow: ['*']").start()
    kept = [box.link("allowed.test", request("allowed.test")), box.link("allowed.test")]
    cut = [box.link("allowed.test", first) for first in (
        request("twin.test"), request("unresolved.test"), b"GET / HTTP/1.0\r\n\r\n",
        request("allowed.test")[:20])]
    silent, honest = box.net.link(PUBLIC), box.net.link(PUBLIC)
    box.narrow("--allow", "allowed.test", "--allow", "unresolved.test")
    assert [until_end(server) for _, server in cut] == [RESET] * 4
    assert all(carries(*link) for link in kept) and carries(*honest, request("allowed.test"))
    for client, server in (silent, box.net.link(PUBLIC)):
        client.sendall(request("twin.test"))
        assert until_end(server) == RESET
    assert box.net.is_refused(OTHER)


def test_ranges_and_ports_narrow(create):
    box = create("allow: ['*'], allow_cidrs: [10.0.0.0/8]").start()
    assert box.net.resolve("other.test") == OTHER
    kept, cut = box.net.link(NAT64_OF_PUBLIC), box.net.link(PRIVATE)
    box.narrow("--allow-cidr", PUBLIC, "--allow-cidr", "10.30.0.0/16", "--allow",
               with_port("other.test"))
    assert until_end(cut[1]) == RESET and carries(*kept)
    assert box.net.reaches(PUBLIC) and box.net.is_refused(PRIVATE)
    assert box.net.reaches(OTHER) and box.net.is_refused(OTHER, SECOND_PORT)


def test_a_connection_that_waits_for_the_proxys_address_is_refused(create, resolver, proxy):
    held = []
    resolver.tamper = lambda name, reply: held.append(reply) or []
    box = create("allow: ['*']", top=f"upstream_proxy: http://proxy.test:{proxy.PORT}").start()
    pending = box.net.begin_connecting(PUBLIC)
    assert eventually(lambda: held)
    brokers = box.net.brokers()
    box.narrow("--deny-cidr", PUBLIC)
    with pytest.raises(ConnectionRefusedError):
        pending.recv(1)
    resolver.clear()
    assert eventually(lambda: resolver.queries)  # The broker's second try.
    assert box.net.reaches(OTHER)
    assert proxy.targets() == [with_port(OTHER)] and box.net.brokers() == brokers


def test_a_paused_sandbox_can_be_narrowed(create):
    box = create("allow: ['*']").start()
    cut = box.net.link(OTHER)
    output(box.cubby("pause"))
    box.narrow("--deny-cidr", OTHER)
    assert until_end(cut[1]) == RESET
    output(box.cubby("resume"))
    assert box.net.reaches(PUBLIC) and box.net.is_refused(OTHER)


def test_a_narrowing_lasts(create, daemon):
    def holds():
        return box.net.reaches(PUBLIC) and box.net.is_refused(OTHER)

    def kill_broker():
        broker, = box.net.brokers()
        os.kill(broker, signal.SIGKILL)
        assert eventually(lambda: broker not in box.net.brokers())

    box = create("allow: ['*']")
    box.narrow("--deny-cidr", PUBLIC)  # Before it has ever started.
    assert box.start().net.is_refused(PUBLIC)
    box.narrow("--deny-cidr", OTHER)
    kill_broker()
    assert holds()
    daemon.kill()
    kill_broker()
    assert holds()
    daemon.start()
    assert holds() and box.shown()["narrowed"]["deny_cidrs"] == [OTHER]
    box.net.close()
    output(box.cubby("stop"))
    box.start()
    assert holds()


def test_usage_counts_traffic(create):
    def traffic():
        lines = json.loads(output(box.caller.cubby("usage", "--json")))
        return [(line["usage"]["sent"], line["usage"]["received"])
                for line in lines if line["sandbox"] == box.id]

    box = create("allow: ['*']").start()
    client, server = box.net.link(PUBLIC)
    assert carries(client, server, bytes(50000))
    server.sendall(b"more")
    assert client.recv(4) == b"more"
    assert eventually(lambda: traffic() == [(50000, 50004)]), traffic()
    assert carries(client, server, bytes(7))
    box.net.close()
    output(box.cubby("stop"))
    assert eventually(lambda: traffic() == [(50007, 50011)]), traffic()


# The broker alone, with the test as its keeper and its one client of DNS


def allowing(*names):
    rules = messages()["Rules"](spec="s", allow=[{"name": name} for name in names])
    return rules.SerializeToString()


@pytest.fixture
def broker(resolver, host, scratch):
    channel, theirs = socket.socketpair()
    nameserver, client = host.bind("127.0.0.1", 0), host.bind("127.0.0.1", 0)
    nameserver.setblocking(False)
    client.connect(nameserver.getsockname())
    idle = [host.bind("127.0.0.1", 0), nameserver,
            *(host.listen("127.0.0.1", 0) for _ in range(4))]
    files = [os.memfd_create("names"), os.open(scratch, os.O_PATH)]

    def event():
        while (found := receive(channel, "EgressEvent")[0]).HasField("decision"):
            pass
        return found

    def answer_resolvers():
        (scratch / "resolv.conf").write_text(f"nameserver {RESOLVER}\n")
        with open(scratch / "resolv.conf") as file:
            socket.send_fds(channel, [frame("EgressSetup")], [file.fileno()])

    def refusal():
        assert event().needs_resolvers  # It waits until its decision has been recorded.
        answer_resolvers()
        return code(DNSRecord.parse(client.recv(512)))

    with theirs:
        process = subprocess.Popen(["sh", "-c", 'exec "$0" 3<&0 </dev/null',
                                    LIBEXEC / "cubby-egress"], stdin=theirs)
    with channel:
        socket.send_fds(channel, [frame("EgressSetup", rules=allowing("allowed.test"))],
                        [*(sock.fileno() for sock in idle), *files])
        list(map(os.close, files))
        yield types.SimpleNamespace(
            event=event, answer_resolvers=answer_resolvers, refusal=refusal,
            narrow=lambda new: channel.sendall(frame("EgressSetup", narrow=True, narrowing=new)),
            ask=lambda name: client.send(question(name).pack()))
        channel.shutdown(socket.SHUT_WR)
        assert process.wait(PATIENCE) == 0


def test_narrowings_may_come_while_the_broker_waits_for_its_keeper(broker):
    broker.ask("allowed.test")
    assert broker.event().needs_resolvers
    broker.narrow(b"")
    broker.narrow(allowing())
    broker.answer_resolvers()
    assert broker.event().narrowed and broker.event().narrowed and broker.refusal() == "NOERROR"
    broker.ask("allowed.test")
    assert broker.refusal() == "NXDOMAIN"


@pytest.mark.parametrize("damaged, name", [(True, "allowed.test"), (False, "other.test")])
def test_a_damaged_or_a_wider_narrowing_opens_nothing(broker, damaged, name):
    broker.narrow(b"\xff" if damaged else allowing("allowed.test", "other.test"))
    assert broker.event().narrowed
    broker.ask(name)
    assert broker.refusal() == "NXDOMAIN"
