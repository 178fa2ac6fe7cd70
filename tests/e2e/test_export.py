"""--out and `cubby export`, to an archive."""

import json
import os
import re
import tarfile
import zipfile

import pytest
from harness import output, refused
from test_import import LISTING, SAMPLE, contents, imported, on_host, shell

FORMATS = {"out.tar": b"", "out.tar.gz": b"\x1f\x8b", "OUT.TGZ": b"\x1f\x8b",
           "out.tar.zst": b"\x28\xb5", "out.Zip": b"PK", "out": None}


def kept(result, code, *words):
    """The id of the workspace that a failed export has kept."""
    refused(result, code, *words)
    return re.search(r"cubby export (\S+)", result.stderr)[1]


def drop(caller, result, code, *words):
    output(caller.cubby("destroy", kept(result, code, *words)))


def names(path):
    with tarfile.open(path) as archive:
        return archive.getnames()


@pytest.mark.parametrize("name", FORMATS)
def test_export_then_import_keeps_everything(member, name):
    times = "find . -mindepth 1 -printf '%p %Ts\\0' | sort -z | md5sum"
    script = f'{SAMPLE} touch -hd @1234567891 run.sh src python; cd ..; python3 -c "$L"; echo'
    result = member.sh(f"{script}; {times}", "-e", f"L={LISTING}", "--out", name)
    listing, digest = output(result).splitlines()
    assert result.stderr == ""
    assert imported(member, name) == json.loads(listing)
    links = 1 if name == "out.Zip" else 2
    assert output(member.sh(f"{times}; stat -c %h tree/src/one", "--in", name)) == (
        f"{digest}\n{links}\n")
    assert name == "out" or (member.folder / name).read_bytes().startswith(FORMATS[name])


@pytest.mark.parametrize("name", ["out.tar", "out.tar.gz", "out.tar.zst"])
def test_tar_reads_the_result(member, name):
    shell(member, SAMPLE)
    output(member.sh("true", "--in", "tree", "--out", name))
    assert shell(member, f"mkdir copy; tar xpf {name} -C copy 2>&1") == ""
    assert on_host(member, "copy") == on_host(member, "tree")


def test_other_tools_read_the_zip(member):
    output(member.sh(SAMPLE, "--out", "out.zip"))
    shell(member, "unzip -tq out.zip")
    with zipfile.ZipFile(member.folder / "out.zip") as archive:
        assert archive.read("tree/数据 é.txt") == b"text\n"


def test_the_archive_may_lie_in_the_imported_folder(caller):
    caller.write({"a": "1"})
    result = caller.sh("ls -A; touch b", "--in", ".", "--out", "result.tar.zst")
    assert (output(result), result.stderr) == ("a\n", "")
    assert sorted(os.listdir(caller.folder)) == ["a", "result.tar.zst"]
    assert shell(caller, "tar tf result.tar.zst") == "a\nb\n"


def test_an_older_archive_is_replaced_whole_under_the_umask(member):
    member.write({"out.tar": "old"})
    os.link(member.folder / "out.tar", member.folder / "backup")
    assert member.sh("touch a; exit 3", "--out", "out.tar", umask=0o027).returncode == 3
    status = (member.folder / "out.tar").stat()
    assert (status.st_mode & 0o777, status.st_uid) == (0o640, member.uid)
    assert names(member.folder / "out.tar") == ["a"]
    assert (member.folder / "backup").read_text() == "old"


@pytest.mark.parametrize("name, code", [
    ("missing/out.tar", "file_not_found"), ("locked/out.tar", "denied"), ("locked", "denied"),
    ("locked/new/folder", "denied"), ("file", "invalid_path"), ("file/out", "invalid_path"),
    ("folder.zip", "invalid_path"), ("n" * 300 + ".tar", "invalid_path"),
], ids=lambda value: value[:20])
def test_the_destination_is_checked_first(member, name, code):
    shell(member, "mkdir -m 555 locked; mkdir folder.zip; touch file")
    result = member.sh("echo started", "--out", name)
    refused(result, code)
    assert result.stdout == ""


@pytest.mark.parametrize("name", ["out.tar", "new/folder"])
def test_nothing_is_made_if_nothing_runs(member, name):
    member.write({"bad.tar": "bad"})
    refused(member.sh("true", "--in", "bad.tar", "--out", name), "invalid_argument")
    assert os.listdir(member.folder) == ["bad.tar"]


@pytest.mark.parametrize("name", ["out.tar", "out"])
def test_whatever_a_workload_leaves_is_exported_or_named(member, limits, storage, name):
    limits(spec=f"storage: {storage}")
    result = member.sh("""mkdir shut; echo a >shut/file; chmod 0 shut/file shut; mkfifo fifo
        cp /bin/true setuid; chmod 6755 setuid; ln -s /etc/passwd absolute; ln -s .. up
        python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("sock\\033et")'
        echo b >~/home; echo c >/tmp/tmp; chmod 0 .""", "--out", name)
    output(result)
    assert "'fifo'" in result.stderr and "'sock\\x1bet'" in result.stderr
    if name == "out.tar":
        shell(member, "mkdir out; tar xpf out.tar -C out")
    out = member.folder / "out"
    assert sorted(os.listdir(out)) == ["absolute", "setuid", "shut", "up"]
    assert [(out / path).stat().st_mode & 0o7777 for path in ("shut", "shut/file", "setuid")] == [
        0, 0, 0o755]
    assert (out / "shut/file").read_text() == "a\n"
    assert (os.readlink(out / "absolute"), os.readlink(out / "up")) == ("/etc/passwd", "..")


