"""--in: archives as real tools write them, bad ones, and folders."""

import gzip
import io
import json
import os
import random
import socket
import struct
import tarfile
import zipfile
import zlib

import pytest
from harness import CUBBY, output, refused

# Prints a folder as JSON, on the host or in a sandbox: {path: [mode, content or target]}.
LISTING = """
import hashlib, json, os, stat, sys
found = {}
for folder, folders, files in os.walk("."):
    for name in folders + files:
        path = os.path.join(folder, name)[2:]
        mode = os.lstat(path).st_mode
        data = open(path, "rb").read() if stat.S_ISREG(mode) else b""
        text = data.decode("latin-1") if len(data) < 99 else hashlib.sha256(data).hexdigest()
        found[path] = [stat.filemode(mode), os.readlink(path) if stat.S_ISLNK(mode) else text]
json.dump(found, sys.stdout)
"""
SAMPLE = r"""
mkdir -p tree/empty tree/read-only tree/src && cd tree
printf '#!/bin/sh\necho ran\n' >run.sh && chmod 755 run.sh
echo text >'数据 é.txt'; echo composed >$'\xc3\xa9'; echo decomposed >$'e\xcc\x81'
echo latin >$'caf\xe9'; echo odd >$'back\\slash\nnewline'
long=src/$(printf 'long-name-%.0s' {1..20}); echo long >$long; ln -s $long long-link
echo inside >read-only/file && chmod 444 read-only/file && chmod 555 read-only
echo linked >src/one && ln src/one src/two && ln -s /usr/bin/python3 python
truncate -s 1M sparse && echo middle >>sparse && truncate -s 2M sparse
seq 100000 >src/numbers; : >src/nothing
"""
NO_LINKS = "find . -type l -delete; "  # Some builds of zip cannot write one to a pipe.
NOISE = random.Random(1).randbytes(300_000)


def shell(caller, script):
    return output(caller.host("bash", "-ec", script))


def on_host(caller, folder):
    return json.loads(output(caller.host("python3", "-c", LISTING, cwd=caller.folder / folder)))


def imported(caller, source, *flags):
    return json.loads(output(caller.python(LISTING, "--in", source, *flags)))


def contents(listing):
    return {path: text for path, (mode, text) in listing.items() if mode[0] != "d"}


