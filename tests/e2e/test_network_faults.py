"""The broker itself: its confinement, its bounds, and what its death or a flood costs."""

import contextlib
import os
import random
import signal
import socket
from pathlib import Path

import pytest
from dnslib import DNSRecord

import harness
from harness import PATIENCE, eventually, output
from network import (OTHER, PORT, PUBLIC, SANDBOX_RESOLVER, SILENT_PORT, answers, carries, code,
                     decisions, framed, question, readable, until_end, with_port)

MAX_CONNECTIONS = 2048
LISTENER_PORT = 1


@pytest.fixture
def sandbox(start):
    sandbox = start('allow: [allowed.test, "*.allowed.test"]')
    assert sandbox.resolve("allowed.test") == PUBLIC
    return sandbox


def kill_broker(sandbox):
    broker, = sandbox.brokers()
    os.kill(broker, signal.SIGKILL)
    assert eventually(lambda: broker not in sandbox.brokers())


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        assert eventually(lambda: harness.status(pid)["State"].startswith("T"))
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def test_the_broker_starts_with_the_first_packet(start):
    sandbox = start('allow: ["*"]')
    assert sandbox.brokers() == []
    assert sandbox.reaches(PUBLIC) and len(sandbox.brokers()) == 1


def test_each_broker_is_confined_under_an_id_of_its_own(sandbox, start, member):
    second = start()
    assert code(second.ask("other.test")) == "NXDOMAIN"
    (broker,), (other,) = second.brokers(), sandbox.brokers()
    status = harness.status(broker)
    uid, = set(status["Uid"].split())
    assert uid not in {"0", str(member.uid), *(harness.status(pid)["Uid"].split()[0] for pid in (
        other, second.running.init, second.running.command))}
    assert set(status["Gid"].split()) == {uid} and status["Groups"] == ""
    assert {int(value, 16) for key, value in status.items() if key.startswith("Cap")} == {0}
    assert status["NoNewPrivs"] == "1"
    assert int(status["Seccomp_filters"]) > int(harness.status("self")["Seccomp_filters"])
    assert os.listdir(f"/proc/{broker}/root") == os.listdir(f"/proc/{broker}/cwd") == []
    assert os.stat(f"/proc/{broker}/mem").st_uid == 0  # It is not dumpable.
    held = {os.readlink(fd).partition(":")[0] for fd in Path(f"/proc/{broker}/fd").iterdir()}
    assert held <= {"socket", "anon_inode", "/dev/null"}


def test_the_sandbox_pays_for_its_brokers_memory_and_processor_time(sandbox):
    def cgroups(pid):
        rows = (line.split(":") for line in harness.read(f"/proc/{pid}/cgroup").splitlines())
        return [path for _, names, path in rows
                if harness.CGROUP_V2 or {"memory", "cpu"} & set(names.split(","))]
    assert cgroups(*sandbox.brokers()) == cgroups(sandbox.running.command) != []


def test_a_sandbox_at_its_process_limit_still_has_a_network(limits, start):
    limits('storage: memory, pids: 16, network: {allow: ["*"]}')
    sandbox = start(before="""exec python3 -c 'if True:
        import os, signal
        try:
            while os.fork():
                pass
            signal.pause()
        except BlockingIOError:
            print("up", flush=True)
            input()'""")
    assert sandbox.reaches(PUBLIC)


def test_a_killed_broker_resets_its_connections_and_comes_back_with_its_names(sandbox, resolver):
    for _ in range(2):
        client, server = sandbox.link(PUBLIC)
        assert carries(client, server)
        kill_broker(sandbox)
        assert until_end(client) == until_end(server) == (b"", "reset")
    assert sandbox.is_refused(OTHER) and sandbox.reaches(PUBLIC) and len(resolver.queries) == 1
    kill_broker(sandbox)
    assert sandbox.resolve("allowed.test") == PUBLIC
    assert list(sandbox.finish()) == [with_port(OTHER)]


