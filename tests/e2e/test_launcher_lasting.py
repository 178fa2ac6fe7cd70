"""What the launcher holds to for lasting sandboxes, whatever cubbyd or anybody else asks of it."""

import contextlib
import fcntl
import itertools
import os
import resource
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import (MOMENT, STATE, Caller, audit, cgroups, children, eventually, leftovers,
                     processes, status)
from wire import Launcher, frame, messages, receive

DOORS = Path("/run/cubby-keepers")
INDEX = DOORS / "index"
GRANT_OWNER = 0x7000FFFF
LANES = itertools.count(1)

TENANTS = """
version: 1
host_folders: {{models: {top}/models, results: {top}/results, secret: {top}/secret}}
skills: {{pdf: {top}/pdf, xls: {top}/xls}}
specs: {{small: {{disk: 16MiB}}, large: {{disk: 32MiB}}}}
environments: {{host: {{image: host}}, admin: {{image: host, user: root}}}}
templates:
  default: {{spec: small, environment: host, mounts: [{{folder: models, target: /models}}]}}
  writer: {{spec: small, environment: host,
           mounts: [{{folder: results, target: /results, writable: true}}]}}
  hidden: {{spec: large, environment: host,
           mounts: [{{folder: models, target: /models, writable: true}}]}}
tenants:
  acme: {{users: [cubby-one], specs: [small], environments: [host], templates: [default, writer],
         host_folders: [models, results], skills: [pdf], {quota}}}
  other: {{users: [cubby-two], templates: [hidden]}}
"""


def granted(reply):
    assert not reply.failure.code, reply.failure
    return reply


def finish(link, script):
    """Runs a script in a lane. Returns its Exit, and what it wrote."""
    written = b""
    link.sendall(frame("InitRequest", command=1, framed=True, exec={
        "argv": ["/bin/bash", "-c", script], "variables": ["PATH=/usr/bin:/bin"]}))
    while not (event := granted(receive(link, "InitEvent")[0])).HasField("exit"):
        written += event.output.data
    return event.exit, written.decode()


class Keeper(Launcher):
    """The launcher of a lasting sandbox, driven as cubbyd drives it."""

    def do(self, fds=(), **request):
        return granted(self.ask(fds, **request))

    def refuses(self, **request):
        return self.ask(**request).failure.code

    def start(self):
        self.do(start={})
        self.init = self.fds[-1]

    def open_lane(self):
        link, theirs = socket.socketpair()
        with theirs, socket.socket(fileno=os.dup(self.init)) as init:
            socket.send_fds(init, [frame("InitRequest", open_lane=next(LANES))], [theirs.fileno()])
        return link

    def sh(self, script):
        with self.open_lane() as link:
            end, written = finish(link, script)
        assert end.exit_code == 0, written
        return written

    def hang_up(self):
        self.channel.shutdown(socket.SHUT_WR)
        assert self.channel.recv(1) == b""


class Host:
    """Starts launchers, by default as the user cubby, and in the end removes what they hold."""

    def __init__(self, cubbyd, stack):
        self.cubbyd, self.stack = cubbyd, stack

    def launch(self, caller=None, fds=(), **request):
        keeper = self.stack.enter_context(Keeper(caller or self.cubbyd))
        keeper.greeting = keeper.ask(fds, **request)
        keeper.id, keeper.refusal = keeper.greeting.sandbox.id, keeper.greeting.failure.code
        return keeper

    def create(self, tenant="cubby-one", fds=(), caller=None, **fields):
        return self.launch(caller, fds, tenant=tenant,
                           create={"template": "default", "lasting": True, **fields})

    def hold(self, *args, **fields):
        keeper = self.create(*args, **fields)
        granted(keeper.greeting)
        keeper.do(hold={})
        return keeper

    def run(self, *args, **fields):
        keeper = self.hold(*args, **fields)
        keeper.start()
        return keeper

    def rest(self, *args, **fields):
        """The id of a held sandbox that has no keeper."""
        keeper = self.hold(*args, **fields)
        keeper.hang_up()
        await_no_keeper()
        return keeper.id

    def warm(self):
        keeper = self.create("", warm=True)
        keeper.start()
        return keeper

    def recall(self, name):
        keeper = self.launch(recall=name)
        if granted(keeper.greeting) and keeper.fds:
            keeper.init = keeper.fds[0]
        return keeper

    def lend(self, caller, folder, tenant="", **loan):
        fd = os.open(folder, os.O_PATH)
        self.stack.callback(os.close, fd)
        return self.launch(caller, [fd], tenant=tenant, lend={"loans": [{"target": "/d", **loan}]})

    def borrow(self, grant, tenant="cubby-one", **loan):
        return self.create(tenant, [grant], loans=[{"target": "/d", **loan}])

    def take_census(self):
        granted(self.launch(discard="0" * 16).greeting)

    def is_clean(self):
        for record in STATE.glob("lasting/*"):
            with Keeper(self.cubbyd) as keeper:
                keeper.ask(discard=record.name)
        with Keeper(self.cubbyd) as keeper:
            keeper.ask(discard="0" * 16)
        return eventually(lambda: not processes("cubby-launcher")) and not leftovers()


