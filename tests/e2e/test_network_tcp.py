"""TCP through the broker behaves as it does on a plain host."""

import errno
import os
import socket
import time

import pytest

from harness import PATIENCE, eventually, output
from network import (CLOSED_PORT, OTHER, PORT, PUBLIC, PUBLIC6, SILENT_PORT, UNREACHABLE_PORT,
                     carries, decisions, in_background, readable, receive, reset, until_end,
                     with_port)


@pytest.fixture
def sandbox(start):
    """One that may reach PUBLIC and PUBLIC6 only because it has resolved their name."""
    sandbox = start("allow: [allowed.test]")
    assert [sandbox.resolve("allowed.test", kind) for kind in ("A", "AAAA")] == [PUBLIC, PUBLIC6]
    return sandbox


@pytest.fixture(params=[PUBLIC, PUBLIC6], ids=["ipv4", "ipv6"])
def address(request):
    return request.param


def send_and_end(sock, data):
    sock.sendall(data)
    sock.shutdown(socket.SHUT_WR)


def test_bytes_pass_unchanged_both_ways_at_once(sandbox, address):
    client, server = sandbox.link(address)
    assert client.getpeername()[:2] == (address, PORT)
    up, down = b"\0" + os.urandom(16 << 20), os.urandom(16 << 20)
    in_background(send_and_end, client, up)
    in_background(send_and_end, server, down)
    assert until_end(server) == (up, "end")
    assert until_end(client) == (down, "end")


def test_the_server_may_speak_first(sandbox, address):
    client, server = sandbox.link(address)
    server.sendall(b"220 ready\r\n")
    assert receive(client, 11) == b"220 ready\r\n"
    assert carries(client, server, b"EHLO sandbox\r\n")


@pytest.mark.parametrize("first", ["client", "server"])
@pytest.mark.parametrize("words", [b"", b"G", b"\0question"])
def test_one_side_may_finish_while_the_other_goes_on(sandbox, first, words):
    one, other = sandbox.link(PUBLIC)[::1 if first == "client" else -1]
    send_and_end(one, words)
    assert until_end(other) == (words, "end")
    send_and_end(other, b"\0answer")
    assert until_end(one) == (b"\0answer", "end")


@pytest.mark.parametrize("first", ["client", "server"])
def test_a_reset_arrives_as_a_reset(sandbox, address, first):
    one, other = sandbox.link(address)[::1 if first == "client" else -1]
    assert carries(one, other)
    reset(one)
    assert until_end(other) == (b"", "reset")


def test_a_servers_last_words_arrive_before_its_reset(sandbox):
    for _ in range(20):
        client, server = sandbox.link(PUBLIC)
        assert carries(client, server)
        server.sendall(b"go away")
        reset(server)
        assert until_end(client) == (b"go away", "reset")


def test_urgent_data_does_not_stall_the_stream(sandbox):
    client, server = sandbox.link(PUBLIC)
    assert carries(client, server)
    for sender, receiver in ((client, server), (server, client)):
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_OOBINLINE, 1)
        sender.send(b"before!", socket.MSG_OOB)
        send_and_end(sender, b"after")
        assert until_end(receiver) == (b"before!after", "end")


def test_writing_to_a_closed_connection_fails(sandbox):
    client, server = sandbox.link(PUBLIC)
    assert carries(client, server)
    client.close()
    with pytest.raises(ConnectionError):
        for _ in range(1000):
            server.sendall(bytes(1 << 20))


def test_a_closed_port_is_refused_and_not_blamed_on_the_policy(sandbox, address):
    assert sandbox.is_refused(address, CLOSED_PORT)
    assert sandbox.finish() == {}
    assert decisions(operation="connect", outcome="unavailable") and not decisions(outcome="denied")


def test_an_unreachable_server_is_unreachable(sandbox, address):
    def attempt():
        return sandbox.new_socket(address).connect_ex((address, UNREACHABLE_PORT))
    # The kernel ignores an ICMP error while the socket is busy, and then a reset takes its place.
    assert eventually(lambda: attempt() in (errno.EHOSTUNREACH, errno.ENETUNREACH))


def test_connect_waits_for_the_far_end_which_is_dialled_once(sandbox, host):
    client = sandbox.begin_connecting(PUBLIC, SILENT_PORT)

    def state_and_retransmissions():
        info = client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 3)
        return info[0], min(info[2], 1)
    syn_sent = 2
    assert eventually(lambda: state_and_retransmissions() == (syn_sent, 1))
    assert sandbox.reaches(PUBLIC)
    assert host.run("ss -Htn state syn-sent").count(with_port(PUBLIC, SILENT_PORT)) == 1


