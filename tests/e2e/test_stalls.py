"""Bad frames, and peers that stall: each costs little, fails in the end, and delays nobody else."""

import concurrent.futures
import contextlib
import os
import select
import signal
import socket
import struct

import pytest

import wire
from box import Box, code_of, kill, outcome, shell
from daemon import Client, Refused
from harness import PATIENCE, SHIPPED_POLICY, children, eventually, status

MIB = 1 << 20


@pytest.fixture
def box(limits, daemon, member):
    limits("disk: 32MiB, audit_arguments: true")
    return Box(member)


def framed(packed):
    return struct.pack(">I", len(packed)) + packed


def memory(daemon):
    return int(status(daemon.process.pid)["RssAnon"].split()[0]) * 1024


def descriptors(daemon):
    return len(os.listdir(f"/proc/{daemon.process.pid}/fd"))


def is_hung_up_on(client):
    """Waits for that, and reads nothing."""
    watch = select.poll()
    watch.register(client.socket, select.POLLRDHUP)
    return bool(watch.poll(PATIENCE * 1000))


@pytest.mark.parametrize("sent, code", [
    (b"\xff\xff\xff\xff", "invalid_argument"),
    (struct.pack(">I", 4 * MIB + 1), "invalid_argument"),
    (b"GET / HTTP/1.1\r\n\r\n", "invalid_argument"),
    (framed(b"\xff" * 20), "invalid_argument"),
    (framed(b"\x0a\x7fshort"), "invalid_argument"),
    (framed(b"\x78\x00" * MIB), "limit_reached"),  # Two bytes each, and far more when unpacked.
], ids=["longest", "too long", "http", "noise", "cut short", "tiny fields"])
def test_a_bad_frame_is_refused_and_ends_the_connection(daemon, member, sent, code):
    with Client(member) as client:
        client.socket.sendall(sent)
        assert code_of(client.receive) == code and is_hung_up_on(client)


def test_a_call_with_no_known_operation_is_only_refused(daemon, member):
    with Client(member) as client:
        for packed in (b"", b"\xfa\x7f\x00"):
            client.socket.sendall(framed(packed))
            assert code_of(client.receive) == "invalid_argument"
        client.send(chunk={"data": b"for no call"})
        assert client.sandboxes() == []


def test_a_put_may_fill_a_whole_frame(box):
    assert box.put("file", bytes(4 * MIB - 100)).entry.size == 4 * MIB - 100


def test_a_watch_ends_with_its_callers_membership(box, policy):
    with box.begin(watch={"path": "."}) as client:
        client.receive()
        policy(SHIPPED_POLICY.replace("tenants: local", ""))
        Box(None, box.id).put("secret")
        assert code_of(client.receive) == "denied"


def test_calls_leave_no_memory_or_descriptors_behind(limits, daemon):
    def rounds(count):
        for _ in range(count):
            box = Box(variables=["LONG=" + "x" * 100000])
            box.put("file", bytes(300000))
            assert len(box.logs(box.start("cat file"), follow=True).stdout) == 300000
            assert box.sh("cat file").encode() == box.get("file") == box.export()["file"]
            assert code_of(box.get, "x" * 100000) == "invalid_path"
            box.call(destroy={})
    limits("storage: memory")
    rounds(20)
    before = memory(daemon), descriptors(daemon)
    rounds(60)
    assert memory(daemon) - before[0] < 4 * MIB
    assert eventually(lambda: descriptors(daemon) <= before[1])


def test_descriptors_that_no_call_wants_are_closed(daemon, member):
    reading, writing = os.pipe()
    with Client(member) as client, open(reading, "rb") as pipe:
        client.call([writing] * 100, list={})
        client.send([writing], chunk={})
        client.socket.sendall(b"\xff" * 4)
        with contextlib.suppress(OSError):
            client.send([writing], list={})
        os.close(writing)
        assert select.select([pipe], [], [], PATIENCE)[0] and pipe.read() == b""


@pytest.mark.parametrize("before", [0, 6], ids=["with the first byte", "in the middle"])
def test_a_descriptor_that_is_slow_to_close_delays_nobody(daemon, member, neighbour, before):
    frame = wire.frame("Call", sandbox="x" * 40, inspect={})
    with socket.create_server(("127.0.0.1", 0)) as server, Client(member) as client:
        with socket.create_connection(server.getsockname()) as lingering:
            lingering.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 3600))
            with contextlib.suppress(BlockingIOError):
                while lingering.send(bytes(MIB), socket.MSG_DONTWAIT):
                    pass
            daemon.process.send_signal(signal.SIGSTOP)  # So that the last to close it is not us.
            client.socket.sendall(frame[:before])
            socket.send_fds(client.socket, [frame[before:]], [0] * 30 + [lingering.fileno()])
        daemon.process.send_signal(signal.SIGCONT)
        for _ in range(20):
            with Client(neighbour) as other:
                assert other.sandboxes() == []


def test_one_users_connections_are_limited(many_descriptors, daemon, member, neighbour):
    before = descriptors(daemon)
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Client(member)) for _ in range(1025)]
        with pytest.raises(Refused, match="limit_reached: .*1024 connections"):
            clients[-1].receive()
        assert clients[-2].sandboxes() == stack.enter_context(Client(neighbour)).sandboxes() == []
    assert eventually(lambda: descriptors(daemon) <= before + 2)
    with Client(member) as client:
        assert client.sandboxes() == []


