"""
A closed network. The tests' own namespace plays the host, and a veth pair joins it to one more, the
world, which holds every address below. The host has a route to each of these and to nothing else.

A test holds both ends of a connection: it makes the client's socket in the sandbox's namespace, and
the server's in the world's.
"""

import contextlib
import ctypes
import errno
import os
import re
import select
import socket
import struct
import subprocess
import threading

from dnslib import QTYPE, RCODE, DNSQuestion, DNSRecord

from harness import PATIENCE, audit, output, processes, status

HOST, HOST6 = "198.51.100.1", "2001:db8::1"
RESOLVER, SECOND_RESOLVER, RESOLVER6 = "198.51.100.53", "198.51.100.54", "2001:db8::53"
PUBLIC, PUBLIC6 = "198.51.100.10", "2001:db8::10"
OTHER, OTHER6 = "203.0.113.10", "2001:db8:1::10"
PRIVATE, PRIVATE6 = "10.20.0.10", "fd00:20::10"
PROXY = "10.20.0.80"
NAT64_OF_PUBLIC, NAT64_OF_PRIVATE = "64:ff9b::c633:640a", "64:ff9b::a14:a"
SIX_TO_FOUR = "2002:c633:640a::10"
NOT_PUBLIC = [PRIVATE, "172.16.20.10", "192.168.20.10", "100.64.20.10", "169.254.20.10", PRIVATE6,
              NAT64_OF_PRIVATE, SIX_TO_FOUR]
WORLD = [PUBLIC, PUBLIC6, OTHER, OTHER6, RESOLVER, SECOND_RESOLVER, RESOLVER6, PROXY,
         NAT64_OF_PUBLIC, *NOT_PUBLIC]
LINK = "to-world"

# A server waits on the first two in every test. The world drops SYNs to the last.
PORT, SECOND_PORT, CLOSED_PORT, UNREACHABLE_PORT, SILENT_PORT = range(5000, 5005)

# Inside a sandbox.
SANDBOX_RESOLVER, HOST_ALIAS = "127.0.0.53", "192.0.0.1"

LIBC = ctypes.CDLL(None, use_errno=True)
CLONE_NEWNET = 0x40000000


