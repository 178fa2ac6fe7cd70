"""The HTTP listener in systemd's descriptor store, so that no user can take its port meanwhile."""

import errno
import os
import signal
import socket
import subprocess

import pytest

from daemon import CUBBYD
from gateway import PORT, Gateway
from harness import PATIENCE, eventually, output

NOTIFY_SOCKET = "/run/kept-listener-test"


class Service(Gateway):
    """Plays systemd, as sd_notify(3) and sd_listen_fds(3) describe it."""

    def __init__(self, log, manager):
        super().__init__(log)
        self.manager, self.kept = manager, None

    def start(self):
        passing = "export LISTEN_PID=$$ LISTEN_FDS=1 LISTEN_FDNAMES=http; exec 3<&0 </dev/null;"
        script = f'{passing if self.kept else ""} NOTIFY_SOCKET={NOTIFY_SOCKET} exec "$@"'
        with open(self.log, "a") as log:
            self.process = subprocess.Popen(["sh", "-c", script, "sh", CUBBYD, *self.options],
                                            stdin=self.kept or subprocess.DEVNULL, stdout=log,
                                            stderr=log)
        while self.hear() != b"READY=1":
            pass

    def hear(self):
        text, fds, _, _ = socket.recv_fds(self.manager, 100, 1)
        if text == b"FDSTOREREMOVE=1\nFDNAME=http" and self.kept:
            self.kept = os.close(self.kept)
        if text == b"FDSTORE=1\nFDNAME=http":
            assert not self.kept, "the store has room for one"
            self.kept, = fds
        return text


@pytest.fixture
def service(clean_host, scratch):
    assert eventually(is_free)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(NOTIFY_SOCKET)
        manager.settimeout(PATIENCE)
        os.chmod(NOTIFY_SOCKET, 0o777)
        made = Service(scratch / "cubbyd.log", manager)
        try:
            yield made
            made.close()
        finally:
            if made.process:
                made.kill()
            if made.kept:
                os.close(made.kept)
            os.unlink(NOTIFY_SOCKET)


def is_free(port=PORT):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as failure:
        assert failure.errno == errno.EADDRINUSE
        return False
    return True


def assert_port_outlasts_the_daemon(service):
    first = os.fstat(service.kept).st_ino
    for number in (signal.SIGTERM, signal.SIGKILL):
        service.kill(number)
        assert not is_free()
        service.start()
        assert os.fstat(service.kept).st_ino == first
        service.request("GET", "/healthz").json(200)


def test_it_is_kept_until_the_options_change(service):
    service.start()
    assert_port_outlasts_the_daemon(service)
    service.options = ["--http", f"0.0.0.0:{PORT}", "--plain-http"]
    service.restart()
    assert_port_outlasts_the_daemon(service)
    service.options = []
    service.restart()
    assert not service.kept and is_free()


def test_it_is_kept_until_root_turns_http_off(service, root):
    service.options = []
    service.start()
    output(root.cubby("console"))
    while not service.kept:
        service.hear()
    assert_port_outlasts_the_daemon(service)
    output(root.cubby("console", "--off"))
    assert is_free()
    service.hear()
    assert not service.kept
