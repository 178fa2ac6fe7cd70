"""The servers of the closed network. Each runs in threads of the test process, and keeps a log."""

import collections
import contextlib
import http.server
import os
import socket
import ssl
import subprocess
from pathlib import Path

from dnslib import QTYPE, RCODE, RR, DNSRecord

from harness import output
from network import (OTHER, OTHER6, PRIVATE, PROXY, PUBLIC, PUBLIC6, Namespace, framed,
                     in_background, plain, receive, receive_framed)

# Twins share their addresses, as sites do behind one front end.
ZONE = f"""
allowed.test A {PUBLIC}
allowed.test AAAA {PUBLIC6}
twin.test A {PUBLIC}
twin.test AAAA {PUBLIC6}
other.test A {OTHER}
other.test AAAA {OTHER6}
private.test A {PRIVATE}
proxy.test A {PROXY}
"""


def set_resolv_conf(text):
    """Replaces the file, as network managers do. It may have been a link to somewhere else."""
    Path("/etc/resolv.conf.new").write_text(text)
    os.replace("/etc/resolv.conf.new", "/etc/resolv.conf")


def serve(listener, handle):
    """Handles each connection in a thread of its own, until the listener is shut down."""
    def one(connection):
        with connection, contextlib.suppress(OSError):
            handle(connection)

    def accept_all():
        with contextlib.suppress(OSError):
            while True:
                in_background(one, listener.accept()[0])
    listener.settimeout(None)
    in_background(accept_all)


Query = collections.namedtuple("Query", "name kind tcp message")


class Resolver:
    """A recursive resolver. `tamper(name, reply)` gives the datagrams to send instead of one."""

    def __init__(self, namespace, address):
        self.clear()
        self.datagrams, self.listener = namespace.bind(address, 53), namespace.listen(address, 53)
        self.datagrams.settimeout(None)
        in_background(self.serve_datagrams)
        serve(self.listener, self.serve_stream)

    def clear(self):
        self.queries, self.records = [], []
        self.tamper = lambda name, reply: [reply.pack()]
        self.add(ZONE)

    def stop(self):
        for sock in (self.datagrams, self.listener):
            with contextlib.suppress(OSError):  # Which wakes the thread all the same.
                sock.shutdown(socket.SHUT_RDWR)

    def add(self, zone, ttl=60):
        self.records += RR.fromZone("\n".join(map(str.strip, zone.splitlines())), ttl=ttl)

    def replace(self, zone, ttl=60):
        self.records = []
        self.add(zone, ttl)

    def names(self):
        return {query.name for query in self.queries}

    def answer(self, message, tcp):
        query = DNSRecord.parse(message)
        name, kind, reply = query.q.qname, query.q.qtype, query.reply()
        asked = str(name).lower().removesuffix(".")
        self.queries.append(Query(asked, QTYPE[kind], tcp, message))
        while True:
            records = [record for record in self.records if name.matchGlob(record.rname)]
            reply.add_answer(*(RR(name, record.rtype, ttl=record.ttl, rdata=record.rdata)
                               for record in records if record.rtype in (kind, QTYPE.CNAME)))
            if not records or records[0].rtype != QTYPE.CNAME or kind == QTYPE.CNAME:
                break
            name = records[0].rdata.label
        reply.header.rcode = RCODE.NOERROR if records else RCODE.NXDOMAIN
        if not tcp and len(reply.pack()) > (query.ar[0].rclass if query.ar else 512):
            reply.rr, reply.header.tc = [], 1
        return self.tamper(asked, reply)

    def serve_datagrams(self):
        with contextlib.suppress(OSError):
            while (received := self.datagrams.recvfrom(65535))[1]:
                for reply in self.answer(received[0], tcp=False):
                    self.datagrams.sendto(reply, received[1])

    def serve_stream(self, connection):
        while message := receive_framed(connection):
            connection.sendall(b"".join(map(framed, self.answer(message, tcp=True))))


class Web:
    """Serves a folder over HTTP and HTTPS, on every address. `authority` is the test CA."""

    def __init__(self, world, folder):
        self.requests, self.files = [], folder / "files"
        self.files.mkdir()
        (self.files / "hello").write_text("hello\n")
        output(subprocess.run(["sh", "-ec", """
            new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
            $new -subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign
            $new -subj /CN=server -keyout key.pem -out server.pem -CA ca.pem -CAkey ca.key \
                -addext basicConstraints=CA:FALSE \
                -addext subjectAltName=DNS:allowed.test,DNS:twin.test,DNS:other.test
            """], cwd=folder, capture_output=True))
        self.authority = (folder / "ca.pem").read_text()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(folder / "server.pem", folder / "key.pem")
        serve(world.listen(port=80), self.handle)
        serve(world.listen(port=443), self.handle_tls)

    def handle(self, connection):
        class Handler(http.server.SimpleHTTPRequestHandler):
            def do_POST(handler):
                handler.rfile.read(int(handler.headers["Content-Length"]))
                handler.send_error(404)  # Clients would try again after the default, 501.

            def log_request(handler, *_):
                self.requests.append((handler.headers["Host"], handler.path))

            def log_message(handler, *_):
                pass
        Handler(connection, connection.getpeername(), None, directory=self.files)

    def handle_tls(self, connection):
        with self.tls.wrap_socket(connection, server_side=True) as secured:
            self.handle(secured)

    def hosts(self):
        return {host for host, _ in self.requests}


def serve_ssh(world, user):
    """Lets the holder of the key that this returns log in as the user, on every address."""
    output(user.host("sh", "-ec", """for key in host client; do
        ssh-keygen -q -t ed25519 -N '' -f $key; done"""))
    serve(listener := world.listen(port=22), lambda connection: user.host(
        "/usr/sbin/sshd", "-i", "-f", "/dev/null", "-h", user.folder / "host", "-oStrictModes=no",
        f"-oAuthorizedKeysFile={user.folder}/client.pub", stdin=connection, stdout=connection))
    world.owned.callback(listener.shutdown, socket.SHUT_RDWR)
    return (user.folder / "client").read_text()


def read_head(connection):
    """The lines of an HTTP request's head, and not a byte more."""
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := receive(connection, 1)):
        head += byte
    return head.decode().split("\r\n")[:-2]


def pump(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


class Proxy:
    """A CONNECT proxy, which dials only by address."""

    PORT = 3128

    def __init__(self, world):
        self.world, self.requests = world, []
        serve(world.listen(PROXY, self.PORT), self.handle)

    def targets(self):
        return [head[0].split()[1] for head in self.requests]

    def handle(self, connection):
        self.requests.append(head := read_head(connection))
        address, _, port = head[0].split()[1].rpartition(":")
        with contextlib.closing(Namespace(self.world.path)) as world:
            try:
                far = world.connect(address.strip("[]"), int(port))
            except OSError:
                connection.sendall(b"HTTP/1.1 502 Bad Gateway\r\n\r\n")
                return
            connection.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            in_background(pump, connection, far)
            pump(far, connection)


def client_address(connection):
    return plain(connection.getpeername())
