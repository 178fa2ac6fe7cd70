"""The file channel of a long-lived sandbox, from the client down to the worker."""

import hashlib
import io
import os
import tarfile

import pytest

from box import Box, code_of, create, shell
from daemon import Client, records
from harness import assert_nothing_left, eventually, output, refused

MIB = 1 << 20
RULES = """file_rules: [{path: 'logs/**', allow: [read, append], max_size: 10},
                        {path: '**/*.key', allow: []}]"""
FILE_CALLS = [{"put": {"path": "f"}}, {"get": {"path": "f"}}, {"stat": "f"}, {"list_files": {}},
              {"mkdir": "d"}, {"move": {"path": "f", "to": "g"}}, {"remove": {"path": "g"}}]


@pytest.fixture
def make(limits, daemon, member):
    def make_one(spec="", template=""):
        limits(f"disk: 32MiB, {spec}", template)
        return Box(member)
    return make_one


@pytest.fixture(params=[False, True], ids=["chunks", "descriptors"])
def descriptors(request):
    return request.param


def send(client, data, descriptors):
    """The rest of an upload, by the pipe that comes or in chunks."""
    if descriptors:
        client.receive()
        try:
            with open(client.fds.pop(), "wb") as pipe:
                pipe.write(data)
        except BrokenPipeError:
            pass
    for at in range(0, 0 if descriptors else len(data), MIB):
        client.send(chunk={"data": data[at:at + MIB]})
    client.send(chunk={"end": True})
    return client.answers()[-1]


def put(box, path, data, descriptors, **options):
    with box.begin(descriptors=descriptors, put={"path": path, "more": True, **options}) as client:
        return send(client, data, descriptors).entry


def download(box, descriptors, **call):
    data = b""
    with box.begin(descriptors=descriptors, **call) as client:
        while True:
            answer = client.receive()
            data += answer.data
            if client.fds:
                with open(client.fds.pop(), "rb") as stream:
                    data += stream.read()
            if not answer.more:
                return data