def await_no_keeper():
    assert eventually(lambda: not processes("cubby-launcher"))


def only_keeper():
    assert eventually(lambda: len(processes("cubby-launcher")) == 1)
    return processes("cubby-launcher")[0]


def kill_keepers():
    for pid in processes("cubby-launcher"):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    await_no_keeper()


@pytest.fixture
def cubbyd(scratch):
    return Caller("cubby", scratch / "cubbyd")


@pytest.fixture
def host(clean_host, cubbyd, limits):
    limits("disk: 16MiB")
    with contextlib.ExitStack() as stack:
        made = Host(cubbyd, stack)
        yield made
        kill_keepers()
    assert eventually(made.is_clean), leftovers()


@pytest.fixture
def tenants(host, policy, outsider):
    def apply(quota=""):
        policy(TENANTS.format(top=outsider.folder, quota=quota))
    outsider.write({f"{name}/f": name for name in ("models", "results", "secret", "pdf", "xls")})
    apply()
    return apply


@pytest.fixture
def folder(member):
    member.write({"lent/f": "lent"})
    (member.folder / "lent").chmod(0o700)
    return member.folder / "lent"


def test_a_member_cannot_ask_for_what_is_cubbyds(host, member, neighbour):
    held = host.rest()
    for request in ({"create": {"template": "default", "lasting": True}},
                    {"create": {"template": "default", "lasting": True, "warm": True}},
                    {"survey": True}, {"recall": held}, {"discard": held}):
        launcher = host.launch(member, **request)
        assert (launcher.refusal, launcher.fds) == ("denied", []), request
    assert host.launch(member, reopen=held).refusal == "unavailable"
    assert host.launch(neighbour, reopen=held).refusal == "not_found"
    host.recall(held).start()


@pytest.mark.parametrize("operation", [{"hold": {}}, {"start": {}}, {"reset": True},
                                       {"freeze": {"paused": True}}], ids=lambda o: next(iter(o)))
def test_a_one_shot_sandbox_cannot_be_made_to_last(host, member, operation):
    launcher = host.launch(member, create={"template": "default"})
    launcher.send(frame("Request", **operation))
    assert launcher.channel.recv(1) == b""
    assert eventually(lambda: not leftovers())


def test_a_member_cannot_reach_a_lasting_keeper_as_a_kept_workspace(host, member, limits):
    limits("storage: memory")
    keeper = host.create()
    keeper.do(finish={"keep": True})
    assert host.launch(member, reopen=keeper.id).refusal == "unavailable"


def test_a_sandbox_is_recalled_only_for_its_own_tenant(host):
    held = host.rest()
    assert host.launch(tenant="cubby-two", recall=held).refusal == "not_found"
    assert host.launch(tenant="cubby-one", recall=held).id == held


def test_a_survey_shows_no_host_path_and_lends_nothing_to_change(host, tenants, scratch, cubbyd):
    held = host.rest("acme")
    survey = host.launch(survey=True)
    assert len(survey.greeting.policy.host_folders) == 3
    assert bytes(scratch) not in survey.greeting.SerializeToString()
    trails, records = (f"/proc/self/fd/{fd}" for fd in survey.fds)
    scripts = {f"cat {trails}/acme.log >/dev/null && ls {records}/{held}": True,
               f"echo >>{trails}/acme.log": False, f"cat {records}/{held}": False,
               f"mv {records}/{held} {records}/x": False, f"ls {trails}/../volumes": False}
    assert {script: cubbyd.host("sh", "-c", script, pass_fds=survey.fds).returncode == 0
            for script in scripts} == scripts


def test_cubbyd_cannot_hold_up_a_keeper_with_what_it_was_lent(host):
    for fd in host.launch(survey=True).fds:
        fcntl.flock(fd, fcntl.LOCK_EX)
    host.run().do(finish={})


def test_an_open_file_is_refused_before_any_lock_is_taken(host, member, scratch):
    with open(scratch / "file", "w") as file:
        assert host.launch(member, [file.fileno()], reopen="0" * 16).refusal == "denied"


def test_a_lent_folder_is_mounted_as_its_owner_said(host, member, folder):
    grant, = host.lend(member, folder).fds
    keeper = host.borrow(grant, target="/elsewhere", writable=True, path="/root", uid=0)
    keeper.start()
    assert keeper.sh("cat /d/f; ! touch /d/new 2>/dev/null && [ ! -e /elsewhere ]") == "lent"


def test_only_its_owner_can_lend_a_folder(host, neighbour, cubbyd, folder):
    assert host.lend(neighbour, folder).refusal == "denied"
    assert host.lend(cubbyd, folder, "cubby-one").refusal == "denied"
    fd = os.open(folder, os.O_PATH)
    host.stack.callback(os.close, fd)
    assert host.borrow(fd).refusal == host.borrow(fd, "root").refusal == "denied"
    assert host.create(fds=[fd], lasting=False, loans=[{"target": "/d"}]).refusal == "denied"


def test_a_grant_cannot_be_forged_or_rewritten(host, member, cubbyd, folder, scratch):
    lender = host.lend(member, folder)
    loan = lender.greeting.loans[0]
    packed = messages()["Grant"](tenant="cubby-one", loans=[loan]).SerializeToString()
    for fd, owner in ((os.memfd_create("grant"), cubbyd.uid),
                      (os.open(scratch / "grant", os.O_RDWR | os.O_CREAT), GRANT_OWNER)):
        host.stack.callback(os.close, fd)
        os.write(fd, packed)
        os.fchown(fd, owner, owner)
        os.fchmod(fd, 0)
        handle = os.open(f"/proc/self/fd/{fd}", os.O_PATH)
        host.stack.callback(os.close, handle)
        assert host.borrow(handle).refusal == "denied"
    assert host.create(loans=[loan]).refusal == "denied"
    path = f"/proc/self/fd/{lender.fds[0]}"
    for script in (f"echo >>{path}", f"chmod 600 {path}", f"echo >&{lender.fds[0]}"):
        assert cubbyd.host("bash", "-c", script, pass_fds=lender.fds).returncode != 0
    granted(host.borrow(lender.fds[0]).greeting)


def test_a_grant_serves_once_and_only_its_tenant(host, member, folder):
    grant, = host.lend(member, folder).fds
    assert [host.borrow(grant).refusal for _ in range(2)] == ["", "denied"]
    grant, = host.lend(member, folder).fds
    assert host.borrow(grant, "cubby-two").refusal == "denied"


@pytest.mark.parametrize("change", ["replaced", "linked", "given away"])
def test_a_start_finds_the_same_folder_or_fails(host, member, neighbour, folder, change):
    keeper = host.borrow(host.lend(member, folder, writable=True).fds[0])
    keeper.do(hold={})
    moved = folder.rename(member.folder / "moved")
    if change == "replaced":
        member.write({"lent/f": "another"})
    elif change == "linked":
        folder.symlink_to(moved)
    else:
        neighbour.own(moved.rename(folder))
    assert keeper.refuses(start={}) == "invalid_state"
    if change != "given away":
        subprocess.run(["rm", "-r", folder], check=True)
        moved.rename(folder)
    member.own(folder)
    keeper.start()
    assert keeper.sh("cat /d/f; touch /d/new") == "lent"
    assert (folder / "new").stat().st_uid == member.uid