def entry(name, data=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size = len(data)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def folder(name, **fields):
    return entry(name, type=tarfile.DIRTYPE, **{"mode": 0o755, **fields})


def symlink(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=target)


def hard_link(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=target)


def tar(*entries, **options):
    result = io.BytesIO()
    with tarfile.open(fileobj=result, mode="w", **options) as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return result.getvalue()


def windows_zip(files, extra=b""):
    result = io.BytesIO()
    with zipfile.ZipFile(result, "w") as archive:
        for name, data in files.items():
            info = zipfile.ZipInfo(name)
            info.create_system, info.extra, info.compress_type = 0, extra, zipfile.ZIP_DEFLATED
            archive.writestr(info, data)
    return result.getvalue()


def flip(data, position):
    damaged = bytearray(data)
    damaged[position] ^= 0x55
    return bytes(damaged)


def assert_refused(caller, data, *words, code="invalid_argument"):
    caller.write({"input": data})
    result = caller.sh("echo started", "--in", "input")
    refused(result, code, *words)
    assert result.stdout == ""


@pytest.mark.parametrize("command", [
    "tar cSf ../input .",
    "tar cSzf ../input --format=pax *",
    "tar cf ../input --zstd .",
    "tar cJf ../input .",
    "tar cjf ../input .",
    "tar c . | pzstd -q >../input",
    "tar c . | split -b 70001 --filter=gzip >../input",
    "tar c . | split -b 700001 --filter=bzip2 >../input",
    "tar cf ../input . run.sh run.sh",
    "{ tar cz src; tar cz --exclude=./src .; } >../input",
    "bsdtar czf - . | cat >../input",
    "python3 -m tarfile -c ../input .",
    "zip -qry ../input.zip . && mv ../input.zip ../input",
    "zip -qry -fz ../input.zip . && mv ../input.zip ../input",
    NO_LINKS + "zip -qr - . | cat >../input",
    "cp -a . ../input",
])
def test_what_real_tools_write_arrives_whole(member, command):
    shell(member, SAMPLE + command)
    assert imported(member, "input") == on_host(member, "tree")


@pytest.mark.parametrize("command", ["tar c .", "tar cz .", "tar c --zstd .",
                                     NO_LINKS + "zip -qr - ."])
def test_a_pipe_works(member, command):
    shell(member, SAMPLE)
    result = member.host("bash", "-c", f'{CUBBY} run --in <(cd tree; {command}) -- "$@"', "-",
                         "python3", "-c", LISTING)
    assert json.loads(output(result)) == on_host(member, "tree")


def test_a_repository_arrives_clean(caller, limits, storage):
    limits(spec=f"storage: {storage}")
    shell(caller, SAMPLE + """git init -q; git add .; git -c user.name=a -c user.email=a@b \
          commit -qm first; git archive HEAD >../head.tar""")
    assert output(caller.sh("./run.sh; git status --porcelain", "--in", "tree")) == "ran\n"
    assert contents(imported(caller, "head.tar")) == {
        path: text for path, text in contents(on_host(caller, "tree")).items()
        if not path.startswith(".git/")}


def test_cubby_leaves_no_litter_in_the_workspace(member):
    member.write({"empty.tar": tar()})
    script = "git init -q 2>/dev/null; touch f; git add .; git ls-files"
    assert output(member.sh(script, "--in", "empty.tar")) == "f\n"


@pytest.mark.parametrize("data", [tar(), gzip.compress(tar()), windows_zip({})],
                         ids=["tar", "gzip", "zip"])
def test_an_empty_archive_is_an_empty_workspace(member, data):
    member.write({"input": data})
    assert imported(member, "input") == {}


def test_macos_tar(member):
    attributes = {"LIBARCHIVE.xattr.com.apple.quarantine": "MDA4MQ",
                  "SCHILY.xattr.com.apple.quarantine": "0081", "SCHILY.fflags": "hidden"}
    member.write({"input": tar(entry("./._cafe\u0301", b"\0\5\26\7"),
                               entry("./cafe\u0301", b"text", pax_headers=attributes))})
    assert contents(imported(member, "input")) == {"._cafe\u0301": "\0\5\26\7",
                                                   "cafe\u0301": "text"}


def test_windows_zip(member):
    files = {"docs\\": "", "docs\\a.txt": "a", "docs\\cafX.txt": "dos", "数据\\e\u0301": "flag"}
    member.write({"input": windows_zip(files).replace(b"cafX", b"caf\x82")})
    found = imported(member, "input")
    assert contents(found) == {"docs/a.txt": "a", "docs/café.txt": "dos", "数据/e\u0301": "flag"}
    assert found["docs"][0].startswith("drwx")


def test_a_zip_may_give_a_unicode_name_beside_a_local_one(member):
    field = b"\1" + struct.pack("<I", zlib.crc32(b"local.txt")) + "мир.txt".encode()
    extra = b"up" + struct.pack("<H", len(field)) + field
    member.write({"input": windows_zip({"local.txt": "a", "renamed.txt": "b"}, extra)})
    assert contents(imported(member, "input")) == {"мир.txt": "a", "renamed.txt": "b"}


def test_a_tar_is_not_mistaken_for_what_it_holds(member):
    member.write({"input": tar(entry("PK\3\4", b"a"), entry("z", windows_zip({"inner": "b"})))})
    assert set(imported(member, "input")) == {"PK\3\4", "z"}


def test_times_links_and_holes_are_kept(member):
    shell(member, SAMPLE + "touch -hd @1234567890.5 run.sh src python; tar cSf ../input .")
    script = "stat -c %.1Y run.sh src python; stat -c %h src/one"
    assert output(member.sh(script, "--in", "tree")).split() == ["1234567890.5"] * 3 + ["2"]
    *times, links, blocks = output(member.sh(script + "; stat -c %b sparse", "--in",
                                             "input")).split()
    assert (times, links) == (["1234567890.0"] * 3, "2") and int(blocks) < 100


WHOLE = tar(entry("first", b"1"), entry("second", NOISE), entry("third", b"3"))
ZIP = windows_zip({"first": "1", "second": NOISE})
DAMAGED = {
    "cut in a file": (WHOLE[:200_000], "'second'"),
    "cut between entries": (WHOLE[:1024], "'first'"),
    "cut, then compressed": (gzip.compress(WHOLE[:1024]), "'first'"),
    "bad header": (flip(WHOLE, 1030), "'first'"),
    "zeroed header": (WHOLE[:1024] + bytes(512) + WHOLE[1536:], "'first'"),
    "cut gzip": (gzip.compress(WHOLE)[:200_000], "'second'"),
    "gzip without its trailer": (gzip.compress(WHOLE)[:-4], "cut short"),
    "gzip checksum": (flip(gzip.compress(WHOLE), -6), "checksum"),
    "gzip content": (flip(gzip.compress(WHOLE), 100_000), "gzip"),
    "cut zip": (ZIP[:-30], "zip"),
    "zip content": (flip(ZIP, 100_000), "'second'"),
    "zip understating a size": (ZIP.replace(struct.pack("<I", len(NOISE)), b"\1\0\0\0"),
                                "stated size"),
    "negative size": (entry("minus", size=-512)[0].tobuf(tarfile.GNU_FORMAT) + tar(), "negative"),
    "negative pax size": (tar(entry("minus", pax_headers={"size": "-512"})), "negative"),
    "endless zeros": (gzip.compress(bytes(1 << 20)) * 100, "padding"),
    "no bytes": (b"", "empty"),
    "text": (b"hello\n" * 1000, "not a tar"),
    "compressed text": (gzip.compress(b"hello\n" * 1000), "not a tar"),
}


@pytest.mark.parametrize("fault", DAMAGED)
def test_damage_is_refused(member, fault):
    assert_refused(member, *DAMAGED[fault])


@pytest.mark.parametrize("tool", ["zstd", "xz", "bzip2"])
def test_damaged_compression_is_refused(member, tool):
    data = output(member.host(tool, input=WHOLE, binary=True))
    assert_refused(member, data[:-3], "damaged")
    assert_refused(member, flip(data, len(data) // 2), "damaged")


def test_an_encrypted_zip_is_refused(member):
    shell(member, "echo text >secret; zip -qP word input.zip secret")
    refused(member.sh("true", "--in", "input.zip"), "invalid_argument", "'secret'", "encrypted")


@pytest.mark.parametrize("option", ["-Z", "--lz4", "--lzma", "--uuencode", "--format=cpio",
                                    "--format=7zip", "--format=iso9660"])
def test_other_formats_are_refused(member, option):
    shell(member, f"echo text >file; bsdtar -cf input {option} file")
    refused(member.sh("true", "--in", "input"), "invalid_argument", "input")


HOSTILE = {
    "absolute": ([entry("/tmp/x")], "'/tmp/x'"),
    "dot-dot": ([entry("a/../../x")], "'a/../../x' has '..'"),
    "device": ([entry("null", type=tarfile.CHRTYPE, devmajor=1, devminor=3)], "'null'"),
    "fifo": ([entry("pipe", type=tarfile.FIFOTYPE)], "'pipe'"),
    "through a link": ([symlink("up", ".."), entry("up/x")], "'up/x'"),
    "through a link inside": ([folder("d"), symlink("l", "d"), entry("l/x")], "'l/x'"),
    "through a chain": ([symlink("a", "b"), symlink("b", "/"), entry("a/c/x")], "'a/c/x'"),
    "beneath a file": ([entry("f"), entry("f/x")], "'f/x'"),
    "link over a folder": ([folder("d", mode=0o777), symlink("d", "..")], "'d'"),
    "hard link out": ([hard_link("h", "../x")], "'h'"),
    "hard link ahead": ([hard_link("h", "f"), entry("f")], "'h'"),
    "hard link to a link": ([symlink("l", "/etc/passwd"), hard_link("h", "l")], "'h'"),
    "hard link through a link": ([entry("d/f"), symlink("l", "d"), hard_link("h", "l/f")], "'h'"),
    "long name": ([entry("n" * 256)], "255 bytes"),
    "long path": ([entry("/".join(["n" * 200] * 21))], "4095 bytes"),
    "deep": ([entry("d/" * 512 + "x")], "512 levels"),
}


@pytest.mark.parametrize("kind", HOSTILE)
def test_hostile_entries_are_refused(member, kind):
    entries, words = HOSTILE[kind]
    assert_refused(member, tar(*entries), words)


def test_a_zip_cannot_climb_with_backslashes(member):
    assert_refused(member, windows_zip({"..\\x": ""}), "'../x' has '..'")


def test_a_file_in_a_zip_is_never_taken_for_a_folder(member):
    shell(member, r"echo text >'odd\'; zip -q input.zip odd*")
    refused(member.sh("true", "--in", "input.zip"), "invalid_argument", "backslash")


def test_the_later_of_two_names_wins(member):
    member.write({"input": tar(
        entry("a", b"old and longer"), hard_link("b", "a"), entry("a", b"new"),
        entry("kept", b"kept"), symlink("l", "kept"), entry("l", b"file"),
        entry("s"), symlink("s", "a"), symlink("d", "kept"), folder("d", mode=0o700),
        folder("d", mode=0o750))})
    found = imported(member, "input")
    assert contents(found) == {"a": "new", "b": "old and longer", "kept": "kept", "l": "file",
                               "s": "a"}
    assert (found["d"][0], found["kept"][0]) == ("drwxr-x---", "-rw-r--r--")


def test_owners_privileged_bits_and_attributes_are_dropped(member):
    headers = {"SCHILY.xattr.user.note": "x", "SCHILY.fflags": "schg",
               "SCHILY.acl.access": "user::rwx,user:7:rwx,group::r-x,mask::rwx,other::r-x"}
    member.write({"input": tar(folder(".", mode=0), folder("d", mode=0o3775),
                               entry("f", mode=0o6755, uid=7, gid=7, pax_headers=headers))})
    script = "stat -c '%a %u' d f; python3 -c 'import os; print(os.listxattr(\"f\"))'; rm f"
    assert output(member.sh(script, "--in", "input")) == "775 1000\n755 1000\n[]\n"


def test_import_merges_into_the_layout(member, limits):
    limits(template="layout: [input, output], read_only: [input]")
    member.write({"good": tar(folder("input"), entry("input/a", b"a"))})
    assert set(imported(member, "good")) == {"input", "input/a", "output"}
    assert_refused(member, tar(symlink("input", "/etc")), "'input'")
    assert_refused(member, tar(entry("output")), "'output'")


def test_max_import_counts_what_is_unpacked(member, limits):
    limits(spec="max_import: 1MiB")
    shell(member, """mkdir exact over holes; head -c 1M /dev/zero >exact/a; ln exact/a exact/b
          cp exact/a over; echo >over/b; tar czf over.tgz -C over .; zip -qj over.zip over/*
          truncate -s 1T holes/a; tar cSf holes.tar -C holes .""")
    assert set(imported(member, "exact")) == {"a", "b"}
    assert set(imported(member, "over.tgz", "--exclude", "a")) == {"b"}
    for source in ("over", "over.tgz", "over.zip", "holes", "holes.tar"):
        refused(member.sh("true", "--in", source), "import_too_large", "1 MiB")
    endless = f"{CUBBY} run --in <(printf 'PK\\3\\4'; cat /dev/zero) -- true"
    refused(member.host("bash", "-c", endless), "import_too_large")


@pytest.mark.parametrize("sizes", [[40 << 20], [20_000] * 2000], ids=["large", "small"])
def test_a_full_workspace(member, limits, storage, sizes):
    limits(spec=f"storage: {storage}, disk: 16MiB, max_import: 1GiB")
    data = tar(*(entry(f"f{number}", bytes(size)) for number, size in enumerate(sizes)))
    assert_refused(member, gzip.compress(data, 1), "'f", code="disk_full")


def test_a_small_sandbox_can_import(member, limits):
    limits(spec="storage: memory, memory: 16MiB, pids: 4")
    member.write({"input": gzip.compress(tar(*(entry(f"f{n}", NOISE[:9000]) for n in range(400))))})
    assert output(member.sh("set -- *; echo $#", "--in", "input")) == "400\n"


@pytest.mark.parametrize("source", ["tree", "tree.tar", "tree.zip"])
def test_excludes(member, source):
    kept = ["a.c", "lib/build", "lib/top", "docs/a.md"]
    left = ["a.o", "lib/b.o", "build/x", "src/build/y", "top", "docs/x/y/a.tmp", "docs/a.tmp"]
    member.write({f"tree/{name}": "" for name in kept + left})
    shell(member, "cd tree; zip -qr ../tree.zip .; mkfifo pipe.o; tar cf ../tree.tar .")
    flags = [word for glob in ("*.o", "build/", "./top", "docs/**/*.tmp")
             for word in ("--exclude", glob)]
    assert set(contents(imported(member, source, *flags))) == set(kept)


def test_special_files_and_mounts_in_a_folder_are_named_and_left_out(member, mount):
    member.write({"tree/file": "", "tree/mounted/covered": "", "outside/canary": ""})
    tree = member.folder / "tree"
    os.mkfifo(tree / "fifo")
    os.mknod(tree / "device", 0o20666, os.makedev(1, 5))
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(tree / "socket"))
    mount("--bind", member.folder / "outside", tree / "mounted")
    result = member.sh("find . -mindepth 1", "--in", "tree")
    assert output(result) == "./file\n"
    for name in ("fifo", "device", "socket", "mounted"):
        assert f"'{name}'" in result.stderr


@pytest.mark.parametrize("name", ["a/file", "a"])
def test_what_the_caller_cannot_read_is_an_error(member, name):
    member.write({"tree/a/file": "", "tree/b": ""})
    (member.folder / "tree" / name).chmod(0)
    refused(member.sh("true", "--in", "tree"), "denied", f"'{name}'")
    assert set(imported(member, "tree", "--exclude", "a")) == {"b"}


def test_a_source_that_cannot_be_opened(member, root):
    root.write({"private.tar": tar()})
    (root.folder / "private.tar").chmod(0o600)
    refused(member.sh("true", "--in", "missing"), "file_not_found", "missing")
    refused(member.sh("true", "--in", root.folder / "private.tar"), "denied")
    refused(member.sh("true", "--in", "/dev/zero"), "invalid_path")