def tar(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def names(packed):
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        return sorted(entry.name for entry in archive if entry.isreg())


def imported(caller, packed, descriptors):
    with Client(caller) as client, open(os.memfd_create("archive"), "w+b") as file:
        file.write(packed)
        file.seek(0)
        client.send([file.fileno()] * descriptors, descriptors=descriptors, create={"import": True})
        return Box(caller, existing=send(client, b"" if descriptors else packed, False).sandbox.id)


def test_bytes_go_in_and_out_with_no_command(make, storage, descriptors):
    box, data = make(f"storage: {storage}"), os.urandom(5 * MIB + 1)
    entry = put(box, "/workspace/a/b", data, descriptors)
    assert (entry.path, entry.name, entry.size, entry.sha256) == (
        "a/b", "b", len(data), hashlib.sha256(data).hexdigest())
    assert put(box, "a/b", b"end", descriptors, append=True).size == len(data) + 3
    assert download(box, descriptors, get={"path": "a/b"}) == data + b"end"
    assert download(box, descriptors, get={"path": "a/b", "offset": 7, "length": MIB}
                    ) == data[7:7 + MIB]
    assert box.state() == "stopped" and not box.helpers("cubby-init")
    assert box.sh("stat -c '%U %s' a/b") == f"sandbox {len(data) + 3}\n"


def test_the_three_limits_are_separate(make, member, descriptors):
    make("max_transfer: 1MiB, max_import: 2MiB, max_export: 3MiB")
    assert code_of(imported, member, tar({"a": bytes(2 * MIB + 1)}), descriptors
                   ) == "import_too_large"
    box = imported(member, tar({"a": bytes(2 * MIB)}), descriptors)
    put(box, "d/b", b"1" * MIB, descriptors)
    assert code_of(put, box, "d/b", bytes(MIB + 1), descriptors) == "transfer_too_large"
    assert code_of(download, box, descriptors, get={"path": "a"}) == "transfer_too_large"
    assert download(box, descriptors, get={"path": "a", "offset": MIB}) == bytes(MIB)
    assert names(download(box, descriptors, export={})) == ["a", "d/b"]
    box.put("c", b"1")
    assert code_of(download, box, descriptors, export={}) == "export_too_large"
    assert names(download(box, descriptors, export={"path": "d"})) == ["d/b"]
    assert box.get("d/b") == b"1" * MIB


def test_a_full_workspace_keeps_the_old_bytes(make, storage, descriptors):
    box = make(f"storage: {storage}")
    box.put("f", b"old")
    assert code_of(put, box, "f", b"x" * (33 * MIB), descriptors) == "disk_full"
    assert box.export() == {"f": b"old"} and put(box, "f", b"x" * (16 * MIB), descriptors)


@pytest.mark.parametrize("concurrency, code", [("exclusive", "busy"), ("parallel", "ok")])
def test_only_an_exclusive_foreground_command_makes_it_busy(make, concurrency, code):
    box = make(template=f"concurrency: {concurrency}")
    box.start("sleep 100")
    calls = FILE_CALLS + [{"exec": shell("true")}, {"exec": shell("true", background=True)}]
    with box.begin(exec=shell("read line; true", open_input=True)) as client:
        client.receive()
        assert [code_of(box.call, **call) for call in calls] == [code] * len(calls)
        assert box.view().busy == (code == "busy") and box.export() == {}
        client.send(chunk={"end": True})
        client.answers()
    assert [code_of(box.call, **call) for call in calls] == ["ok"] * len(calls)


def test_a_paused_sandboxs_files_can_only_be_read(make, storage):
    box = make(f"storage: {storage}")
    box.sh("touch f")
    box.call(pause={})
    assert [code_of(box.call, **call) for call in FILE_CALLS] == [
        "invalid_state", "ok", "ok", "ok", "invalid_state", "invalid_state", "invalid_state"]
    box.call(stop={})
    assert [code_of(box.call, **call) for call in FILE_CALLS] == ["ok"] * len(FILE_CALLS)


def test_file_rules_bind_the_channel_and_not_commands(make, member):
    box = make(template=RULES)
    box.sh("mkdir -p logs/old; echo s >a.key; touch free; ln -s logs link")
    box.put("logs/a", b"12345", append=True)
    for call in ({"put": {"path": "logs/a"}}, {"put": {"path": "link/a"}},
                 {"put": {"path": "logs/a", "append": True, "data": b"678901"}},
                 {"remove": {"path": "logs", "recursive": True}}, {"get": {"path": "a.key"}},
                 {"get": {"path": "absent.key"}}, {"move": {"path": "a.key", "to": "b"}}):
        assert code_of(box.call, **call) == "denied", call
    assert "a.key" not in output(member.cubby("files", "ls", box.id))
    result = member.cubby("export", box.id, "out.tar")
    assert result.returncode == 0 and "a.key" in result.stderr
    assert names((member.folder / "out.tar").read_bytes()) == ["free", "logs/a"]
    assert code_of(imported, member, tar({"free": b"", "d/b.key": b""}), False) == "denied"


def test_file_rules_bind_a_one_shot_run_too(limits, member):
    limits("disk: 32MiB", RULES)
    member.write({"src/b.key": ""})
    refused(member.sh("true", "--in", "src"), "denied", "b.key")
    result = member.sh("touch free a.key", "--out", "out")
    assert "a.key" in result.stderr and os.listdir(member.folder / "out") == ["free"]


def test_the_channel_reaches_only_its_roots(make, storage):
    plain = make(f"storage: {storage}")
    plain.sh("echo s | tee /tmp/f >~/f; ln -s /tmp tmp; ln -s ~ home; ln -s /etc/passwd link")
    for path in ("/tmp/f", "tmp/f", "home/f", "/home/sandbox/f", "../home/f", "link", "/etc/passwd",
                 "/workspace2/f"):
        assert code_of(plain.get, path) == code_of(plain.put, path) == "invalid_path", path
    wide = make(f"storage: {storage}", "file_roots: [workspace, tmp]")
    assert wide.put("/tmp/f", b"1").entry.path == "/tmp/f" and wide.sh("cat /tmp/f") == "1"
    assert wide.export() == {} and names(download(wide, False, export={"path": "/tmp"})) == [
        "tmp/f"]


def test_the_channel_writes_where_commands_cannot(make, storage):
    box = make(f"storage: {storage}", "read_only: [input]")
    box.sh("! touch input/x && ! mv input other")
    box.put("input/d/f", b"given")
    assert box.sh("cat input/d/f; ! rm input/d/f") == "given"
    assert code_of(box.call, move={"path": "input", "to": "other"}) == "denied"
    box.call(remove={"path": "input/d", "recursive": True})
    assert box.sh("ls input") == ""


def test_the_channel_sees_lent_folders_as_commands_do(make, member):
    make()
    member.write({"repo/.git/config": "", "docs/f": "read", "far/f": ""})
    box = create(member, "--mount", "repo:/workspace/repo:rw", "--mount", "docs:/workspace/docs",
                 "--mount", "far:/far")
    box.put("repo/new", b"written")
    written = member.folder / "repo/new"
    assert (written.read_text(), written.stat().st_uid) == ("written", member.uid)
    assert box.get("docs/f") == b"read" and code_of(box.get, "/far/f") == "invalid_path"
    for path in ("docs/f", "repo/.git/config", "repo/.git/hooks/pre-commit"):
        assert code_of(box.put, path, b"x") == "denied", path
    assert box.export() == {} and names(download(box, False, export={"path": "docs"})) == ["docs/f"]


def test_a_watch_sees_commands_and_calls_and_outlasts_a_stop(make, storage):
    box = make(f"storage: {storage}")
    with box.begin(watch={"recursive": True}) as client:
        def hears(kind, path):
            while (kind, path) not in [(event.Kind.Name(event.kind), event.path)
                                       for event in client.receive().events]:
                pass
        assert not client.receive().events
        box.sh("mkdir d; touch d/made")
        hears("CREATED", "d/made")
        box.call(stop={})
        box.call(remove={"path": "d/made"})
        hears("REMOVED", "d/made")
        box.call(destroy={})
        assert code_of(client.answers) != "ok"


def test_names_that_are_not_text_never_break_a_protobuf_client(make, member):
    box = make(template=RULES)
    name = b"caf\xe9".decode(errors="surrogateescape")
    with box.begin(watch={}) as client:
        client.receive()
        output(member.cubby("put", box.id, name, input="latin"))
        assert client.receive().events[0].path == "caf\ufffd"
    entry, = (entry for answer in box.answers(list_files={}) for entry in answer.entries)
    assert (entry.path, entry.raw_path) == ("caf\ufffd", b"caf\xe9")
    box.sh(r"mkfifo $(printf 'pipe\377'); ln -s $(printf '\377') link")
    assert any("pipe" in answer.notice for answer in box.answers(export={}))
    assert box.call(stat="link").entry.link_target == "\ufffd"
    assert box.export() == {name: b"latin"} and output(member.cubby("get", box.id, name)) == "latin"
    assert box.records(operation="put")[0].path == "caf\ufffd"


def test_an_export_is_one_moments_picture(make, storage):
    box = make(f"storage: {storage}")
    put(box, "m", os.urandom(3 * MIB), True)
    box.call(exec={"background": True, "argv": ["python3", "-c", """if True:
        import itertools, os
        files = [os.open(name, os.O_WRONLY | os.O_CREAT) for name in "az"]
        for count in itertools.count():
            for file in files:
                os.pwrite(file, b"%12d" % count, 0)"""]})
    assert eventually(lambda: code_of(box.get, "z") == "ok" and box.get("z"))
    for _ in range(5):
        files = box.export()
        assert int(files["a"]) - int(files["z"]) in (0, 1)
    with box.begin(export={}) as unread:
        while not unread.receive().data:
            pass
        before = box.get("z")
        assert eventually(lambda: box.get("z") != before)


def test_a_destroy_goes_ahead_only_once_its_export_is_stored(make, member):
    box = make("max_export: 1MiB")
    box.sh("mkdir small; echo 1 >small/f; head -c 2M /dev/zero >large")
    command = box.start("until [ -e go ]; do sleep 0.05; done")
    refused(member.cubby("destroy", box.id, "--out", "out.tar"), "export_too_large", status=1)
    assert not (member.folder / "out.tar").exists()
    with box.begin(destroy={"export": {"path": "small"}}) as client:
        while not client.receive().stored:
            pass
    box.put("go")
    assert box.wait(command).status == 0
    output(member.cubby("destroy", box.id, "--out", "out.tar", "--path", "small"))
    assert names((member.folder / "out.tar").read_bytes()) == ["small/f"]
    assert code_of(box.view) == "not_found"


def test_an_import_that_fails_leaves_no_sandbox(limits, daemon, member, storage, descriptors):
    limits(f"disk: 16MiB, max_import: 1GiB, storage: {storage}")
    whole = tar({"a": b"1", "b": os.urandom(MIB)})
    cases = [(whole[:MIB // 2], "invalid_argument"), (b"not an archive" * 99, "invalid_argument"),
             (tar({"a": b"", "../b": b""}), "invalid_argument"),
             (tar({"a": b"x" * (17 * MIB)}), "disk_full")]
    for packed, code in cases:
        assert code_of(imported, member, packed, descriptors) == code
    assert [(record.operation, record.outcome) for record in records(member)] == [
        (operation, code) for _, code in cases for operation in ("create", "import")]
    with Client(member) as client:
        client.send(create={"import": True})
        client.send(chunk={"data": whole})  # With no `end`, it may have been cut between files.
    assert eventually(lambda: len(records(member)) == 10)
    assert_nothing_left()


def test_a_folder_is_read_only_once_its_sandbox_exists(make, member):
    """Otherwise an edit in between would look older than the import, and a merge would undo it."""
    make()
    member.write({"src/f": "old"})
    source, sink = os.pipe()
    with Client(member) as holder:
        holder.send([source], agent="key", descriptors=True, create={"import": True})
        holder.receive()
        cli = member.start("create", "--agent", "key", "--in", "src")
        Box(member).sh("sleep 0.2")
        (member.folder / "src/f").write_text("edited")
    assert Box(member, existing=cli.communicate()[0].strip()).get("f") == b"edited"
    os.close(source)
    os.close(sink)
