"""Tokens and links on the socket and the command line: who may do what, and for how long."""

import contextlib
import grp
import hashlib
import io
import json
import re
import selectors
import socket
import sqlite3
import subprocess
import tarfile

import pytest

import wire
from box import Box, code_of, shell
from daemon import DAEMON_STATE, Client, Refused, records
from harness import PATIENCE, eventually, output, refused

POLICY = """
version: 1
specs: {{small: {{storage: memory}}, solid: {{disk: 16MiB}}}}
environments: {{host: {{image: host}}}}
templates:
  default: {{spec: small, environment: host, concurrency: parallel}}
  solid: {{spec: solid, environment: host}}
  served:
    spec: small
    environment: host
    app: {{port: 8080, command: [python3, -m, http.server, "8080"]}}
    tools: [{{tool: exec, action: ask}}]
tenants:
  {name}: {{{who}, templates: [default, solid, served]}}
  other: {{users: [cubby-two], templates: [default]}}
"""
ROLES = ["AGENT", "APPROVER", "ADMIN", "LINK", "MONITOR"]
PASS = """whoami inspect exec commands logs wait kill input connect put get list_files stat mkdir
    move remove watch""".split()
ALLOWED = ["ok", "not_found", "invalid_argument"]
NOBODY = "0123456789abcdef"

# Every operation, by the roles that may ask for it. Those with a * are not for a confined token.
PERMITTED = {
    ("AGENT", "APPROVER", "ADMIN", "LINK", "MONITOR"): "whoami",
    ("AGENT", "APPROVER", "ADMIN", "MONITOR"): "metrics*",
    (): "host",
    ("AGENT", "APPROVER", "ADMIN"): """list inspect commands audit usage templates* own_template*
        tenants* policy*""",
    ("AGENT", "ADMIN", "LINK"): "export connect",
    ("AGENT", "ADMIN"): """create* extend stop pause resume reset attach detach destroy network
        snapshot* expire exec logs wait kill put get list_files stat mkdir move remove watch link
        list_stored* remove_stored* export_stored* input pass""",
    ("APPROVER", "ADMIN"): "approvals decide",
    ("ADMIN",): """add_template* remove_template* add_credential* credentials* remove_credential*
        quiesce*
        add_token tokens remove_token gateway""",
}


@pytest.fixture(autouse=True)
def tenants(policy, daemon):
    def apply(name="acme", who="users: [cubby-one]"):
        policy(POLICY.format(name=name, who=who))
    apply()
    return apply


def ask(caller=None, **call):
    """All of a call's answers as one. The connection is root's unless a caller is given."""
    with Client(caller) as client:
        client.send(**call)
        whole, *rest = client.answers()
    for answer in rest:
        whole.MergeFrom(answer)
    return whole


def mint(caller=None, role="AGENT", lifetime_ms=0, **call):
    return ask(caller, add_token={"role": role, "lifetime_ms": lifetime_ms}, **call).token


def works(token):
    code = code_of(ask, token=token.secret, whoami={})
    assert code in ("ok", "unauthenticated")
    return code == "ok"


def ids(items):
    return {item.id for item in items}


def stored_ids():
    with contextlib.closing(sqlite3.connect(f"file:{DAEMON_STATE}/cubby.db?mode=ro",
                                            uri=True)) as database:
        return {row[0] for row in database.execute("SELECT id FROM tokens")}


def test_every_role_against_every_operation(member):
    fields = wire.messages()["Call"].DESCRIPTOR.oneofs_by_name["operation"].fields
    table = {word.rstrip("*"): (roles, word.endswith("*"))
             for roles, words in PERMITTED.items() for word in words.split()}
    assert set(table) == {field.name for field in fields} - {"chunk", "redeem", "health"}
    bodies = {field.name: {} if field.message_type else "" for field in fields}
    bodies["create"] = {"shared": "no name"}
    box = Box(member)
    links = {"export": ask(member, sandbox=box.id, link={"export": {}}).token,
             "connect": ask(member, sandbox=box.id, link={"port": 80}).token}
    agent, ports = box.call(**{"pass": {}}).tokens
    bearers = [(role, sandbox, mint(member, role, sandbox=sandbox))
               for role in ROLES[:3] for sandbox in ("", box.id)]
    bearers.append(("MONITOR", "", mint(member, "MONITOR")))
    for name, (roles, whole_tenant) in table.items():
        # What is permitted succeeds, or fails for want of its sandbox or its arguments.
        call = {"sandbox": NOBODY, name: bodies[name]}
        for role, sandbox, token in bearers:
            forbidden = role not in roles or bool(sandbox) and whole_tenant
            code = code_of(ask, token=token.secret, **call)
            assert code in (["denied"] if forbidden else ALLOWED), (name, role, sandbox)
        code = code_of(ask, token=agent.secret, **call)
        assert code in (ALLOWED if name in PASS else ["denied"]), name
        for purpose, link in (*links.items(), ("connect", ports)):
            expected = {purpose: "not_found", "whoami": "ok"}.get(name, "denied")
            assert code_of(ask, token=link.secret, **call) == expected, (name, purpose)
        assert code_of(ask, token="e2b_" + "0" * 40, **call) == "unauthenticated", name