def test_one_users_unfinished_frames_are_limited(daemon, member, neighbour):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Client(member)) for _ in range(64)]
        for client in clients:
            client.socket.sendall(struct.pack(">I", 4 * MIB))
        by_socket = {client.socket: client for client in clients}
        answered, _, _ = select.select(list(by_socket), [], [], PATIENCE)
        assert code_of(by_socket[answered[0]].receive) == "limit_reached"
        assert stack.enter_context(Client(neighbour)).sandboxes() == []


@pytest.mark.parametrize("by_pipe", [False, True], ids=["chunks", "pipe"])
@pytest.mark.parametrize("append", [False, True], ids=["put", "append"])
def test_a_client_that_vanishes_during_an_upload_leaves_the_old_bytes(box, append, by_pipe):
    box.put("file", b"old")
    with box.begin(descriptors=by_pipe, put={"path": "file", "data": b"new", "more": True,
                                             "append": append}) as client:
        if by_pipe:
            client.receive()
            os.write(client.fds[0], bytes(3 * MIB))
        else:
            client.send(chunk={"data": bytes(3 * MIB)})
    record, = eventually(lambda: box.records(outcome="unavailable"))
    assert record.path == "file" and box.export() == {"file": b"old"}
    assert eventually(lambda: int(box.sh("df -k --output=used . | tail -n 1")) < 2048)


def test_a_client_that_vanishes_during_an_import_leaves_no_sandbox(daemon, member):
    with Client(member) as client:
        client.send(create={"import": True})
        client.send(chunk={"data": bytes(3 * MIB)})  # Whole, as an archive with nothing in it.
    with Client(member) as client:
        def outcomes():
            client.send(audit={"operation": "create"})
            return [record.outcome for answer in client.answers() for record in answer.records]
        assert eventually(outcomes) == ["unavailable"]
        assert client.sandboxes() == []


def hang(*pids):
    assert pids
    kill(*pids, number=signal.SIGSTOP)


def a_hung_init(box):
    command = box.start("echo kept >kept; exec sleep 999")
    assert eventually(lambda: box.named("sleep"))
    hang(box.init())
    with box.begin(logs={"command": command, "follow": True}) as follower:
        assert code_of(box.logs, command) == code_of(follower.answers) == "unavailable"
    with pytest.raises(Refused, match="unavailable: the sandbox's init stopped answering"):
        box.run("true")
    assert box.sh("cat kept") == "kept\n"


def a_hung_lane_past_its_time_out(box):
    with box.begin(exec=shell("exec sleep 999", timeout_ms=15000)) as client:
        client.receive()
        hang(*children(box.init()))
        assert outcome(client.answers()).reason == "timeout"
    assert box.sh("echo again") == "again\n"


def a_hung_lane_that_is_told_to_kill(box):
    command = box.start("exec sleep 999")
    hang(*children(box.init()))
    box.call(kill={"command": command})
    assert box.wait(command).status == 137 and box.sh("echo again") == "again\n"


def a_command_that_holds_up_its_lane_for_a_while(box):
    assert box.run("""exec python3 -c 'import os, signal, socket
a, b = socket.socketpair()
b.send(b"x")
signal.alarm(20)
while True: os.splice(a.fileno(), 1, 100)'""").exit.signal == signal.SIGALRM


def a_hung_worker(box):
    box.put("file", b"old")
    for call in (lambda: box.put("file", b"new"), box.export):
        hang(*box.helpers("cubby-files"))
        assert code_of(call) == "unavailable"
        assert box.sh("cat file") == "old" and box.get("file") == b"old"


def a_slow_frame(box):
    with Client(box.caller) as client:
        client.socket.sendall(wire.frame("Call", list={})[:-1])
        with pytest.raises(Refused, match="unavailable: the rest of a frame"):
            client.receive()


def output_that_is_not_read(box):
    with box.begin(exec=shell("yes")) as client:
        assert is_hung_up_on(client)
    assert box.wait(1).exit.signal == signal.SIGKILL and box.sh("echo again") == "again\n"


def test_those_who_stall_fail_in_the_end_while_others_are_served(box, daemon, member, neighbour):
    """Side by side, since each waits for a time-out."""
    box.sh("head -c 16M /dev/urandom >big")
    noisy = box.wait(box.start("seq 500000")).id
    for _ in range(8):
        box.call(exec={"argv": ["true", "x" * 100000]})
    unread = [*[{"logs": {"command": noisy}}] * 100, *[{"get": {"path": "big"}}] * 8,
              *[{"export": {}}] * 4, *[{"audit": {}}] * 8]
    stalls = [a_hung_init, a_hung_lane_past_its_time_out, a_hung_lane_that_is_told_to_kill,
              a_command_that_holds_up_its_lane_for_a_while, a_hung_worker, a_slow_frame,
              output_that_is_not_read]
    bystander = Box(None, Box(neighbour).id)
    boxes = [Box(None, Box(member).id) for _ in stalls]  # Threads cannot take turns at being users.
    before = memory(daemon)
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(box.begin(**call)) for call in unread]
        assert eventually(lambda: len(box.records(operation="export")) == 4)
        assert code_of(box.export) == "limit_reached"
        assert box.sh("echo thawed") == "thawed\n"
        pool = stack.enter_context(concurrent.futures.ThreadPoolExecutor(len(stalls)))
        futures = list(map(pool.submit, stalls, boxes))
        for _ in range(10):
            bystander.put("file", b"served")
            assert bystander.sh("cat file") == "served"
        assert not any(future.done() and not future.exception() for future in futures)
        assert memory(daemon) - before < 64 * MIB
        for future in futures:
            future.result()
        assert all(map(is_hung_up_on, clients))
    assert eventually(lambda: code_of(box.export) == "ok")