def test_while_there_is_no_broker_nothing_leaves(sandbox, world, resolver):
    with stopped(sandbox.running.keeper):
        kill_broker(sandbox)
        client = sandbox.begin_connecting(PUBLIC)
        asker = sandbox.send_query(question("allowed.test").pack())
        assert eventually(lambda: client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 3)[2])
        assert not world.was_dialled() and not readable(asker) and len(resolver.queries) == 1
    assert carries(client, world.accept(world.listeners[PORT]))
    assert answers(DNSRecord.parse(asker.recv(512))) == [PUBLIC]


def test_the_broker_dies_with_its_keeper(sandbox, member):
    client, server = sandbox.link(PUBLIC)
    os.kill(sandbox.running.keeper, signal.SIGKILL)
    assert until_end(server) == (b"", "reset")
    assert eventually(lambda: not harness.processes("cubby-egress"))
    sandbox.running.cli.wait(PATIENCE)
    output(member.sh("true"))  # Which sweeps up.


def test_a_stuck_broker_does_not_outlive_a_killed_run(sandbox):
    with stopped(*sandbox.brokers()):
        sandbox.running.cli.kill()
        harness.assert_nothing_left()


def test_the_listener_serves_only_what_the_broker_approved(sandbox, world):
    waiting = sandbox.begin_connecting(PUBLIC, SILENT_PORT)
    for address in ("127.0.0.1", "::1", "192.0.0.2"):
        with pytest.raises(ConnectionError):
            client = sandbox.connect(address, LISTENER_PORT)
            client.sendall(b"\0hello")
            client.recv(1)
    assert not world.was_dialled() and not readable(waiting) and sandbox.reaches(PUBLIC)


def test_a_connection_that_a_dead_broker_left_waiting_is_reset(sandbox):
    with stopped(*sandbox.brokers()):
        client = sandbox.connect("127.0.0.1", LISTENER_PORT)
        kill_broker(sandbox)
    assert until_end(client) == (b"", "reset")


def test_a_connection_from_a_foreign_source_address_goes_nowhere(sandbox, world):
    client = sandbox.bind(OTHER, 0, socket.SOCK_STREAM)
    client.setblocking(False)
    client.connect_ex((PUBLIC, PORT))
    assert sandbox.reaches(PUBLIC) and not world.was_dialled()


def test_malformed_queries_cost_nothing(sandbox, resolver):
    before, chance = sandbox.brokers(), random.Random(1)
    good = bytes(question("denied.test").pack())
    looping = good[:12] + b"\xc0\x0c" + good[-4:]
    for message in (b"", looping, good * 1000, *(good[:size] for size in range(len(good))),
                    *(good[:chance.randrange(len(good))] + chance.randbytes(20)
                      for _ in range(100))):
        sandbox.send_query(message).close()
        with sandbox.connect(SANDBOX_RESOLVER, 53) as stream, contextlib.suppress(ConnectionError):
            stream.sendall(framed(message))
    assert answers(sandbox.ask("allowed.test", tcp=True)) == [sandbox.resolve("allowed.test")]
    assert sandbox.brokers() == before and resolver.names() == {"allowed.test"}


def test_a_silent_resolver_fails_its_own_names_and_idle_connections_last(sandbox, resolver):
    links = [sandbox.link(PUBLIC) for _ in range(2)]
    assert carries(*links[0])
    resolver.tamper = lambda name, reply: [] if name == "silent.allowed.test" else [reply.pack()]
    asker = sandbox.send_query(question("silent.allowed.test").pack())
    assert sandbox.resolve("allowed.test") == PUBLIC and sandbox.reaches(PUBLIC)
    assert code(DNSRecord.parse(asker.recv(512))) == "SERVFAIL"
    assert all(carries(*link) for link in links)
    assert [record["destination"] for record in decisions(outcome="unavailable")] == [
        "silent.allowed.test"]