def test_a_token_alone_says_who_calls_and_is_kept_only_as_a_hash(member, neighbour, root, daemon):
    printed = output(member.cubby("token", "create", "--note", "for the build"))
    assert re.fullmatch("e2b_[0-9a-f]{40}\n", printed)
    secret = printed.strip()
    daemon.restart()
    token = ask(neighbour, token=secret, whoami={}).token
    assert (token.tenant, ROLES[token.role], token.secret) == ("acme", "AGENT", "")
    theirs = Box(neighbour)
    with Client() as client:  # Nothing of one call's identity is left for the next.
        mine = client.call(token=secret, create={}).sandbox
        assert mine.tenant == "acme" and ids(client.sandboxes()) == {mine.id, theirs.id}
        assert code_of(client.call, token=secret, sandbox=theirs.id, inspect={}) == "not_found"
        assert client.call(whoami={}).token.tenant == "root"
    assert ids(ask(token=secret, tenant="acme", list={}).sandboxes) == {mine.id}
    for name in ("other", "root", "unknown"):
        assert code_of(ask, token=secret, tenant=name, list={}) == "denied"
    assert code_of(ask, token=secret, credentials={}) == "denied"

    before = len(records())
    for wrong in (secret[:-1], secret + "0", secret.upper(), token.id, "x" * 100000):
        assert code_of(ask, token=wrong, create={}) == "unauthenticated"
    assert len(records()) == before

    listed, = json.loads(output(member.cubby("token", "ls", "--json")))
    assert (listed["id"], listed["note"], listed["secret"]) == (token.id, "for the build", "")
    assert token.id in output(root.cubby("token", "ls")) and not ask(neighbour, tokens={}).tokens
    refused(neighbour.cubby("token", "rm", token.id), "not_found", status=1)
    mistaken = member.cubby("token", "rm", secret)
    assert mistaken.returncode == 1 and secret not in mistaken.stderr
    kept = b"".join(path.read_bytes() for path in DAEMON_STATE.glob("cubby.db*"))
    assert secret[4:].encode() not in kept
    assert hashlib.sha256(secret.encode()).hexdigest().encode() in kept
    output(member.cubby("token", "rm", token.id))
    daemon.restart()
    assert code_of(ask, token=secret, whoami={}) == "unauthenticated"
    assert [(r.operation, r.outcome, r.token, r.subject, r.role)
            for r in records(member) if r.token or r.subject] == [
        ("add_token", "ok", "", token.id, "agent"), ("create", "ok", token.id, "", ""),
        ("list_credentials", "denied", token.id, "", ""),
        ("remove_token", "ok", "", token.id, "agent")]
    assert re.search(f'operation=create .*token="?{token.id}', output(member.cubby("audit")))