def knock(caller, door):
    """Returns the channel that `caller` has offered to a keeper."""
    channel, theirs = socket.socketpair()
    with theirs, socket.socket(socket.AF_UNIX) as visit:
        os.seteuid(caller.uid)
        try:
            visit.connect(str(door))
        finally:
            os.seteuid(0)
        with contextlib.suppress(BrokenPipeError):
            socket.send_fds(visit, [frame("Handover", uid=0)], [theirs.fileno()])
    return channel


def test_only_cubbyd_can_take_over_a_keeper(host, member, cubbyd):
    keeper = host.run()
    keeper.hang_up()
    door = DOORS / keeper.id
    with pytest.raises(PermissionError):
        knock(member, door)
    door.chmod(0o666)
    with knock(member, door) as channel:
        assert channel.recv(1) == b""
    with knock(cubbyd, door) as channel:
        reply, (init,) = receive(channel, "Reply")
        os.close(init)
        assert reply.sandbox.id == keeper.id
        channel.sendall(frame("Request", finish={}))
        granted(receive(channel, "Reply")[0])
    assert [entry["uid"] for entry in audit() if entry["operation"] == "destroy"] == [cubbyd.uid]


def test_an_own_template_stays_within_the_grants(host, tenants, member):
    def mount(name, target="/m", writable=False):
        return {"mounts": [{"folder": name, "target": target, "writable": writable}]}
    cases = [({}, ""), (mount("models"), ""), (mount("results", writable=True), ""),
             ({"spec": "large"}, "denied"), ({"environment": "admin"}, "denied"),
             ({"skills": ["xls"]}, "denied"), (mount("secret"), "denied"),
             (mount("models", writable=True), "denied"),
             (mount("models", "/etc"), "invalid_argument"),
             (mount("models", "/m/../usr"), "invalid_argument"),
             ({"layout": ["../home/x"]}, "invalid_argument"),
             ({"read_only": [".."]}, "invalid_argument"),
             ({"file_roots": ["home"]}, "invalid_argument")]
    for (keys, code), lasting in zip(cases + cases, itertools.cycle([False, True])):
        own = {"name": "mine", "spec": "small", "environment": "host", **keys}
        launcher = host.create("acme", caller=None if lasting else member, template="", own=own,
                               lasting=lasting)
        assert launcher.refusal == code, keys


def test_a_warm_sandbox_gets_one_tenant(host, tenants):
    keeper = host.warm()
    assert audit() == []
    assert keeper.do(tenant="acme", hold={"not_yet": True}).sandbox.tenant == "acme"
    assert keeper.do(tenant="other", hold={}).sandbox.tenant == "acme"
    assert [(entry["tenant"], entry["operation"]) for entry in audit()] == [("acme", "create")]
    assert host.create("", warm=True, skills=["pdf"]).refusal == "invalid_argument"


@pytest.mark.parametrize("fault, code", [("policy", "invalid_state"), ("folder", "invalid_state"),
                                         ("grant", "denied"), ("quota", "limit_reached")])
def test_a_warm_sandbox_that_cannot_be_given_ends(host, tenants, outsider, fault, code):
    tenants("max_sandboxes: 1")
    if fault == "quota":
        host.rest("acme")
    keeper = host.warm()
    if fault == "policy":
        tenants("max_sandboxes: 1")
    if fault == "folder":
        (outsider.folder / "models").rename(outsider.folder / "old")
        (outsider.folder / "models").mkdir()
    assert keeper.refuses(tenant="other" if fault == "grant" else "acme", hold={}) == code
    assert eventually(lambda: not processes("cubby-init"))


def slots():
    return sorted(messages()["Record"].FromString(path.read_bytes()).slot
                  for path in [*STATE.glob("lasting/*"), *STATE.glob("records/*")])


@pytest.mark.parametrize("index", ["fresh", "stale", "missing", "of another boot"])
@pytest.mark.parametrize("quota", ["max_sandboxes: 2", "max_disk: 32MiB"])
def test_held_sandboxes_keep_their_quota_and_their_ids(host, tenants, member, index, quota):
    def spoil_index():
        boot, table = Path("/proc/sys/kernel/random/boot_id").read_bytes(), INDEX.read_bytes()
        if index == "stale":
            INDEX.write_bytes(earlier)
        elif index == "missing":
            INDEX.unlink()
        elif index == "of another boot":
            INDEX.write_bytes(table[:table.index(boot)] + b"-" * len(boot) + bytes(3))
    tenants(quota)
    first = host.rest("acme")
    earlier = INDEX.read_bytes()
    host.rest("acme")
    spoil_index()
    assert host.launch(member, create={"template": "default"}).refusal == "limit_reached"
    spoil_index()
    granted(host.create("other", template="hidden").greeting)
    assert slots() == [0, 1, 2]
    granted(host.launch(discard=first).greeting)
    granted(host.launch(member, create={"template": "default"}).greeting)


