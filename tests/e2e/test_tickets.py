"""Tickets: secrets that can only be exchanged, once, for their tokens."""

import hashlib
import signal
import time

import pytest

from api import Api
from box import Box, code_of, shell
from daemon import Client, Refused, records
from harness import eventually, output
from test_approvals import ASK_EXEC, decide, held
from test_migration import open_database
from test_tokens import stored_ids
from wire import messages


@pytest.fixture
def api(gateway, member):
    return Api(gateway, gateway.token(member, "--role", "admin"))


def ticket(api, **fields):
    return api("createToken", body={"ticket": True, **fields}).json(201)


def redeem(api, made):
    return api("redeemTicket", token=made["secret"])


def test_a_ticket_opens_nothing_and_is_redeemed_once(api, gateway, member):
    before = time.time_ns()
    made = ticket(api, role="approver", note="mine", lifetime_ms=3600_000)
    with Client(member) as client:
        client.send(tokens={})
        maker, waiting = [token for answer in client.answers() for token in answer.tokens]
        assert not maker.redeem_by_ns
        assert before <= waiting.redeem_by_ns - 600 * 10**9 <= time.time_ns()
        assert code_of(client.call, redeem={}) == "unauthenticated"
    for route in ("whoami", "listSandboxes", "listApprovals"):
        api(route, token=made["secret"]).refused(401, "unauthenticated")
    api("redeemTicket").refused(401, "unauthenticated", "ticket")

    gateway.restart()
    token = redeem(api, made).json(200)
    assert token["secret"] != made["secret"]
    assert all(token[key] == made[key] for key in ("id", "tenant", "role", "note", "expires"))
    for _ in range(2):
        assert api("whoami", token=token["secret"]).json()["id"] == made["id"]
        redeem(api, made).refused(401, "unauthenticated", "used", "cubby console")
        redeem(api, token).refused(401, "unauthenticated")
        api("whoami", token=made["secret"]).refused(401, "unauthenticated")
        gateway.restart()
    assert [(record.operation, record.role, record.reason) for record in records(member)
            if record.subject == made["id"]] == [("add_token", "approver", "ticket"),
                                                 ("redeem", "approver", "")]


def test_a_redeemed_token_keeps_its_sandbox_and_its_maker(api, limits, member):
    limits("storage: memory")
    box, other = Box(member), Box(member)
    token = redeem(api, ticket(api, role="admin", sandbox=box.id)).json(200)["secret"]
    child = api("createToken", token=token).json(201)["secret"]
    api.gateway.restart()
    api("getSandbox", box.id, token=child).json(200)
    api("getSandbox", other.id, token=token).refused(404, "not_found")
    unused = ticket(api)
    output(member.cubby("token", "rm", api("whoami").json()["id"]))
    for secret in (token, child):
        api("whoami", token=secret).refused(401, "unauthenticated")
    redeem(api, unused).refused(401, "unauthenticated")


def test_of_racing_redeems_one_wins(api, gateway, limits):
    made = ticket(api)
    clients = [Client() for _ in range(16)]
    limits()  # Each call then waits for the new policy, having been recognised.
    gateway.process.send_signal(signal.SIGSTOP)
    for client in clients:
        client.send(token=made["secret"], redeem={})
    gateway.process.send_signal(signal.SIGCONT)
    won = []
    for client in clients:
        with client:
            try:
                won.append(client.receive().token.secret)
            except Refused as refusal:
                assert refusal.code == "unauthenticated"
    assert len(won) == 1 and api("whoami", token=won[0]).json()["id"] == made["id"]


def test_a_ticket_is_not_stored_as_a_token_and_goes_if_it_is_not_used(api, gateway):
    made = ticket(api)
    gateway.kill(signal.SIGTERM)
    with open_database() as database:
        packed, = database.execute("SELECT stored FROM tokens WHERE id=?", [made["id"]]).fetchone()
        stored = messages()["StoredToken"].FromString(packed)
        stored.view.redeem_by_ns = time.time_ns()
        database.execute("UPDATE tokens SET stored = ? WHERE id = ?",
                         [stored.SerializeToString(), made["id"]])
    gateway.start()
    # That hash is what an earlier cubbyd would look for.
    assert made["secret"].encode() not in packed
    assert stored.sha256 != hashlib.sha256(made["secret"].encode()).hexdigest()
    redeem(api, made).refused(401, "unauthenticated", "ten minutes")
    assert made["id"] not in [token["id"] for token in api.items("listTokens")]
    assert eventually(lambda: made["id"] not in stored_ids())


def test_the_tokens_that_a_users_sign_in_makes_outlive_it(api, gateway, limits, member):
    limits("storage: memory")
    box = Box(member)
    with Client(member) as client:
        made = client.call(add_token={"role": "ADMIN", "ticket": True, "lifetime_ms": 10**6}).token
    own = redeem(api, {"secret": made.secret}).json()
    lent = redeem(api, ticket(api, role="admin", lifetime_ms=10**6)).json()
    assert (own["sign_in"], lent["sign_in"]) == (True, False)
    for maker in (own, lent):
        def ask(*route, **body):
            return api(*route, token=maker["secret"], body=body).json()
        child = ask("createToken", role="admin")
        again = redeem(api, ask("createToken", ticket=True)).json()
        link = ask("linkArchive", box.id)["url"].rpartition("/")[2]
        passes = [one["secret"] for one in ask("getPasses", box.id)["items"]]
        assert not child["sign_in"] and not again["sign_in"]
        assert (child["expires"] == maker["expires"]) == (maker is lent)
        assert api("removeToken", maker["id"], token=maker["secret"]).status == 204
        gateway.restart()
        assert {api("whoami", token=one["secret"]).status for one in (child, again)} == {
            200 if maker is own else 401}
        assert {api("whoami", token=secret).status for secret in (link, *passes)} == {401}


def test_a_sign_in_cannot_approve_its_call_with_a_token_that_it_made(api, gateway, limits, member):
    limits("storage: memory", f"tools: [{ASK_EXEC}]")
    box = Box(member)
    with Client(member) as client:
        made = client.call(add_token={"role": "ADMIN", "ticket": True}).token
    own = redeem(api, {"secret": made.secret}).json()["secret"]
    child = api("createToken", token=own, body={"role": "admin"}).json()["secret"]
    grandchild = api("createToken", token=child, body={"role": "approver"}).json()["secret"]
    gateway.restart()
    with held(box, token=own, exec=shell("true")) as client:
        for secret in (own, child, grandchild):
            assert code_of(decide, client.approval.id, token=secret) == "denied"
    with held(box, token=child, exec=shell("true")) as client:
        decide(client.approval.id, token=own)
        client.answers()


@pytest.mark.parametrize("role", ["agent", "approver", "monitor"])
def test_a_token_may_revoke_itself_and_no_other(api, role):
    one, other = (api("createToken", body={"role": role}).json() for _ in range(2))
    for target in (other["id"], "absent"):
        api("removeToken", target, token=one["secret"]).refused(403, "denied", "only itself")
    assert api("removeToken", one["id"], token=one["secret"]).status == 204
    assert [api("whoami", token=token["secret"]).status for token in (one, other)] == [401, 200]
