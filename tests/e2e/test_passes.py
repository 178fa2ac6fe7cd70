"""Passes, and the signatures that are made from them, on the socket."""

import base64
import contextlib
import hashlib
import re
import subprocess
import time

import pytest

from box import Box, code_of, shell
from daemon import CUBBYD, DAEMON_STATE, Client, records
from harness import PATIENCE, eventually, output
from test_approvals import await_question, decide
from test_tokens import NOBODY, ask, ids, mint, stored_ids, tenants, works  # noqa: F401


def passes(box, token=None, **options):
    return list(box.call(token=token and token.secret, **{"pass": options}).tokens)


def sign(secret, path, operation, user="", expires=0):
    text = ":".join([path, operation, user, secret] + [str(expires)] * bool(expires))
    value = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
    return {"value": "v1_" + value, "path": path, "expires": expires}


def test_each_caller_has_its_own_for_good(member, neighbour, daemon):
    box, key = Box(member), mint(member, lifetime_ms=3600_000)
    agent, link = mine = passes(box, key)
    assert all(re.fullmatch("e2b_[0-9a-f]{40}", token.secret) for token in mine)
    assert {(t.tenant, t.sandbox, t.expires_ns) for t in mine} == {("acme", box.id, key.expires_ns)}
    others = [*passes(box), *passes(box, mint(member)), *passes(Box(member), key),
              *passes(Box(existing=box.id)), *passes(box, mint(member, sandbox=box.id))]
    assert len({token.secret for token in mine + others}) == 12
    assert code_of(passes, box, mint(neighbour)) == "not_found"
    assert code_of(passes, box, key, exposure=9) == "invalid_argument"
    daemon.restart()
    assert passes(box, key) == mine and passes(box) == others[:2]

    listed = {token.id: token for token in ask(member, tokens={}).tokens}
    assert (listed[link.id].secret, listed[link.id].note) == ("", f"pass of token {key.id}")
    assert [(r.subject, r.role) for r in box.records(operation="pass")
            if r.token == key.id and r.outcome == "ok"] == [
        (agent.id, "agent"), (link.id, "link"), (agent.id, "agent")]
    kept = b"".join(path.read_bytes() for path in DAEMON_STATE.glob("cubby.db*"))
    key_file = DAEMON_STATE / "pass.key"
    assert agent.secret[4:].encode() not in kept and key_file.read_bytes() not in kept
    assert key_file.stat().st_mode & 0o777 == 0o600

    # A key that cannot be read is not taken for a lost one.
    daemon.kill()
    key_file.chmod(0o200)
    unread = subprocess.run([CUBBYD], capture_output=True, text=True, timeout=PATIENCE)
    assert unread.returncode == 1 and str(key_file) in unread.stderr
    key_file.chmod(0o600)
    daemon.start()
    assert works(agent) and key_file.read_text().startswith("1:")

    key_file.unlink()
    daemon.restart()
    assert not works(agent) and works(key) and all(map(works, passes(box, key)))


def test_a_pass_ends_with_its_maker_and_never_comes_back(member):
    box, key = Box(member), mint(member)
    agent, link = passes(box, key)
    ask(member, remove_token=agent.id)
    again, same = passes(box, key)
    assert same == link and works(again) and again.secret != agent.secret
    assert code_of(box.call, token=agent.secret, inspect={}) == "unauthenticated"
    ask(member, remove_token=key.id)
    assert not works(again) and not works(link) and not stored_ids()


def test_only_a_true_pass_is_told_that_its_sandbox_has_gone(member, daemon):
    box, living = Box(member), Box(member)
    mine = passes(box)

    def codes(secret):
        return [code_of(ask, token=secret, sandbox=sandbox, whoami={})
                for sandbox in (box.id, living.id, NOBODY)]
    box.call(destroy={})
    for _ in ("at once", "swept"):
        for secret in (token.secret for token in mine):
            assert codes(secret) == ["not_found", "unauthenticated", "unauthenticated"]
            for at in (4, len(secret) - 1):
                altered = secret[:at] + "01"[secret[at] == "0"] + secret[at + 1:]
                assert set(codes(altered)) == {"unauthenticated"}
        assert eventually(lambda: not ids(mine) & stored_ids())
        daemon.restart()


def test_a_pass_counts_as_its_maker(member):
    box, key = Box(member, template="served"), mint(member, "ADMIN")
    for maker, allowed in ((None, {"token": mint(role="APPROVER", tenant="acme").secret}),
                           (key, {"caller": member})):
        with box.begin(token=passes(box, maker)[0].secret, exec=shell("true")) as client:
            await_question(client)
            assert code_of(decide, client.approval.id, caller=member,
                           token=maker and maker.secret) == "denied"
            decide(client.approval.id, **allowed)
            client.answers()


def test_passes_have_a_limit_of_their_own(member):
    box = Box(member)
    with Client(member) as client:
        def give(key):
            return code_of(client.call, token=key.secret, sandbox=box.id, **{"pass": {}})
        *keys, late = (client.call(add_token={}).token for _ in range(257))
        assert {give(key) for key in keys} == {"ok"}
        assert (give(late), give(keys[0])) == ("limit_reached", "ok")
        client.call(sandbox=box.id, add_token={})
        client.call(sandbox=box.id, link={"port": 80})
        client.call(remove_token=keys[7].id)
        assert give(late) == "ok"

    # The oldest of many is found, by searches that wait their turn and while others are revoked.
    box.put("a", b"text")
    signature = sign(passes(box, keys[0])[0].secret, "a", "read")
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Client()) for _ in range(40)]
        for number, client in enumerate(clients):
            client.send(signature=signature, get={"path": "a"}, user="nobody" * (number % 2))
        for key in keys[60:100]:
            ask(member, remove_token=key.id)
        assert [code_of(client.answers) for client in clients] == ["ok", "unauthenticated"] * 20


def test_many_sandboxes_do_not_multiply_that_limit(member, neighbour):
    with Client(member) as client:
        def give(box, key):
            return code_of(client.call, token=key.secret, sandbox=box.id, **{"pass": {}})
        keys = [client.call(add_token={}).token for _ in range(250)]
        for _ in range(40):
            box = Box(member)
            assert {give(box, key) for key in keys} == {"ok"}
            box.call(expire={})  # It then counts towards no quota, and keeps its passes.
        late = Box(member)
        assert give(late, keys[0]) == "limit_reached" and passes(Box(neighbour))
        client.call(remove_token=keys[1].id)
        assert give(late, keys[0]) == "ok"


def test_the_call_that_sets_an_exposure_is_recorded_with_it(member):
    box = Box(member)
    for exposure in ("UNSET", "PUBLIC", "PRIVATE"):
        passes(box, exposure="EXPOSURE_" + exposure)
    assert [record.reason for record in box.records(operation="pass")] == ["", "", "public", ""]


@pytest.mark.parametrize("named", [False, True])
def test_a_signature_serves_one_operation_on_one_path(member, neighbour, named):
    box, key, other = Box(member), mint(member), Box(member)
    agent, link = passes(box, key)
    passes(other, key)
    soon = int(time.time()) + 3600

    def code(signature, **call):
        return code_of(ask, neighbour, **{"sandbox": box.id * named, **call}, signature=signature)
    put, get = {"put": {"path": "a", "data": b"text"}}, {"get": {"path": "a"}}
    for path in ("a", "~/a", ""):
        assert code(sign(agent.secret, path, "write"), **put) == "ok"
    reading = sign(agent.secret, "a", "read")
    assert ask(neighbour, signature=reading, **get).data == box.get("a") == b"text"
    assert code(sign(agent.secret, "a", "read", "sandbox", soon), user="sandbox", **get) == "ok"
    assert code(sign(agent.secret, "a", "read", "root"), user="root", **get) == "invalid_argument"
    assert code(sign(agent.secret, "../a", "read"), get={"path": "../a"}) == "invalid_path"
    assert {r.operation for r in box.records() if r.token == agent.id} == {"put", "get"}

    before = len(records())
    for signature, call in (
            (reading, put), (reading, {"get": {"path": "b"}}), (reading, {"stat": "a"}),
            (reading, {"whoami": {}}), (reading, {**get, "user": "sandbox"}),
            (reading, {**get, "sandbox": other.id}), ({**reading, "expires": soon}, get),
            ({**reading, "path": "b"}, {"get": {"path": "b"}}),
            ({**reading, "value": reading["value"] + "A"}, get), ({"path": "a"}, get),
            (sign(agent.secret, "a", "write"), get), (sign(agent.secret, "b", "write"), put),
            (sign(agent.secret, "", "read"), get), (sign(agent.secret, "a", "read", "", 1), get),
            ({**sign(agent.secret, "a", "read", "", soon), "expires": 0}, get),
            ({**sign(agent.secret, "a:write:", "read"), "path": "a"}, {**put, "user": ":read:"}),
            (sign(link.secret, "a", "read"), get), (sign(key.secret, "a", "read"), get),
            (sign("", "a", "read"), get)):
        assert code(signature, **call) == "unauthenticated", (signature, call)
    assert len(records()) == before
    output(member.cubby("token", "rm", key.id))
    assert code(reading, **get) == "unauthenticated"
