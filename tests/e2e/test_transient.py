"""Sandboxes that end with their creator's connection."""

import pytest

from box import Box, code_of
from daemon import Client, records
from harness import assert_nothing_left, eventually


@pytest.fixture
def creator(member, limits, daemon):
    limits("disk: 16MiB")
    with Client(member) as client:
        yield client


@pytest.fixture
def box(member, creator):
    made = Box(member, existing=creator.call(create={"transient": True}).sandbox.id)
    made.start("echo kept >f; sleep 100")
    assert eventually(lambda: code_of(made.get, "f") == "ok" and made.get("f"))
    return made


def test_it_ends_with_the_connection(member, creator, box):
    lasting = Box(member, existing=creator.call(create={"shared": "team"}).sandbox.id)
    assert not creator.call(create={"shared": "team", "transient": True}).sandbox.transient
    assert box.view().transient and box.state() == "running"
    creator.close()
    assert eventually(lambda: any("connection closed" in record.reason
                                  for record in records(member, operation="destroy")))
    assert code_of(box.view) == "not_found"
    lasting.call(destroy={})
    assert_nothing_left()


def test_it_does_not_outlive_the_daemon(box, daemon):
    daemon.restart()
    assert_nothing_left()
    assert eventually(lambda: code_of(box.view) == "not_found")


def test_expiring_it_keeps_its_files(creator, box, daemon):
    box.call(expire={})
    creator.close()
    box.view()
    daemon.restart()
    assert box.state() == "expired" and box.get("f") == b"kept\n"
    assert [record.uid for record in box.records(operation="expire")] == [box.caller.uid]
