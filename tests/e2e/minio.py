"""A real S3 server on the private host's loopback, and the bucket's side of each test.

A test module imports the fixtures `minio` and `s3`. Its policy needs FETCH_CIDRS.
"""

import contextlib
import http.client
import http.server
import itertools
import os
import signal
import socket
import socketserver
import subprocess
import tempfile
import threading
import urllib.parse
from xml.etree import ElementTree

import pytest

from harness import PATIENCE, TOP, eventually, output

PROGRAM = TOP / os.environ.get("BUILD", "build") / "minio"
FETCH_CIDRS = "fetch_cidrs: [127.0.0.1/32]"
KEY, SECRET, REGION = "key-of-the-tests", "secret/of+the-tests", "eu-test-1"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Minio:
    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.numbers = itertools.count()

    def start(self, key=KEY, secret=SECRET):
        self.key, self.secret = key, secret
        self.process = subprocess.Popen(
            [PROGRAM, "server", "--quiet", "--address", f"127.0.0.1:{self.port}", "data"],
            cwd=self.folder, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
            env={"HOME": self.folder, "MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret,
                 "MINIO_SITE_REGION": REGION, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off",
                 "MINIO_CALLHOME_ENABLE": "off"})
        assert eventually(self.is_ready)

    def is_ready(self):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            try:
                connection.request("GET", "/minio/health/cluster")
                return connection.getresponse().status == 200
            except OSError:
                return False

    def stop(self):
        self.process.kill()
        self.process.wait()

    @contextlib.contextmanager
    def hung(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def call(self, method, target, data=None):
        """The body of the answer, or None if there is no such thing. curl signs as it is typed."""
        result = subprocess.run(
            ["curl", "-sS", "-X", method, "-w", "%{http_code}", "-u", f"{self.key}:{self.secret}",
             "--aws-sigv4", f"aws:amz:{REGION}:s3", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD",
             *([] if data is None else ["--data-binary", "@-", "-H", "Content-Type: text/plain"]),
             self.endpoint + target], input=data, capture_output=True, timeout=PATIENCE)
        body, status = result.stdout[:-3], result.stdout[-3:]
        assert status in (b"200", b"204", b"404"), result
        return None if status == b"404" else body


class Bucket:
    """A new, empty bucket."""

    def __init__(self, server):
        self.server, self.name = server, f"bucket-{next(server.numbers)}"
        server.call("PUT", f"/{self.name}")

    def object(self, method, key, data=None):
        return self.server.call(method, f"/{self.name}/{urllib.parse.quote(key)}", data)

    def put(self, key, data):
        self.object("PUT", key, data)

    def get(self, key):
        return self.object("GET", key)

    def delete(self, key):
        self.object("DELETE", key)

    def keys(self):
        listing = ElementTree.fromstring(self.server.call("GET", f"/{self.name}"))
        return sorted(key.text for key in listing.findall("{*}Contents/{*}Key"))

    def add_credential(self, caller, name="store", **changes):
        """Gives the caller's tenant the server's keys, or with `changes`, wrong ones."""
        given = {"endpoint": self.server.endpoint, "region": REGION, "key": self.server.key,
                 "secret": self.server.secret, **changes}
        output(caller.cubby("credential", "add", name, "--endpoint", given["endpoint"],
                            "--region", given["region"], input="{key}:{secret}\n".format(**given)))


@pytest.fixture(scope="module")
def minio():
    with tempfile.TemporaryDirectory(dir=os.environ["SCRATCH"]) as folder:
        server = Minio(folder)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture
def s3(minio):
    """A bucket. A test that stops the server, or changes its keys, need not put that right."""
    if minio.process.poll() is not None or (minio.key, minio.secret) != (KEY, SECRET):
        minio.stop()
        minio.start()
    return Bucket(minio)


class Relay(socketserver.ThreadingTCPServer):
    """Another endpoint for a Minio. `fault(request)` may give a status and a body instead."""

    daemon_threads = True

    def __init__(self, server, tls=None, address="127.0.0.1"):
        super().__init__((address, 0), Relaying)
        self.minio, self.fault, self.requests = server, lambda request: None, []
        self.port = self.server_address[1]
        self.endpoint = f"{'https://localhost' if tls else 'http://' + address}:{self.port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Relaying(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def pass_on(self, body):
        onward = http.client.HTTPConnection("127.0.0.1", self.server.minio.port)
        with contextlib.closing(onward):
            onward.request(self.command, self.path, body, dict(self.headers))
            answer = onward.getresponse()
            return answer.status, answer.read(), dict(answer.headers)

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        status, body, headers, *_ = *(self.server.fault(self) or self.pass_on(body)), {}
        headers.pop("Transfer-Encoding", None)
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay
