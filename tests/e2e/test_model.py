"""Seeded random sequences of calls from two tenants and root, checked against model/."""

import os

import pytest

from daemon import Client
from model import files, holdings, sandboxes, state
from model.sequence import STEPS, Sequence, gather

SEEDS, LENGTH = (1, 4, 6), 400
# What those must reach, as the only answer that the model allows. Change the seeds if they do not.
REFUSALS = {
    "unauthenticated": "create_or_find get list_sandboxes put",
    "denied": "add_template add_token audit command_reads create destroy extend put snapshot",
    "not_found": "attach command_reads destroy detach export export_snapshot export_workspace fork "
                 "get inspect put remove_snapshot remove_template remove_token remove_workspace",
    "in_use": "add_template create_with_workspace destroy export_workspace remove_template "
              "remove_workspace",
    "invalid_argument": "add_token attach create_or_find move",
    "invalid_state": "append attach command_reads extend move pause put remove reset resume "
                     "snapshot",
    "invalid_path": "append get list_files mkdir move put remove",
    "file_not_found": "get list_files move remove stat",
    "transfer_too_large": "append put",
    "limit_reached": "create create_or_find create_with_workspace fork",
    "busy": "during_a_command",
    "SIGKILL": "restart",
    "SIGTERM": "restart",
}


def check_everything(run):
    """Every user and token looks, and root exports each sandbox."""
    root, *members = (state.Actor(name, user=name) for name in run.callers)
    for who in (root, *members, *run.world.tokens):
        for step in (sandboxes.list_sandboxes, holdings.list_stored, holdings.list_tokens,
                     holdings.audit):
            run.take(step, who)
    for box in run.world.boxes:
        run.take(lambda run: files.check_export(run, box), root)


def remove_everything(world):
    with Client() as client:
        for sandbox in client.sandboxes():
            for agent in sandbox.attached:
                client.call(sandbox=sandbox.id, agent=agent, detach={})
            client.call(sandbox=sandbox.id, destroy={})
        for kind in (holdings.SNAPSHOT, holdings.WORKSPACE):
            client.send(list_stored={"kind": kind})
            for one in gather(client.answers(), "storage"):
                client.call(tenant=one.tenant, remove_stored={"kind": kind, "id": one.id})
        for tenant, name in world.templates:
            client.call(tenant=tenant, remove_template=name)
        for token in reversed(world.tokens):
            if token.valid and not token.box:
                client.call(remove_token=token.id)


@pytest.fixture
def play(daemon, policy, root, member, neighbour):
    """Plays one sequence, and gives each (step, outcome) that it reached."""
    def play_one(seed, length):
        run = Sequence(seed, daemon, {"root": root, "acme": member, "beta": neighbour})
        try:
            run.play(length)
            check_everything(run)
        except Exception as error:
            raise AssertionError(f"{run.labelled(str(error))}\n{run.story()}\n"
                                 f"To repeat it: CUBBY_MODEL={seed}:{length}") from error
        remove_everything(run.world)
        return run.reached
    policy(state.POLICY)
    return play_one


def asked_for():
    """CUBBY_MODEL is SEED:STEPS, or FIRST-LAST:STEPS."""
    seeds, length = os.environ["CUBBY_MODEL"].split(":")
    first, _, last = seeds.partition("-")
    return [(seed, int(length)) for seed in range(int(first), int(last or first) + 1)]


if os.environ.get("CUBBY_MODEL"):
    @pytest.mark.parametrize("seed, length", asked_for())
    def test_cubbyd_agrees_with_the_model_on(play, seed, length):
        play(seed, length)
else:
    def test_cubbyd_agrees_with_the_model_on_every_operation(play):
        reached = set().union(*(play(seed, LENGTH) for seed in SEEDS))
        wanted = {(step.__name__, "ok") for step in STEPS}
        wanted -= {("restart", "ok"), ("during_a_command", "ok")}
        wanted |= {(step, code) for code, steps in REFUSALS.items() for step in steps.split()}
        assert not wanted - reached
