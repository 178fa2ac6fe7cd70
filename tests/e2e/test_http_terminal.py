"""A command's terminal, over HTTP."""

import base64
import contextlib

import pytest

from api import Api
from daemon import DAEMON_STATE, records
from harness import eventually


@pytest.fixture
def api(gateway, limits, member):
    limits("storage: memory")
    return Api(gateway, gateway.token(member))


class Terminal:
    def __init__(self, api, script, terminal=None, **fields):
        self.api, self.box, self.offset = api, api.create(), 0
        self.id = api("exec", self.box, body={"argv": ["bash", "-c", script], "background": True,
                                              "terminal": terminal or {}, **fields}).json(202)["id"]

    def send(self, keys=b"", token=None, **fields):
        return self.api("feedCommand", self.box, self.id, token=token,
                        body={"data": base64.b64encode(keys).decode(), **fields})

    @contextlib.contextmanager
    def watch(self):
        with self.api.events("getLogs", self.box, self.id, follow="true", encoding="base64",
                             offset=self.offset) as self.events:
            yield

    def expect(self, wanted):
        shown = b""
        while len(shown) < len(wanted):
            name, piece = next(self.events)
            assert name in ("stdout", "started"), (name, piece, shown)
            if name == "stdout":
                assert piece["offset"] == self.offset + len(shown)
                shown += base64.b64decode(piece["data"])
        self.offset += len(shown)
        assert shown == wanted


def test_keys_size_and_output_also_across_a_restart(api, gateway):
    terminal = Terminal(api, r"""test -t 0 -a -t 1 -a -t 2 && echo $TERM >&2
        stty size; read -r line; printf '\377%s\n' "$line"
        until [ "$(stty size)" = "50 132" ]; do sleep 0.01; done; echo resized; exec cat""",
                        {"rows": 30, "columns": 100})
    with terminal.watch():
        terminal.expect(b"xterm-256color\r\n30 100\r\n")
        assert terminal.send(b"a").status == 204
        terminal.expect(b"a")
    gateway.restart()
    assert eventually(lambda: terminal.send(b"b").status == 204)
    terminal.offset -= 3
    with terminal.watch():
        terminal.expect(b"\r\nab")
        assert terminal.send(b"\r", window={"rows": 50, "columns": 132}).status == 204
        terminal.expect(b"\r\n\xffab\r\nresized\r\n")
        terminal.send(b"c\r")
        terminal.expect(b"c\r\nc\r\n")
        terminal.send(b"\x03")
        name, end = list(terminal.events)[-1]
    assert (name, end["signal"]) == ("exit", 2)
    terminal.send(b"late").refused(404, "not_found")


def test_defaults_give_way_to_the_caller_and_the_template(api, limits):
    for template, env, term in [("", {}, b"xterm-256color"), ("", {"TERM": "vt100"}, b"vt100"),
                                ("env: {TERM: ansi}", {}, b"ansi")]:
        limits("storage: memory", template)
        terminal = Terminal(api, "echo $TERM; stty size", env=env)
        with terminal.watch():
            terminal.expect(term + b"\r\n24 80\r\n")


def test_what_cannot_be_a_terminal_is_refused(api):
    terminal = Terminal(api, "cat")
    api("exec", terminal.box, body={"command": "true", "terminal": {}}).refused(
        400, "invalid_argument", "`background`")
    api("exec", terminal.box, body={"command": "true", "background": True, "terminal": {
        "rows": 65536}}).refused(400, "invalid_argument", "65535")
    terminal.send(window={"rows": 1, "columns": 65536}).refused(400, "invalid_argument", "65535")
    assert len(api.items("listCommands", terminal.box)) == 1


def test_keys_are_neither_recorded_nor_stored(api, gateway, member):
    terminal = Terminal(api, "stty -echo; echo ready; read -r password; echo ${#password}")
    stranger, password = gateway.token(member), b"hunter-of-secrets"
    with terminal.watch():
        terminal.expect(b"ready\r\n")
        for token, keys in [(api.token, password), (stranger, password + b"\r")]:
            for key in keys:
                assert terminal.send(bytes([key]), token).status == 204
        terminal.expect(b"34\r\n")
        assert list(terminal.events)[-1][0] == "exit"
    assert [record.token for record in records(member, operation="input")] == [
        api("whoami", token=stranger).json()["id"]]
    assert not any(password in path.read_bytes() for path in DAEMON_STATE.glob("cubby.db*"))