def test_a_source_port_can_be_used_again_at_once(sandbox, world):
    for _ in range(20):
        client = sandbox.bind("0.0.0.0", 20000, socket.SOCK_STREAM)
        client.connect((PUBLIC, PORT))
        server = world.accept(world.listeners[PORT])
        assert carries(client, server)
        reset(client)
        assert until_end(server) == (b"", "reset")


def test_data_that_comes_with_the_syn_arrives_once(sandbox, world):
    fast_open_connect, fast_open_no_cookie = 30, 34
    client = sandbox.new_socket(PUBLIC)
    for option in (fast_open_connect, fast_open_no_cookie):
        client.setsockopt(socket.IPPROTO_TCP, option, 1)
    client.connect((PUBLIC, PORT))
    client.sendall(b"\0early")
    server = world.accept(world.listeners[PORT])
    assert receive(server, 6) == b"\0early" and carries(client, server)


def test_a_thousand_connections_at_once(many_descriptors, sandbox, world):
    clients = [sandbox.begin_connecting(PUBLIC) for _ in range(1000)]
    for number, client in enumerate(clients):
        client.sendall(b"\0%03d" % number)
    for server in [world.accept(world.listeners[PORT]) for _ in clients]:
        server.sendall(receive(server, 4))
    assert [receive(client, 4) for client in clients] == [b"\0%03d" % n for n in range(1000)]
    assert not world.was_dialled()


def test_the_accepted_socket_is_there_before_the_client_can_write(sandbox, world, address):
    """Otherwise the client's first bytes race its ACK, and may draw a reset."""
    assert carries(sandbox.connect(address), world.accept(world.listeners[PORT]))
    names, values = (line.split() for line in sandbox.run("cat /proc/net/netstat").splitlines()[:2])
    assert values[names.index("TCPFastOpenPassive")] == "1"


def test_the_sandboxs_loopback_is_its_own(start, host):
    sandbox = start('allow: ["*"]')
    on_host = host.listen()
    for address in ("127.0.0.1", "::1"):
        assert sandbox.is_refused(address)
    inside = sandbox.listen()
    for address in ("127.0.0.1", "127.0.0.9", "::1", "192.0.0.2"):
        assert carries(sandbox.connect(address), sandbox.accept(inside))
    assert not readable(on_host) and sandbox.finish() == {}


def test_a_server_in_the_sandbox_does_not_catch_connections_to_the_world(sandbox, address):
    inside = sandbox.listen()
    assert sandbox.reaches(address) and sandbox.is_refused(OTHER)
    assert not readable(inside)


@pytest.mark.parametrize("bandwidth", ["", "bandwidth: 8Mbit"])
def test_what_a_command_wrote_before_it_ended_is_delivered(rules, world, member, bandwidth):
    rules(f"allow: [allowed.test], {bandwidth}")
    size = 500_000 if bandwidth else 20_000_000
    with member.start("run", "bash", "-c",
                      f"head -c {size} /dev/zero >/dev/tcp/allowed.test/{PORT}") as job:
        assert readable(world.listeners[PORT], PATIENCE / 4), job.communicate()
        data, end = until_end(world.accept(world.listeners[PORT]))
        assert (len(data), end, job.wait(PATIENCE)) == (size, "end", 0)


def test_a_server_that_never_reads_does_not_keep_the_run_from_ending(start):
    sandbox = start('allow: ["*"]')
    client, _ = sandbox.link(PUBLIC)
    client.setblocking(False)
    with pytest.raises(BlockingIOError):
        for _ in range(1000):
            client.send(bytes(1 << 20))
    client.close()
    result = sandbox.running.finish()
    assert output(result) == "" and "was not delivered" in result.stderr


@pytest.mark.parametrize("direction", ["up", "down"])
def test_connections_share_the_bandwidth(start, direction):
    sandbox = start('allow: ["*"], bandwidth: 16Mbit')
    links = [sandbox.link(address)[::1 if direction == "up" else -1]
             for address in (PUBLIC, PUBLIC6, OTHER, OTHER)]
    began = time.monotonic()
    for sender, _ in links:
        in_background(send_and_end, sender, bytes(750_000))
    size = sum(len(until_end(receiver)[0]) for _, receiver in links)
    assert size == 3_000_000 and size * 8 / (time.monotonic() - began) <= 16e6 * 1.1
