"""Sandboxes that cubbyd starts before anybody asks."""

import pytest

from box import STATES, Box, code_of, create, is_alive, kill
from daemon import Client, records
from harness import STATE, children, eventually, output, processes

POLICY = """
version: 1
host_folders: {{data: {top}/data}}
skills: {{pdf: {top}/pdf}}
specs: {{small: {{disk: 16MiB, storage: {storage}, warm: {warm}}}}}
environments: {{host: {{image: host}}}}
templates:
  default: {{spec: small, environment: host, env: {{EDITION: {edition}}}, layout: [in],
            read_only: [in], mounts: [{{folder: data, target: /data}}]}}
tenants:
  acme: {{users: [cubby-one], templates: [default], specs: [small], environments: [host],
         skills: [pdf], max_sandboxes: {places}}}
  other: {{users: [cubby-two]}}
"""


def unheld():
    return {path.name for path in STATE.glob("records/*")}


def ready(but=frozenset()):
    """The ids in the pool, once all have been started and none is in `but`."""
    def full():
        with Client() as client:
            running = sum(STATES[sandbox.state] == "running" for sandbox in client.sandboxes())
        inits = {pid for keeper in processes("cubby-launcher") for pid in children(keeper)
                 } & set(processes("cubby-init"))
        ids = unheld()
        return len(ids) == 2 == len(inits) - running and not ids & but and ids
    ids = eventually(full)
    assert ids, unheld()
    return ids


@pytest.fixture
def pool(policy, root, daemon):
    """Applies the policy, and returns the ids in its pool."""
    root.write({"data/f": "first\n", "pdf/SKILL.md": ""})

    def apply(storage="disk", warm=2, edition=1, places=10):
        before = unheld()
        policy(POLICY.format(top=root.folder, storage=storage, warm=warm, edition=edition,
                             places=places))
        return warm and ready(but=before)
    return apply


def test_a_warm_sandbox_serves_once_and_is_replaced(pool, member, root, storage):
    warm, used = pool(storage), set()
    assert output(root.cubby("ls", "--json")).strip() == "[]"
    assert all(code_of(Box(root, existing=id).view) == "not_found" for id in warm)
    for _ in range(3):
        box = Box(member)
        assert box.id in warm and box.state() == "running"
        assert box.sh("find . ~ /tmp /dev/shm -type f; touch x ~/x /tmp/x /dev/shm/x") == ""
        box.call(destroy={})
        assert [(record.operation, record.tenant) for record in box.records()] == [
            (operation, "acme") for operation in ("create", "exec", "exit", "destroy")]
        used.add(box.id)
        warm = ready(but=used)


def test_it_takes_the_callers_settings_and_its_life_begins_then(pool, member, daemon, storage):
    warm = pool(storage)
    member.write({"src/in/a": "imported\n"})
    before = (member.folder / "src/in/a").stat().st_ctime_ns
    box = create(member, "--in", "src", "-e", "A=1", "--shared", "team")
    assert box.id in warm and box.view().created_ns > before
    daemon.restart()
    assert output(member.cubby("exec", "team", "sh", "-c", "cat in/a; echo $A; ! touch in/b")
                  ) == "imported\n1\n"
    assert ready(but=warm)


def test_a_new_policy_replaces_the_pool(pool, policy, member, root):
    pool()
    policy(POLICY.format(top=root.folder, storage="disk", warm=2, edition=2, places=10))
    assert Box(member).sh("echo $EDITION") == "2\n"
    pool(warm=0)
    assert eventually(lambda: not unheld())


def test_a_replaced_host_folder_makes_it_stale(pool, member, root):
    warm = pool()
    (root.folder / "data").rename(root.folder / "old")
    root.write({"data/f": "second\n"})
    box = Box(member)
    assert box.id not in warm and box.sh("cat /data/f") == "second\n"
    assert {record.sandbox for record in records(member)} == {box.id}
    assert ready(but=warm)


def test_one_that_has_died_is_replaced(pool, member):
    warm = pool()
    inits = [Box(existing=id).init() for id in warm]
    kill(*inits)
    assert eventually(lambda: not any(map(is_alive, inits)))
    assert Box(member).sh("echo ok") == "ok\n" and ready(but=warm)


def test_grants_and_quotas_hold_and_the_pool_counts_against_nobody(pool, member, neighbour):
    warm = pool(places=1)
    assert code_of(Box, neighbour) == "denied" and ready() == warm
    box = Box(member)
    assert box.id in warm and code_of(Box, member) == "limit_reached"
    assert [record.outcome for record in records(member)] == ["ok", "limit_reached"]
    box.call(destroy={})
    assert code_of(Box, member, variables=["EDITION=9"]) == "invalid_argument"
    assert Box(member).sh("echo $EDITION") == "1\n"


def test_what_it_was_not_made_with_needs_a_new_sandbox(pool, member):
    warm = pool()
    member.write({"lent/f": ""})
    for flags, probe in ((["--mount", "lent:/lent"], "test -e /lent/f"),
                         (["--skill", "pdf"], "test -e /skills/pdf/SKILL.md"),
                         (["--spec", "small", "--environment", "host"], "test ! -e /data")):
        box = create(member, *flags)
        assert box.id not in warm and box.run(probe).status == 0


def test_a_pool_does_not_hold_on_to_its_spec(pool, policy):
    pool()
    policy("version: 1")
    assert eventually(lambda: not unheld())