def test_a_killed_keeper_costs_no_file_and_leaves_no_process(host):
    keeper = host.run()
    keeper.sh("echo kept >f; sleep 1000 &")
    keeper.do(freeze={"paused": True})
    assert host.launch(discard=keeper.id).refusal == "in_use"
    kill_keepers()
    host.take_census()
    keeper = host.recall(keeper.id)
    keeper.do(stop=True)
    assert not processes("cubby-init")
    keeper.start()
    assert keeper.sh("cat f") == "kept\n"


def test_stopping_waits_for_a_killed_keepers_disk(host):
    held = host.rest()
    keeper = host.recall(held)
    with open(STATE / "volumes" / held) as image:
        fcntl.flock(image, fcntl.LOCK_EX)  # As its loop device does.
        keeper.send(frame("Request", stop=True))
        keeper.channel.settimeout(0.2)
        with pytest.raises(TimeoutError):
            keeper.channel.recv(1)
    granted(keeper.reply())


@pytest.mark.parametrize("fault", ["torn", "twice"])
def test_a_damaged_record_does_not_cost_the_volume(host, fault):
    held = host.rest()
    record = STATE / "lasting" / held
    whole = record.read_bytes()
    if fault == "torn":
        record.write_bytes(b"\xff")
    else:
        shutil.copy(record, STATE / "records")
    INDEX.unlink()
    host.take_census()
    record.write_bytes(whole)
    host.recall(held).start()


def test_a_sandbox_that_was_never_held_goes_with_its_caller(host):
    keeper = host.create()
    keeper.start()
    keeper.hang_up()
    assert eventually(lambda: not leftovers())


def test_a_freeze_ends_with_its_lease_or_its_caller_but_a_pause_stays(host):
    keeper = host.run()
    keeper.do(freeze={"lease_ms": 100})
    assert keeper.sh("echo thawed") == "thawed\n"
    for freeze, stays in (({"lease_ms": 3_600_000}, False), ({"paused": True}, True)):
        keeper.do(freeze=freeze)
        keeper.hang_up()
        keeper = host.recall(keeper.id)
        assert keeper.greeting.sandbox.paused == stays
        if not stays:
            assert keeper.sh("echo thawed") == "thawed\n"
    keeper.do(stop=True)
    assert not processes("cubby-init")


def test_processes_that_keep_forking_can_be_frozen(host):
    keeper = host.run()
    keeper.sh("for i in 1 2 3 4; do sh -c 'while :; do /bin/true; done' & done")
    for _ in range(50):
        keeper.do(freeze={"paused": True})
        keeper.do(freeze={})


def test_a_paused_sandbox_ends_with_its_init(host):
    keeper = host.run()
    keeper.sh("sleep 1000 &")
    keeper.do(freeze={"paused": True})
    keeper.hang_up()
    os.kill(children(only_keeper())[0], signal.SIGKILL)
    assert eventually(lambda: not processes("cubby-launcher") and not cgroups())


def test_a_command_is_not_blamed_for_traffic_lost_before_it(host):
    keeper = host.run()
    with keeper.open_lane() as link:
        link.sendall(frame("InitRequest", ping=True))
        assert receive(link, "InitEvent")[0].pong
        lost = "echo >/dev/tcp/198.51.100.9/80"
        with keeper.open_lane() as other:
            assert finish(other, lost)[0].missed_network
        assert not finish(link, "false")[0].missed_network