def family(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def with_port(host, port=PORT):
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def plain(endpoint):
    """The address of one end of a socket that serves both families."""
    return endpoint[0].removeprefix("::ffff:")


def readable(sock, seconds=0):
    events = select.poll()
    events.register(sock, select.POLLIN)
    return bool(events.poll(seconds * 1000))


def receive(sock, size):
    """That many bytes, or fewer if the stream ends."""
    data = bytearray()
    while len(data) < size and (more := sock.recv(min(size - len(data), 1 << 20))):
        data += more
    return bytes(data)


def until_end(sock):
    """All that is still to come, and whether it ends with "end" or "reset"."""
    data = bytearray()
    try:
        while more := sock.recv(1 << 20):
            data += more
    except ConnectionResetError:
        return bytes(data), "reset"
    return bytes(data), "end"


def reset(sock):
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    sock.close()


def carries(client, server, data=b"\0ping"):
    """Whether the data gets to the server unchanged, and back."""
    client.sendall(data)
    server.sendall(receive(server, len(data)))
    return receive(client, len(data)) == data


def in_background(function, *args):
    threading.Thread(target=function, args=args, daemon=True).start()


class Namespace:
    """A network namespace. `close()` closes every socket that was made through this object."""

    def __init__(self, path="/proc/thread-self/ns/net"):
        self.owned = contextlib.ExitStack()
        self.file = self.owned.enter_context(open(path))
        self.path = f"/proc/{os.getpid()}/fd/{self.file.fileno()}"

    def close(self):
        self.owned.close()

    @contextlib.contextmanager
    def entered(self):
        with open("/proc/thread-self/ns/net") as home:
            assert LIBC.setns(self.file.fileno(), CLONE_NEWNET) == 0
            try:
                yield
            finally:
                assert LIBC.setns(home.fileno(), CLONE_NEWNET) == 0

    def run(self, script):
        with self.entered():
            return output(subprocess.run(["sh", "-ec", script], capture_output=True, text=True))

    def own(self, sock):
        sock.settimeout(PATIENCE / 4)
        return self.owned.enter_context(sock)

    def new_socket(self, address, kind=socket.SOCK_STREAM):
        with self.entered():
            return self.own(socket.socket(family(address), kind))

    def bind(self, address, port, kind=socket.SOCK_DGRAM):
        sock = self.new_socket(address, kind)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind((address, port))
        return sock

    def listen(self, address="::", port=PORT):
        sock = self.bind(address, port, socket.SOCK_STREAM)
        sock.listen(4096)
        return sock

    def accept(self, listener):
        return self.own(listener.accept()[0])

    def connect(self, address, port=PORT):
        sock = self.new_socket(address)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.connect((address, port))
        return sock

    def begin_connecting(self, address, port=PORT):
        sock = self.new_socket(address)
        sock.setblocking(False)
        assert sock.connect_ex((address, port)) == errno.EINPROGRESS
        sock.settimeout(PATIENCE / 4)
        return sock


def give_host_ipv6(host):
    host.run(f"ip address replace {HOST6}/128 dev {LINK} nodad\n" + "\n".join(
        f"ip route replace {address} dev {LINK}" for address in WORLD if ":" in address))


def make_world(host):
    with host.entered():
        assert LIBC.unshare(CLONE_NEWNET) == 0
        world = Namespace()
    # With no link-local addresses and no duplicate detection, nothing changes later by itself.
    host.run(f"""ip link add {LINK} type veth peer name to-host netns {world.path}
        ip link set {LINK} addrgenmode none
        ip link set {LINK} up
        ip address add {HOST}/32 dev {LINK}
        for address in {" ".join(address for address in WORLD if ":" not in address)}; do
            ip route add $address dev {LINK}
        done""")
    world.run(f"""ip link set lo up
        ip link set to-host addrgenmode none
        ip link set to-host up
        for address in {" ".join(WORLD)}; do
            ip address add $address dev to-host nodad 2>/dev/null
        done
        ip route add {HOST} dev to-host
        ip route add {HOST6} dev to-host
        nft 'table inet world {{ chain input {{ type filter hook input priority 0
            tcp dport {UNREACHABLE_PORT} reject with icmpx type host-unreachable
            tcp dport {SILENT_PORT} drop
        }}; }}'""")
    give_host_ipv6(host)
    return world


class World(Namespace):
    """One test's view of the world, with a server that accepts only when the test says so."""

    def __init__(self, path):
        super().__init__(path)
        self.listeners = {port: self.listen(port=port) for port in (PORT, SECOND_PORT)}

    def was_dialled(self):
        """Whether a connection has come that the test has not accepted."""
        return any(map(readable, self.listeners.values()))


def question(name, kind="A"):
    return DNSRecord(q=DNSQuestion(name, getattr(QTYPE, kind)))


def framed(message):
    return struct.pack("!H", len(message)) + message


def receive_framed(sock):
    return receive(sock, int.from_bytes(receive(sock, 2), "big"))


def answers(reply):
    return [str(record.rdata) for record in reply.rr]


def code(reply):
    return RCODE[reply.header.rcode]


class Sandbox(Namespace):
    """A running sandbox, as a client of the network."""

    def __init__(self, running, world):
        super().__init__(f"/proc/{running.init}/ns/net")
        self.running, self.world = running, world

    def send_query(self, message):
        sock = self.new_socket(SANDBOX_RESOLVER, socket.SOCK_DGRAM)
        sock.connect((SANDBOX_RESOLVER, 53))
        sock.send(message)
        return sock

    def exchange(self, query, tcp=False):
        with self.connect(SANDBOX_RESOLVER, 53) if tcp else self.send_query(query.pack()) as sock:
            if tcp:
                sock.sendall(framed(query.pack()))
            reply = DNSRecord.parse(receive_framed(sock) if tcp else sock.recv(65535))
        assert reply.header.id == query.header.id
        return reply

    def ask(self, name, kind="A", tcp=False):
        return self.exchange(question(name, kind), tcp)

    def resolve(self, name, kind="A"):
        address, = answers(self.ask(name, kind))
        return address

    def link(self, address, port=PORT):
        """Both ends of a new connection to the world's server."""
        client = self.connect(address, port)
        server = self.world.accept(self.world.listeners[port])
        assert plain(server.getsockname()) == address
        return client, server

    def reaches(self, address, port=PORT):
        return carries(*self.link(address, port))

    def is_refused(self, address, port=PORT):
        """Whether connect() is refused, with the world's server none the wiser."""
        try:
            self.connect(address, port)
        except ConnectionRefusedError:
            return not self.world.was_dialled()
        return False

    def brokers(self):
        return [pid for pid in processes("cubby-egress")
                if status(pid).get("PPid") == str(self.running.keeper)]

    def finish(self):
        """Ends the command, and gives what `cubby run` says was blocked."""
        self.close()
        result = self.running.finish()
        output(result)
        return blocked(result)


def blocked(result):
    """The reason for each destination that standard error names."""
    lines = re.findall(r"^cubby: blocked (\S+): (.*)$", result.stderr, re.MULTILINE)
    assert len(lines) == len(set(lines)), result.stderr
    return dict(lines)


def decisions(**wanted):
    """The broker's audit records that have these values."""
    return [record for record in audit()
            if {"source": "broker", **wanted}.items() <= record.items()]
