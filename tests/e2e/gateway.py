"""A cubbyd with --http, and a plain HTTP client for it."""

import contextlib
import http.client
import json
import socket
import ssl
import subprocess
import urllib.parse

from daemon import Daemon
from harness import PATIENCE, output

PORT = 7080


class Reply:
    def __init__(self, response):
        self.status, self.headers, self.body = response.status, response.headers, response.read()

    def __repr__(self):
        return f"<{self.status} {self.body[:2000]!r}>"

    def json(self, status=None):
        """The body, of a reply that has this status, or else any that means success."""
        assert self.status == status if status else 200 <= self.status < 300, self
        assert self.headers["Content-Type"] == "application/json"
        return json.loads(self.body)

    def refused(self, status, code, *words):
        failure = self.json(status)
        assert failure["code"] == code and all(word in failure["message"] for word in words), self


class Gateway(Daemon):
    def __init__(self, log):
        super().__init__(log)
        self.options, self.tls = ["--http", f"127.0.0.1:{PORT}"], None

    @property
    def url(self):
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{PORT}"

    def serve(self, *options):
        """Starts again, with these options too."""
        self.options += map(str, options)
        self.restart()

    def serve_tls(self, *options):
        """The same, with a new certificate, which is returned."""
        certificate, key = self.log.with_name("cert.pem"), self.log.with_name("key.pem")
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                        "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=localhost", "-addext",
                        "subjectAltName=IP:127.0.0.1,DNS:localhost,DNS:cubby.test,DNS:*.ports.test",
                        "-out", certificate, "-keyout", key], check=True, capture_output=True)
        self.tls = ssl.create_default_context(cafile=certificate)
        self.serve("--tls-cert", certificate, "--tls-key", key, *options)
        return certificate

    @staticmethod
    def token(caller, *flags):
        """A new one, for the caller's tenant. It is an agent's unless the flags say otherwise."""
        return output(caller.cubby("token", "create", *flags)).strip()

    def socket(self):
        plain = socket.create_connection(("127.0.0.1", PORT), PATIENCE)
        return self.tls.wrap_socket(plain, server_hostname="127.0.0.1") if self.tls else plain

    def connection(self):
        connection = http.client.HTTPConnection("127.0.0.1", PORT)
        connection.sock = self.socket()
        return connection

    def request(self, method, path, /, token=None, body=None, headers=None, **query):
        """On a connection of its own. A dictionary is sent as JSON, and an iterator in chunks."""
        headers = {**({"Authorization": f"Bearer {token}"} if token else {}), **(headers or {})}
        if isinstance(body, dict):
            body = json.dumps(body).encode()
            headers.setdefault("Content-Type", "application/json")
        if query:
            path += "?" + urllib.parse.urlencode(query, doseq=True)
        with contextlib.closing(self.connection()) as connection:
            connection.request(method, path, body, headers)
            return Reply(connection.getresponse())