def test_the_keeper_enforces_max_lifetime(host, limits):
    limits(f"storage: memory, lifetime: {MOMENT}s, max_lifetime: {MOMENT}s")
    in_memory, warm = host.run(), host.warm()
    limits(f"disk: 16MiB, lifetime: {MOMENT}s, max_lifetime: {MOMENT}s")
    paused, abandoned, at_rest = host.run(), host.run(), host.hold()
    paused.do(freeze={"paused": True})
    abandoned.hang_up()
    at_rest.hang_up()
    assert eventually(lambda: not processes("cubby-init"))
    assert warm.channel.recv(1) == b""
    assert eventually(lambda: not (DOORS / abandoned.id).exists())
    abandoned = eventually(lambda: (found := host.launch(recall=abandoned.id)).id and found)
    at_rest = host.recall(at_rest.id)
    for keeper in (in_memory, paused, abandoned, at_rest):
        assert eventually(lambda: keeper.refuses(hold={}))
        for request in ({"start": {}}, {"reset": True}, {"open_files": {"writing": True}}):
            assert keeper.refuses(**request) == "invalid_state"
        keeper.do(open_files={})


def test_what_is_past_its_retention_is_swept(host, limits):
    limits("disk: 16MiB, retention: 1s")
    keeper = host.hold()
    keeper.do(finish={"keep": True, "since_ns": 1})
    await_no_keeper()
    host.take_census()
    assert eventually(lambda: not leftovers())


def test_a_start_that_fails_at_any_step_keeps_a_workspace_in_memory(host, limits):
    limits("storage: memory, network: {allow: [example.com]}")
    keeper = host.run()
    keeper.sh("echo kept >f")
    keeper.do(stop=True)
    for most in itertools.count(len(os.listdir(f"/proc/{only_keeper()}/fd")) - 2):
        hard = resource.prlimit(only_keeper(), resource.RLIMIT_NOFILE)[1]
        resource.prlimit(only_keeper(), resource.RLIMIT_NOFILE, (most, hard))
        if not keeper.refuses(start={}):
            break
        failed = True
    resource.prlimit(only_keeper(), resource.RLIMIT_NOFILE, (hard, hard))
    keeper.do(stop=True)
    keeper.start()
    assert failed and keeper.sh("cat f") == "kept\n"


def test_restarts_leak_nothing(host, limits, member, folder):
    def cycle(times):
        for _ in range(times):
            for request in ({"start": {}}, {"open_files": {}}, {"measure": True}, {"stop": True}):
                keeper.do(**request)
            while keeper.fds:
                os.close(keeper.fds.pop())
        assert eventually(lambda: not children(pid))
        keeper.do(measure=True)
        return len(os.listdir(f"/proc/{pid}/fd")), status(pid)["VmData"]
    limits("disk: 16MiB, network: {allow: [example.com]}")
    lender = host.lend(member, folder, target="/workspace/d")
    keeper = host.borrow(lender.fds[0])
    pid = only_keeper()
    before = cycle(3)
    keeper.do(reset=True)
    assert cycle(20) == before


def test_a_link_planted_where_a_mount_goes_is_not_followed(host, limits, root, storage):
    root.write({"models/f": "model", "canary/.keep": ""})
    limits(f"storage: {storage}, disk: 16MiB",
           "mounts: [{folder: models, target: /workspace/a/b}]",
           top=f"host_folders: {{models: {root.folder}/models}}")
    keeper = host.run()
    for target in (root.folder / "canary", "/etc", "moved"):
        keeper.sh(f"mv a moved && ln -s {target} a")
        keeper.do(stop=True)
        assert keeper.refuses(start={}) == "invalid_state"
        keeper.do(reset=True)
        keeper.start()
    assert keeper.sh("ls; cat a/b/f") == "a\nmodel"
    assert os.listdir(root.folder / "canary") == [".keep"]


def test_a_sandbox_restarts_under_the_policy_that_made_it(host, limits):
    limits("disk: 16MiB, pids: 77", environment="workdir: /before")
    held = host.rest()
    limits("disk: 32MiB", environment="user: root")
    keeper = host.recall(held)
    keeper.do(reset=True)
    keeper.start()
    assert keeper.greeting.sandbox.spec.pids == 77
    assert keeper.sh("pwd; id -u") == "/before\n1000\n"


def test_a_revision_that_another_user_could_change_is_refused(host):
    held = host.rest()
    name = messages()["Record"].FromString((STATE / "lasting" / held).read_bytes()).revision
    (STATE / "revisions" / name).chmod(0o660)
    refusal = host.launch(recall=held).refusal
    (STATE / "revisions" / name).chmod(0o600)
    assert refusal == "unavailable"