def test_idle_dns_connections_do_not_shut_out_a_new_one(sandbox):
    for _ in range(300):
        sandbox.connect(SANDBOX_RESOLVER, 53).sendall(b"\0")
    assert answers(sandbox.ask("allowed.test", tcp=True)) == [PUBLIC]
    assert descriptors(*sandbox.brokers()) < 300


def test_connections_are_bounded_and_a_full_sandbox_spares_its_neighbour(
        many_descriptors, sandbox, start, neighbour):
    second = start(caller=neighbour)
    links = [sandbox.link(PUBLIC) for _ in range(MAX_CONNECTIONS)]
    assert sandbox.is_refused(PUBLIC)
    assert second.reaches(second.resolve("allowed.test")) and carries(*links[0])
    for end in links.pop():
        end.close()
    assert eventually(lambda: not sandbox.is_refused(PUBLIC))
    assert str(MAX_CONNECTIONS) in sandbox.finish()[with_port("allowed.test")]


def test_a_client_that_never_reads_holds_up_its_own_server_alone(sandbox):
    _, server = sandbox.link(PUBLIC)
    server.settimeout(0.3)
    with pytest.raises(TimeoutError):
        for _ in range(256):
            server.sendall(bytes(1 << 20))
    assert sandbox.reaches(PUBLIC)


def test_connections_that_have_ended_leave_no_descriptor(sandbox):
    assert sandbox.reaches(PUBLIC)
    broker, = sandbox.brokers()
    before = descriptors(broker)
    for _ in range(100):
        client, server = sandbox.link(PUBLIC)
        assert carries(client, server) and sandbox.is_refused(OTHER)
        client.close()
        server.close()
    assert eventually(lambda: descriptors(broker) < before + 10)


def test_a_flood_of_refusals_does_not_hide_a_connection(sandbox, world):
    with stopped(*sandbox.brokers()):
        datagrams = sandbox.new_socket(OTHER, socket.SOCK_DGRAM)
        for port in range(1, 500):
            with pytest.raises(PermissionError):
                datagrams.sendto(b"", (OTHER, port))
        client = sandbox.begin_connecting(PUBLIC)
    assert carries(client, world.accept(world.listeners[PORT]))
    sandbox.finish()
    assert decisions(operation="connect", outcome="ok", destination=with_port("allowed.test"))


def test_a_flood_is_counted_in_few_records_and_spares_the_neighbour(start, rules, neighbour):
    rules("allow: [allowed.test]")
    second = start(caller=neighbour)
    flooder = start(before=f"""python3 -c 'if True:
        import socket
        template = bytes.fromhex("{question("n00000.test").pack().hex()}")
        sock = socket.socket(type=socket.SOCK_DGRAM)
        for number in range(20_000):
            query = template.replace(b"00000", b"%05d" % number)
            sock.sendto(query, ("{SANDBOX_RESOLVER}", 53))
            try:
                sock.sendto(b"", ("{OTHER}", 1 + number))
            except PermissionError:
                pass
        ' &""", after="wait $!")
    assert eventually(lambda: decisions(destination="(others)"))
    assert second.reaches(second.resolve("allowed.test"))
    assert len(flooder.finish()) == 20
    records = decisions(outcome="denied")
    assert len(records) < sum(record["count"] for record in records) / 2


def test_one_sandbox_cannot_fill_its_tenants_audit_trail(sandbox):
    padding = ".".join(["x" * 59] * 4)
    for batch in range(18):
        for number in range(200):
            assert code(sandbox.ask(f"{padding}.n{batch}-{number}.test")) == "NXDOMAIN"
        kill_broker(sandbox)  # Sooner than waiting for its next second's allowance of records.
    assert sandbox.reaches(PUBLIC)
    sandbox.finish()
    assert len(decisions(outcome="denied")) < 3400 and decisions(operation="connect", outcome="ok")
    assert [record["destination"] for record in harness.audit()
            if record["outcome"] == "limit_reached"] == ["(others)"]