def test_a_folder_mounted_in_the_workspace_is_not_exported(member):
    member.write({"lent/canary": "", "in/a": ""})
    result = member.sh("ls lent", "--in", "in", "--mount", "lent:/workspace/lent", "--out", "o.tar")
    assert output(result) == "canary\n"
    assert set(names(member.folder / "o.tar")) - {"lent"} == {"a"}


@pytest.mark.parametrize("name", FORMATS)
def test_odd_times_do_not_stop_an_export(member, name):
    output(member.sh("for t in -99999999.5 0 1 9999999999; do touch -d @$t ./$t; done",
                     "--out", name))
    assert output(member.sh("ls | wc -l; stat -c %Y 0 1", "--in", name)) == "4\n0\n1\n"


def test_only_the_first_few_left_out_are_named(member):
    result = member.sh("mkfifo f{1..300}", "--out", "out.tar")
    output(result)
    assert len(result.stderr.splitlines()) == 21 and "300 in all" in result.stderr


@pytest.mark.parametrize("part, depth", [("d", 2000), ("d" * 200, 30)], ids=["deep", "long"])
def test_a_tree_past_the_limits_fails_and_can_be_left_out(member, part, depth):
    script = f"""import os
open("result", "w")
for _ in range({depth}): os.mkdir("{part}"); os.chdir("{part}")"""
    sandbox = kept(member.python(script, "--out", "out.tar"), "invalid_path", "--exclude")
    assert os.listdir(member.folder) == []
    output(member.cubby("export", sandbox, "out.tar", "--exclude", part))
    assert names(member.folder / "out.tar") == ["result"]
    member.cubby("destroy", sandbox)


def test_the_deepest_tree_goes_out_and_in(member):
    output(member.sh(f"mkdir -p {'d/' * 511}; echo end >{'d/' * 511}f", "--out", "out"))
    assert output(member.sh(f"cat {'d/' * 511}f", "--in", "out")) == "end\n"


@pytest.mark.parametrize("script, name", [
    ("head -c 1M /dev/zero >a; echo >b", "out.tar.zst"),
    ("echo >a; truncate -s 1T b", "out.tar"),
    ("echo >a; truncate -s 1T b", "out"),
    ("head -c 600K /dev/zero >a; ln a b", "out.zip"),
])
def test_max_export(member, limits, script, name):
    limits(spec="max_export: 1MiB")
    drop(member, member.sh(script, "--out", name), "export_too_large", "'b'", "1 MiB")
    assert os.listdir(member.folder) == []


@pytest.mark.parametrize("name", ["out.tar", "out"])
def test_hard_links_stay_links_and_count_once(member, limits, name):
    limits(spec="max_export: 1MiB")
    output(member.sh("head -c 1M /dev/zero >a; for n in {1..50}; do ln a $n; done", "--out", name))
    assert int(shell(member, f"du -sk {name} | cut -f1")) < 1200


@pytest.mark.parametrize("name", ["out.tar", "out.tar.gz", "out.tar.zst", "out.zip", "out"])
def test_a_full_host_disk_keeps_the_results(member, mount, name):
    member.write({"small/older": ""})
    mount("-t", "tmpfs", "-o", "size=1m", "tmpfs", member.folder / "small")
    result = member.sh("head -c 3M /dev/urandom >big", "--out", f"small/{name}")
    sandbox = kept(result, "disk_full")
    assert os.listdir(member.folder / "small") == []
    output(member.cubby("export", sandbox, "rescued"))
    assert (member.folder / "rescued/big").stat().st_size == 3 << 20
    member.cubby("destroy", sandbox)


def test_excludes_apply_on_the_way_out(member):
    output(member.sh("mkdir -p a/cache; touch a/b.o a/b.c a/cache/x", "--out", "out",
                     "--exclude", "*.o", "--exclude", "cache/"))
    assert set(on_host(member, "out")) == {"a", "a/b.c"}


def test_exporting_a_part(member, limits):
    limits(spec="max_export: 1MiB")
    script = """mkdir -p a/b a/bb; echo 1 >a/b/c; echo 2 >a/bb/d; truncate -s 2M big
                ln -s a inside; ln -s /etc outside; mkfifo fifo"""
    sandbox = kept(member.sh(script, "--out", "out.tar"), "export_too_large")
    for path, code in [("missing", "file_not_found"), ("big/x", "file_not_found"),
                       ("../x", "invalid_path"), ("/etc", "invalid_path"),
                       ("outside/passwd", "invalid_path"), ("inside", "invalid_path"),
                       ("fifo", "invalid_path")]:
        refused(member.cubby("export", sandbox, "out.tar", "--path", path), code, status=1)
    assert os.listdir(member.folder) == []
    output(member.cubby("export", sandbox, "out.tar", "--path", "./a/b/"))
    assert names(member.folder / "out.tar") == ["a/b", "a/b/c"]
    output(member.cubby("export", sandbox, "out", "--path", "inside/bb/d"))
    assert contents(on_host(member, "out")) == {"inside/bb/d": "2\n"}
    member.cubby("destroy", sandbox)