def test_only_roots_admin_token_reaches_other_tenants(member, neighbour):
    mine, theirs, roots = Box(member), Box(neighbour), Box()
    admin = mint(role="ADMIN")
    assert ids(ask(token=admin.secret, list={}).sandboxes) == {mine.id, theirs.id, roots.id}
    assert ids(ask(token=admin.secret, tenant="acme", list={}).sandboxes) == {mine.id}
    assert mint(token=admin.secret, tenant="other").tenant == "other"
    assert mint(sandbox=mine.id).tenant == "acme"
    for token, own in ((mint(), roots), (mint(role="APPROVER"), roots),
                       (mint(role="ADMIN", sandbox=roots.id), roots),
                       (mint(role="ADMIN", tenant="acme"), mine)):
        assert ids(ask(token=token.secret, list={}).sandboxes) == {own.id}
        assert code_of(ask, token=token.secret, tenant="other", list={}) == "denied"
    assert code_of(mint, member, tenant="other") == code_of(mint, member, tenant="root") == "denied"
    assert code_of(mint, tenant="unknown") == "not_found"
    assert code_of(mint, member, sandbox=theirs.id) == "not_found"
    for wanted in ({"role": "LINK"}, {"role": 9}, {"lifetime_ms": 2**63}, {"note": "x" * 257},
                   {"note": "a\nb"}):
        assert code_of(ask, add_token=wanted) == "invalid_argument"


def test_a_confined_token_sees_one_sandbox_and_ends_with_it(member):
    box, beside, gone = Box(member, shared="mine"), Box(member, shared="beside"), Box(member)
    gone.call(destroy={})
    wide = mint(member, "ADMIN")
    token = mint(member, "ADMIN", 3600000, sandbox="mine")
    bearer = {"token": token.secret}
    assert token.sandbox == box.id
    assert ask(exec=shell("echo here"), **bearer).output.data == b"here\n"
    assert ids(ask(list={}, **bearer).sandboxes) == {box.id}
    assert {record.sandbox for record in ask(audit={}, **bearer).records} == {box.id}
    assert [line.sandbox for line in ask(usage={}, **bearer).usage] == [box.id]
    for name in (beside.id, "beside", gone.id):
        for operation in ("inspect", "audit", "usage", "add_token", "tokens"):
            assert code_of(ask, sandbox=name, **{operation: {}}, **bearer) == "not_found"
    made = [mint(role="ADMIN", lifetime_ms=ms, **bearer) for ms in (0, 7200000)]
    assert {(child.sandbox, child.expires_ns) for child in made} == {(box.id, token.expires_ns)}
    assert ids(ask(tokens={}, **bearer).tokens) == ids([token, *made])
    assert code_of(ask, remove_token=wide.id, **bearer) == "not_found"
    ask(destroy={}, **bearer)
    assert not any(map(works, [token, *made])) and works(wide)
    assert eventually(lambda: stored_ids() == {wide.id})


def test_revoking_ends_calls_under_way_and_all_that_was_made(member, daemon):
    box, bystander = Box(member), mint(member)
    first = mint(member, "ADMIN")
    second = mint(role="ADMIN", token=first.secret)
    third = mint(token=second.secret)
    link = ask(token=third.secret, sandbox=box.id, link={"export": {}}).token
    daemon.restart()
    waiting = box.start("sleep 1000")
    with contextlib.ExitStack() as stack:
        def begin(token, **call):
            return stack.enter_context(box.begin(token=token.secret, **call))
        upload = begin(third, put={"path": "half", "data": b"x", "more": True})
        streams = [begin(third, exec={"argv": ["tail", "-f", "/dev/null"]}),
                   begin(second, watch={}), begin(first, audit={"follow": True})]
        other = begin(bystander, exec={"argv": ["cat"], "open_input": True})
        silent = [upload, begin(third, wait={"command": waiting}),
                  begin(third, logs={"command": waiting, "follow": True})]
        for client in (*streams, other):
            client.receive()
        assert eventually(lambda: box.named("tail"))
        ask(token=second.secret, remove_token=first.id)
        assert [code_of(client.answers) for client in streams + silent] == ["unauthenticated"] * 6
        assert eventually(lambda: not box.named("tail"))
        other.send(chunk={"data": b"still", "end": True})
        assert b"".join(answer.output.data for answer in other.answers()) == b"still"
    assert code_of(box.get, "half") == "file_not_found"
    assert not any(map(works, (first, second, third, link))) and stored_ids() == {bystander.id}


def test_revoking_ends_a_command_whose_client_does_not_read(member):
    box, token = Box(member), mint(member)
    with box.begin(token=token.secret, exec={"argv": ["yes"]}) as client:
        client.receive()
        # By now the socket is full, unless the machine is so slow that this shows less.
        box.sh("head -c 20M /dev/zero | tail -c 1")
        assert box.named("yes")
        ask(remove_token=token.id)
        assert eventually(lambda: not box.named("yes"))


