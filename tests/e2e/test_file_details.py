"""What the file channel adds when asked: owners, attributes, links to folders, and /tmp."""

import pytest

from box import Box, code_of, create
from daemon import Refused
from test_approvals import decide, held


@pytest.fixture
def make(limits, daemon, member):
    def make_one(spec="", template="", environment=""):
        limits(f"disk: 32MiB, {spec}", template, environment)
        return Box(member)
    return make_one


def attributes(**values):
    return [{"key": f"user.{key}", "value": value} for key, value in values.items()]


def shown(entry):
    return {attribute.key: attribute.value for attribute in entry.detail.attributes}


def listed(box, **call):
    return [entry.path for answer in box.answers(list_files=call) for entry in answer.entries]


def test_attributes_are_set_and_shown_when_asked(make):
    box = make()
    box.put("f", b"x", mode=0o400, attributes=attributes(a=b"\0\xff", b=b""))
    assert not box.call(stat="f").entry.HasField("detail")
    entry = box.call(stat="f", describe=True).entry
    assert shown(entry) == {"user.a": b"\0\xff", "user.b": b""}
    assert (entry.detail.uid, entry.detail.gid) == (1000, 1000)
    first, batch, _ = box.answers(list_files={}, describe=True)
    assert first.sandbox.id == box.id and list(batch.entries) == [entry]
    assert [box.call(mkdir="d", describe=True).entry.detail.existed for _ in "12"] == [False, True]
    for key in ("", "user.", "trusted.a", "system.posix_acl_access", "user." + "k" * 251):
        assert code_of(box.put, "g", attributes=[{"key": key}]) == "invalid_argument"
    assert code_of(box.put, "g", attributes=attributes(a=bytes(3975))) == "invalid_argument"
    assert code_of(box.put, "f", append=True, attributes=attributes(a=b"")) == "invalid_argument"
    assert listed(box) == ["d", "f"]
    box.put("g", attributes=attributes(a=bytes(3974)))
    box.put("g", attributes=attributes(**{f"{i:03}": b"1" for i in range(137)}))


def test_a_commands_attributes_are_bounded_and_follow_the_rules(make):
    box = make("storage: memory", "file_rules: [{path: secret, allow: [append]}]")
    result = box.run("""mkdir secret; touch f; python3 -c 'import os
os.setxattr("secret", "user.a", b"1"); os.setxattr("f", b"user.\\xff", b"")
for i in range(9): os.setxattr("f", f"user.{i}", bytes(30000))'""")
    if b"not supported" in result.stderr:  # Before Linux 6.6.
        assert code_of(box.put, "g", attributes=attributes(a=b"")) == "invalid_argument"
        return
    assert list(shown(box.call(stat="f", describe=True).entry).values()) == [bytes(30000)] * 2
    assert shown(box.call(mkdir="secret", describe=True).entry) == {}


def test_a_link_to_a_folder_is_followed_when_asked_and_judged_where_it_lands(make):
    box = make("", """file_rules: [{path: 'secret/**', allow: []}],
        tools: [{tool: list_files, match: {path: 'asked/**'}, action: ask}]""")
    box.sh("""mkdir d secret asked; touch d/f asked/f; ln -s d one; ln -s /workspace/one two
        ln -s secret shut; ln -s asked ask; ln -s /etc out; ln -s loop loop; ln -s d/f file
        ln -s none dangling""")
    assert code_of(listed, box, path="one") == "invalid_path"
    for path in ("d", "one", "two"):
        assert listed(box, path=path, follow=True) == ["d/f"]
    for path, code in dict(shut="denied", out="invalid_path", loop="invalid_path",
                           file="invalid_path", dangling="file_not_found").items():
        for call in ("list_files", "watch"):
            assert code_of(box.call, **{call: {"path": path, "follow": True}}) == code
    with held(box, list_files={"path": "ask", "follow": True}) as client:
        decide(client.approval.id)
        assert client.receive().entries[0].path == "asked/f"


def test_a_link_to_a_file_is_followed_when_asked_and_judged_where_it_lands(make):
    box = make("", """file_rules: [{path: secret, allow: []}],
        tools: [{tool: '*', match: {path: asked}, action: ask},
                {tool: '*', match: {path: barred}, action: deny}]""")
    box.sh("""mkdir d; echo old | tee f secret asked barred; ln -s f one; ln -s /workspace/one two
        ln -s secret shut; ln -s asked ask; ln -s barred bar; ln -s /etc/passwd out
        ln -s loop loop; ln -s d folder; ln -s d/new dangling""")
    assert code_of(box.get, "one") == code_of(box.put, "one") == "invalid_path"
    for link, target in (("two", "f"), ("dangling", "d/new")):
        box.put(link, b"new", follow=True)
        assert box.get(link, follow=True) == box.get(target) == b"new"
    for path, code in dict(shut="denied", bar="denied", out="invalid_path", loop="invalid_path",
                           folder="invalid_path").items():
        assert code_of(box.get, path, follow=True) == code
        assert code_of(box.put, path, follow=True) == code
    for call in ("get", "put"):
        with held(box, **{call: {"path": "ask", "follow": True}}) as client:
            decide(client.approval.id)
            assert client.answers()[-1].entry.path == "asked"
    assert box.sh("test -L two -a -L one; cat secret barred") == "old\nold\n"


def test_a_put_into_a_lent_folder_is_filled(limits, daemon, member):
    limits()
    member.write({"lent/old": ""})
    box = create(member, "--mount", "lent:/workspace/lent:rw")
    with box.begin(watch={"path": "lent"}, describe=True) as client:
        assert client.receive().sandbox.id and not client.receive().events
        box.put("lent/new", b"x")
        event = client.receive().events[0]
        assert (event.path, event.detail.name, event.detail.filled) == ("lent/new", "new", True)
    with pytest.raises(Refused, match="different mounts"):
        box.call(move={"path": "lent/new", "to": "new", "across": True})


def test_a_move_between_the_workspace_and_tmp(make, storage):
    box = make(f"storage: {storage}",
               "file_roots: [workspace, tmp], file_rules: [{path: '**/*.key', allow: []}]")
    box.put("d/f", b"x")
    assert code_of(box.call, move={"path": "d", "to": "/tmp/d"}) == "invalid_argument"
    box.call(move={"path": "d", "to": "/tmp/d", "across": True})
    assert box.sh("cat /tmp/d/f; touch /tmp/d/a.key") == "x"
    assert code_of(box.call, move={"path": "/tmp/d", "to": "d", "across": True}) == "denied"
