"""A refusal explains itself: on standard error, and in the audit trail."""

import contextlib
import fcntl
import os
import select
import socket

import pytest

from box import Box, shell
from harness import STATE, audit, eventually, output, read
from network import (HOST_ALIAS, OTHER, OTHER6, PORT, PRIVATE, PUBLIC, SECOND_PORT, blocked, code,
                     decisions, with_port)

RULES = f"""allow: ["allowed.test:{PORT}", private.test], deny: [twin.test],
    deny_cidrs: ["{OTHER6}/128"]"""


def dial(host, port=PORT):
    return f": 2>/dev/null </dev/tcp/{host}/{port}"


@pytest.mark.parametrize("network", ["", "network: {}", "network: {allow: []}",
                                     "network: {deny: [other.test], bandwidth: 1Mbit}"])
def test_a_spec_that_allows_nothing_has_no_network(limits, world, resolver, member, network):
    limits(network)
    result = member.sh(f"{dial('allowed.test')} || {dial(PUBLIC)}")
    assert result.returncode == 1 and "has no network" in result.stderr
    assert not world.was_dialled() and resolver.queries == []


def test_the_hint_is_only_for_a_failure_that_tried_the_network(world, member):
    for script in ("false", dial("127.0.0.1"), f"{dial(PUBLIC)}; true"):
        assert "cubby:" not in member.sh(script).stderr, script


@pytest.mark.parametrize("name, port, destination, line", [
    ("other.test", PORT, "other.test", 'allow: ["other.test"]'),
    ("allowed.test", SECOND_PORT, None, f'allow: ["allowed.test:{SECOND_PORT}"]'),
    (OTHER, PORT, None, f'allow_cidrs: ["{OTHER}/32"]'),
    (PRIVATE, PORT, None, f'allow_cidrs: ["{PRIVATE}/32"]'),
    (HOST_ALIAS, SECOND_PORT, f"host.cubby.internal:{SECOND_PORT}", f"host_ports: [{SECOND_PORT}]")
])
def test_the_line_that_a_refusal_names_allows_the_destination(rules, member, host, name, port,
                                                              destination, line):
    host.listen(port=SECOND_PORT)
    rules(RULES)
    result = member.sh(dial(name, port))
    (named, reason), = blocked(result).items()
    assert result.returncode == 1 and named == (destination or with_port(name, port))
    assert f"`{line}`" in reason and "spec small" in reason
    rules(line)
    result = member.sh(dial(name, port))
    assert (output(result), result.stderr) == ("", "")


def test_a_refusal_names_the_rule_that_decided(rules, member):
    rules(RULES)
    reasons = blocked(member.sh(";".join(map(dial, ["twin.test", OTHER6, "private.test"]))))
    assert list(reasons) == ["twin.test", with_port(OTHER6), "private.test"]
    assert 'deny: ["twin.test"]' in reasons["twin.test"]
    assert f'deny_cidrs: ["{OTHER6}/128"]' in reasons[with_port(OTHER6)]
    assert f'allow_cidrs: ["{PRIVATE}/32"]' in reasons["private.test"]


def test_refusals_come_after_the_commands_output_and_leave_its_status(rules, member):
    rules(RULES)
    result = member.sh(f"{dial('other.test')}; {dial('other.test')}; echo last >&2; exit 3")
    assert (result.returncode, result.stdout) == (3, "")
    assert [line.split(": ")[:2] for line in result.stderr.splitlines()[-2:]] == [
        ["last"], ["cubby", "blocked other.test"]]


@contextlib.contextmanager
def trails_locked():
    """No keeper can write a record meanwhile."""
    folder = os.open(STATE / "volumes", os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def refused_in(answers):
    return [record.destination for record in answers[-1].records]


@pytest.mark.parametrize("host, named", [("other.test", "other.test"), (OTHER, with_port(OTHER))])
def test_an_exec_names_a_refusal_however_slow_its_keeper(rules, daemon, member, host, named):
    rules(RULES)
    box = Box(member)
    box.sh("true")
    waiting = f"-> FLOCK  ADVISORY  WRITE {box.keeper()} "
    with contextlib.ExitStack() as stack:
        with trails_locked():
            client = stack.enter_context(box.begin(exec={"argv": ["bash", "-c", dial(host)]}))
            assert client.receive().more
            assert eventually(lambda: waiting in read("/proc/locks"))
            select.select([client.socket], [], [], 0.2)  # Time for a wrong answer.
        assert refused_in(client.answers()) == [named]


def test_an_exec_names_a_refusal_behind_many_records(rules, daemon, member):
    rules(RULES)
    box = Box(member)
    box.sh("true")
    log = STATE / f"audit/{member.name}.log"
    with trails_locked(), log.open("ab") as appended:
        appended.write(log.read_bytes() * 2000)
    assert refused_in(box.answers(exec=shell("getent hosts other.test"))) == ["other.test"]


def test_only_the_first_twenty_are_printed_and_all_are_audited(start):
    sandbox = start(RULES)
    names = [f"n{number}.test" for number in range(30)]
    assert {code(sandbox.ask(name)) for name in names} == {"NXDOMAIN"}
    assert list(sandbox.finish()) == names[:20]
    assert [record["destination"] for record in decisions()] == names


def test_every_kind_of_decision_is_audited(start, member):
    sandbox = start(RULES)
    assert sandbox.reaches(sandbox.resolve("allowed.test"))
    assert code(sandbox.ask("twin.test")) == "NXDOMAIN" and sandbox.is_refused(PRIVATE)
    with pytest.raises(PermissionError):
        sandbox.new_socket(OTHER, socket.SOCK_DGRAM).sendto(b"datagram", (OTHER, 443))
    assert "UDP" in sandbox.finish()[with_port(OTHER, 443)]
    records = {(record["operation"], record["outcome"], record["destination"]): record
               for record in decisions()}
    assert set(records) == {
        ("resolve", "ok", "allowed.test"), ("connect", "ok", with_port("allowed.test")),
        ("resolve", "denied", "twin.test"), ("connect", "denied", with_port(PRIVATE)),
        ("send", "denied", with_port(OTHER, 443))}
    assert records["connect", "ok", with_port("allowed.test")]["address"] == PUBLIC
    assert all(record["reason"] and record["count"] == 1 for record in records.values())
    assert {(record["tenant"], record["sandbox"]) for record in records.values()} == {
        (member.name, audit()[0]["sandbox"])}
    assert audit()[-1]["operation"] == "destroy"


def test_repeats_are_counted_while_the_sandbox_runs_and_when_it_ends(start):
    def counts():
        return [record["count"] for record in decisions(outcome="denied")]
    sandbox = start(RULES)
    assert all(sandbox.is_refused(OTHER) for _ in range(100))
    assert eventually(lambda: sum(counts()) == 100)
    assert all(sandbox.is_refused(OTHER) for _ in range(100))
    assert list(sandbox.finish()) == [with_port(OTHER)]
    assert sum(counts()) == 200 and len(counts()) < 100


def test_a_refusal_is_audited_even_if_the_run_is_killed(start):
    sandbox = start(RULES)
    assert sandbox.is_refused(OTHER)
    sandbox.running.cli.kill()
    assert eventually(lambda: decisions(outcome="denied", destination=with_port(OTHER)))