def test_expiry_ends_a_call_under_way(member):
    box = Box(member)
    token = mint(member, lifetime_ms=1000)
    assert token.expires_ns - token.created_ns == 10**9
    assert code_of(box.answers, token=token.secret, watch={}) == "unauthenticated"
    assert not works(token) and eventually(lambda: not stored_ids())


def test_a_token_counts_only_while_its_maker_could_make_it_again(member, tenants):
    box = Box(member)
    users, roots = mint(member, "ADMIN"), mint(tenant="acme")
    child = mint(token=users.secret)
    with box.begin(token=child.secret, exec={"argv": ["sleep", "1000"]}) as running:
        running.receive()
        tenants(who="users: [cubby-none]")
        assert [works(token) for token in (users, child, roots)] == [False, False, True]
        assert code_of(running.answers) == "unauthenticated"
    tenants(name="renamed")
    assert not works(roots)

    subprocess.run(["groupadd", "--users", member.name, "cubby-team"], check=True)
    try:
        tenants(who="groups: [cubby-team]")
        assert eventually(lambda: works(users))
        member.groups.append(grp.getgrnam("cubby-team").gr_gid)
    finally:
        subprocess.run(["groupdel", "cubby-team"], check=True)
    assert eventually(lambda: not works(users))
    # A login from before still has the group, and must not make that last.
    assert ask(member, whoami={}).token.tenant == "acme" and code_of(mint, member) == "denied"

    tenants()
    subprocess.run(["gpasswd", "--delete", member.name, "cubby"], check=True)
    try:
        assert eventually(lambda: not works(users))
    finally:
        subprocess.run(["gpasswd", "--add", member.name, "cubby"], check=True)


def test_making_and_revoking_fail_unless_they_reach_the_disk(daemon):
    token = mint()
    with subprocess.Popen(["strace", "-f", "-o/dev/null", "--inject=fdatasync:error=EIO",
                           f"-p{daemon.process.pid}"]) as breaker:
        try:
            assert eventually(lambda: code_of(mint) == "unavailable")
            assert code_of(ask, remove_token=token.id) == "unavailable" and not works(token)
        finally:
            breaker.terminate()


def test_a_link_does_its_own_thing_whatever_the_call_says(member):
    box, agent = Box(member), mint(member)
    for path in ("out/result", "out/skipped.o", "private"):
        box.put(path)

    def link(**wanted):
        return box.call(token=agent.secret, link=wanted).token
    download = link(export={"path": "out", "excludes": ["*.o"], "format": "FILES_FORMAT_TAR"})
    assert download.expires_ns - download.created_ns == 15 * 60 * 10**9
    answers = Box(existing=box.id).answers(token=download.secret, export={"path": "private"})
    with tarfile.open(fileobj=io.BytesIO(b"".join(a.data for a in answers))) as archive:
        assert [file.name for file in archive if file.isreg()] == ["out/result"]
    assert box.records(operation="export")[0].token == download.id

    port = link(port=8080)
    shown = ask(token=port.secret, whoami={}).token
    assert (ROLES[shown.role], shown.sandbox, shown.port) == ("LINK", box.id, 8080)
    assert code_of(ask, token=port.secret, descriptors=True, connect={}) == "unavailable"
    assert box.records(operation="connect_port")[0].port == 8080
    assert code_of(ask, token=port.secret, descriptors=True, connect={"port": 8081}) == "denied"
    for wanted in ({}, {"port": 0}, {"port": 65536}, {"port": 1, "lifetime_ms": 86400001},
                   {"export": {"format": 99}}, {"export": {"excludes": ["x" * 5000]}}):
        assert code_of(link, **wanted) == "invalid_argument", wanted
    box.call(expire={})
    assert code_of(link, port=80) == "invalid_state" and code_of(link, export={}) == "ok"


def test_revoking_ends_a_links_connection_and_a_wait_for_approval(member):
    box, agent = Box(member, template="served"), mint(member)
    link = box.call(token=agent.secret, link={"port": 0}).token
    assert link.port == 8080
    approver, elsewhere = (mint(member, "APPROVER", sandbox=one.id) for one in (box, Box(member)))
    with Client() as client, box.begin(token=agent.secret, exec=shell("true")) as held:
        approval = held.receive().approval
        assert ids(ask(token=approver.secret, approvals={}).approvals) == {approval.id}
        assert not ask(token=elsewhere.secret, approvals={}).approvals
        assert code_of(ask, token=elsewhere.secret,
                       decide={"id": approval.id, "allow": True}) == "not_found"
        client.send(token=link.secret, descriptors=True, connect={})
        client.receive()
        with socket.socket(fileno=client.fds.pop()) as connection:
            connection.settimeout(PATIENCE)
            assert connection.getpeername()[1] == 8080
            ask(remove_token=agent.id)
            assert code_of(client.answers) == code_of(held.answers) == "unauthenticated"
            with contextlib.suppress(ConnectionResetError):
                assert connection.recv(1) == b""
    assert not ask(approvals={}).approvals


def test_a_sandbox_has_a_bounded_number_of_links(member):
    box = Box(member)
    with contextlib.ExitStack() as stack:  # At once, so that they share their waits for the disk.
        clients = [stack.enter_context(box.begin(link={"port": 80})) for _ in range(260)]
        codes = [code_of(client.answers) for client in clients]
    assert (codes.count("ok"), codes.count("limit_reached")) == (256, 4)
    assert len(ids(ask(member, tokens={}).tokens)) == 256
    assert mint(member, sandbox=box.id) and Box(member).call(link={"port": 80}).token.secret


def test_one_tenants_tokens_cannot_take_every_call(member, neighbour, many_descriptors):
    box, theirs = Box(member), mint(neighbour)
    tokens = [mint(member), mint(member)]
    command = box.start("sleep 1000")
    with contextlib.ExitStack() as stack:
        answered = stack.enter_context(selectors.DefaultSelector())
        for number in range(1025):  # On two users' connections, which have limits of their own.
            client = stack.enter_context(Client((member, neighbour)[number % 2]))
            client.send(token=tokens[number % 2].secret, sandbox=box.id, wait={"command": command})
            answered.register(client.socket, selectors.EVENT_READ, client)
        (key, _), = answered.select(PATIENCE)
        with pytest.raises(Refused, match="^limit_reached: .* calls under way"):
            key.data.receive()
        assert works(theirs)
    assert eventually(lambda: code_of(ask, token=tokens[0].secret, whoami={}) == "ok")


def test_a_calls_memory_is_charged_to_its_tokens_tenant(member, neighbour):
    box, mine, theirs = Box(member), mint(member), mint(neighbour)
    heavy = {"audit": {"follow": True, "operation": "x" * 4000000}}
    with contextlib.ExitStack() as stack:
        def hold(token, **call):
            client = stack.enter_context(Client())
            client.send(token=token.secret, **heavy, **call)
            return code_of(client.receive)
        codes = (hold(mine, sandbox=box.id) for _ in range(68))
        assert "limit_reached" in codes and hold(theirs) == "ok"


def test_the_command_line_never_falls_back_to_the_users_rights(root, daemon):
    box = Box(template="solid")
    box.put("f", b"kept")
    snapshot = box.call(snapshot={}).storage[0].id
    agent, approver = mint(), mint(role="APPROVER")

    def cubby(token, *args):
        return root.cubby(*args, env={"CUBBY_TOKEN": token})
    refused(cubby(approver.secret, "run", "true"), "denied")
    for args in (["snapshot", "ls"], ["snapshot", "rm", snapshot], ["workspace", "ls"],
                 ["snapshot", "export", snapshot, "out"], ["workspace", "rm", "w"],
                 ["workspace", "export", "w", "out"]):
        refused(cubby(approver.secret, *args), "denied", status=1)
    refused(cubby(mint(tenant="acme").secret, "export", snapshot, "out"), "not_found", status=1)
    refused(cubby("", "ls"), "unauthenticated", status=1)

    assert output(cubby(agent.secret, "run", "echo", "ran")) == "ran\n"
    assert [record.token for record in records(operation="exec")] == [agent.id]
    assert snapshot in output(cubby(agent.secret, "snapshot", "ls"))
    output(cubby(agent.secret, "snapshot", "export", snapshot, "out"))
    assert (root.folder / "out/f").read_text() == "kept"
    output(cubby(agent.secret, "snapshot", "rm", snapshot))
    assert not ask(list_stored={}).storage
    daemon.kill()
    refused(cubby(agent.secret, "audit"), "unavailable", status=1)
    refused(cubby(agent.secret, "run", "true"), "unavailable")
