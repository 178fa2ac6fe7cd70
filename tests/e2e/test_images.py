"""`cubby image`: what it reads, what it refuses, and what it leaves in the store."""

import base64
import bz2
import contextlib
import errno
import fcntl
import json
import lzma
import os
import select
import signal
import socket
import stat
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

import images
import stepper
import wire
from harness import PATIENCE, STATE, children, eventually, output, processes, read, refused, status
from images import STORE, add, attempt, digest, file, folder, hard_link, link, listed, oci, tar

BASE = {"etc/passwd": "root:x:0:0::/root:/bin/sh\n", "etc/old": "old"}
TOP = {"etc/.wh.old": "", "etc/new": "new", "etc/group": "root:x:0:\n"}
MERGED = {"etc": "/", "etc/passwd": BASE["etc/passwd"], "etc/group": TOP["etc/group"],
          "etc/new": "new"}


@pytest.fixture(autouse=True)
def disk(clean_host):
    with images.own_disk("64M") as path:
        yield path


def stored(name, store=STORE):
    return wire.messages()["Image"].FromString((store / "names" / name).read_bytes())


@contextlib.contextmanager
def mounted(name, store=STORE):
    """The image, as the kernel stacks it."""
    layers = [layer.folder for layer in reversed(stored(name, store).layers)]
    with tempfile.TemporaryDirectory() as place:
        subprocess.run(["mount", "-t", "overlay", "-o",
                        f"userxattr,lowerdir={':'.join([*layers, place])}", "overlay", place],
                       cwd=store / "layers", check=True)
        try:
            yield Path(place)
        finally:
            subprocess.run(["umount", place], check=True)


def contents(name, store=STORE):
    def describe(path):
        if path.is_symlink():
            return "-> " + os.readlink(path)
        return "/" if path.is_dir() else path.read_text()
    with mounted(name, store) as top:
        return {str(Path(place, entry).relative_to(top)): describe(Path(place, entry))
                for place, folders, files in os.walk(top) for entry in folders + files}


def inventory():
    return {part: len(os.listdir(STORE / part)) for part in ("names", "ids", "layers", "drafts")}


def holding(names, layers):
    return {"names": names, "ids": names, "layers": layers, "drafts": 0}


def assert_refused(root, source, *words, code="invalid_argument", **options):
    result = attempt(root, "bad", source, **options)
    refused(result, code, "cannot import", *words, status=1)
    assert result.stdout == "" and inventory() == holding(0, 0)


def remove(root, name):
    return root.cubby("image", "rm", name)


def saved_since_25(layers, tagged=True, **config):
    layout = {}
    manifest = images.add_image(layout, layers, compress=bytes, **config)
    inner = json.loads(layout[images.blob_path(manifest["digest"])])
    return {**images.indexed(layout, [manifest] if tagged else None), "manifest.json": json.dumps([{
        "Config": images.blob_path(inner["config"]["digest"]),
        "Layers": [images.blob_path(layer["digest"]) for layer in inner["layers"]]}])}


def zstd(data):
    return subprocess.check_output(["zstd", "-1"], input=data)


KINDS = {"oci": oci, "saved": images.saved, "saved since 25": saved_since_25,
         "saved with no tag": lambda layers, **config: saved_since_25(layers, False, **config),
         "zstd layers": lambda layers, **config: oci(layers, compress=zstd, **config)}


@pytest.mark.parametrize("as_folder", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_layered_source_gives_the_same_image(root, kind, as_folder):
    layers, env = [BASE, TOP, BASE, TOP], ["PATH=/opt/bin", "EMPTY=", "EQUALS=a=b"]
    layout = KINDS[kind](layers, env=env)
    result = attempt(root, "one", images.write(layout, root.folder / "f") if as_folder else layout)
    image = stored("one")
    assert (output(result), result.stderr) == (image.id + "\n", "")
    assert contents("one") == MERGED and inventory() == holding(1, 4)
    assert (image.version, image.name, image.variables) == (1, "one", env)
    assert (image.passwd, image.group) == (BASE["etc/passwd"], TOP["etc/group"])
    assert image.digest == digest(json.dumps(images.configuration(layers, env)).encode())
    assert [layer.digest for layer in image.layers] == [digest(tar(layer)) for layer in layers]
    assert (STORE / "names/one").samefile(STORE / "ids" / image.id)


def test_a_tar_may_be_compressed_and_come_down_any_pipe(root):
    for compress in (bytes, images.squeeze, zstd, lzma.compress, bz2.compress):
        add(root, "root", compress(tar(BASE)))
        assert stored("root").layers[0].digest == digest(tar(BASE))
    root.write({"in": images.squeeze(tar(oci([BASE, TOP])))})
    output(root.host("bash", "-ec", """
        cubby image import a - <in; cat in | cubby image import b -; cubby image import c <(cat in)
        mkfifo fifo; (sleep 0.2; cat in >fifo) & cubby image import d fifo"""))
    assert [contents(name) for name in "abcd"] == [MERGED] * 4


@pytest.mark.parametrize("as_folder", [False, True])
def test_a_root_keeps_owners_modes_and_times_but_nothing_privileged(root, as_folder):
    tree = {"etc": folder(), "tmp": folder(mode=0o1777), "manifest.json": "not an image's",
            "mail": folder(mode=0o2775, gid=8, mtime=5), "mail/box": file("x", uid=7, mode=0o400),
            "closed": folder(mode=0, uid=65535), "closed/big": file(bytes(99999), mode=0, mtime=6),
            "su": file(mode=0o6755), "also": hard_link("su"), "far": file(uid=65536, gid=9),
            "out": link("/etc/shadow", uid=3, gid=4, mtime=7), "caf\udce9 e\u0301": "",
            "disk": file(type=tarfile.BLKTYPE, devmajor=4000), "pipe": file(type=tarfile.FIFOTYPE)}
    result = attempt(root, "one", images.write(tree, root.folder / "f") if as_folder else tree)
    assert output(result) and "skipped 'disk'" in result.stderr and "65534" in result.stderr
    with mounted("one") as top:
        found = {path: os.lstat(top / path) for path in tree if os.path.lexists(top / path)}
    assert set(tree) - set(found) == {"disk", "pipe"}
    assert {path: (stat.S_IMODE(s.st_mode), s.st_uid, s.st_gid) for path, s in found.items()
            if path in ("tmp", "mail", "mail/box", "closed", "su", "far", "out")} == {
        "tmp": (0o1777, 0, 0), "mail": (0o2775, 0, 8), "mail/box": (0o400, 7, 0),
        "closed": (0, 65535, 0), "su": (0o755, 0, 0), "far": (0o644, 65534, 9),
        "out": (0o777, 3, 4)}
    assert [found[path].st_mtime for path in ("mail", "closed/big", "out")] == [5, 6, 7]
    assert found["su"].st_ino == found["also"].st_ino and found["closed/big"].st_size == 99999


def test_a_folder_is_read_without_what_is_mounted_in_it(root, mount):
    source = images.write({**BASE, "proc": folder()}, root.folder / "f")
    mount("-t", "tmpfs", "tmpfs", source / "proc")
    (source / "proc/canary").touch()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(source / "socket"))
    add(root, "one", source)
    assert contents("one") == {**BASE, "etc": "/", "proc": "/"}


def test_a_sparse_file_takes_no_room(root):
    output(root.host("sh", "-ec", "truncate -s 1G big; echo end >>big; tar cSf sparse.tar big"))
    add(root, "one", "sparse.tar")
    with mounted("one") as top, open(top / "big", "rb") as big:
        assert os.pread(big.fileno(), 9, (1 << 30) - 1) == b"\0end\n"


def test_an_images_own_attributes_are_dropped(root):
    planted = {f"SCHILY.xattr.{name}": "y" for name in
               ("user.overlay.opaque", "trusted.overlay.opaque", "user.overlay.whiteout", "user.a")}
    add(root, "one", oci([BASE, {"etc": folder(pax_headers=planted),
                                 "etc/f": file(pax_headers=planted)}]))
    assert not any(os.listxattr(path) for path in STORE.glob("layers/**/*"))
    assert "etc/old" in contents("one")


LOWER = {"d/old": "1", "d/sub/old": "2", "usr/lib/old": "3", "lib": link("usr/lib"), "f": "4"}
UNCHANGED = {"d": "/", "d/old": "1", "d/sub": "/", "d/sub/old": "2", "usr": "/", "usr/lib": "/",
             "usr/lib/old": "3", "lib": "-> usr/lib", "f": "4"}
EMPTIED = {"d/old": None, "d/sub": None, "d/sub/old": None}
OPAQUE = ".wh..wh..opq"

# Entries of a layer over LOWER, and what then differs. These hold in the reverse order too.
IN_ANY_ORDER = {
    "a whiteout of a folder": ({".wh.d": ""}, {"d": None, **EMPTIED}),
    "whiteouts of nothing": ({".wh.x": "", "new/a": "5", "new/.wh.b": "", "no/.wh.c": "",
                              "f/.wh.d": ""}, {"new": "/", "new/a": "5"}),
    "an opaque folder": ({"d/sub/new": "5", "d/sub/.wh.old": "", "d/.wh.old": "",
                          f"d/{OPAQUE}": ""}, {**EMPTIED, "d/sub": "/", "d/sub/new": "5"}),
    "an opaque root": ({OPAQUE: "", "d/new": "5"},
                       {**dict.fromkeys(UNCHANGED), "d": "/", "d/new": "5"}),
    "a whiteout and a file": ({".wh.f": "", "f": "5"}, {"f": "5"}),
    "a whiteout and a folder": ({".wh.d": "", "d/new": "5"}, {**EMPTIED, "d/new": "5"}),
    "a device": ({"f": file(type=tarfile.CHRTYPE), "x": "5"}, {"f": None, "x": "5"}),
    "through a link": ({"lib/a/new": "5", "lib/.wh.old": ""},
                       {"usr/lib/a": "/", "usr/lib/a/new": "5", "usr/lib/old": None}),
    "absolute names": ({"/": folder(), "/d/new": "5"}, {"d/new": "5"}),
}
IN_ORDER = {
    "a folder over a link": ({"lib": folder(), "lib/new": "5"}, {"lib": "/", "lib/new": "5"}),
    "a removed link": ({".wh.lib": "", "lib/new": "5"}, {"lib": "/", "lib/new": "5"}),
    "a link over a folder": ({"d": link("usr/lib"), "d/.wh.old": ""},
                             {**EMPTIED, "d": "-> usr/lib"}),
    "a chain of links": ({"d/up": link("sub/../../lib/"), "abs": link("/d/up"), "abs/new": "5"},
                         {"d/up": "-> sub/../../lib/", "abs": "-> /d/up", "usr/lib/new": "5"}),
    "one name twice": ([("d", "5"), ("d", folder()), ("f", link("d")), ("f", "6")],
                       {**EMPTIED, "f": "6"}),
    "hard links": ({"a": hard_link("lib/old"), "b": hard_link("/a"), "c": hard_link("lib"),
                    "f": hard_link("a")}, {"a": "3", "b": "3", "c": "-> usr/lib", "f": "3"}),
    "a hard link to itself": ([("a", "5"), ("a", hard_link("a"))], {"a": "5"}),
    "no end mark": (tar({"a": "5"})[:1024], {"a": "5"}),
    "no entries": (bytes(1024), {}),
    "no bytes": (b"", {}),
}


@pytest.mark.parametrize("case", [*IN_ANY_ORDER, *IN_ORDER])
def test_a_layer_has_its_effect_on_those_beneath(root, case):
    layer, changes = {**IN_ANY_ORDER, **IN_ORDER}[case]
    for entries in [layer, list(layer.items())[::-1]] if case in IN_ANY_ORDER else [layer]:
        add(root, "one", oci([LOWER, entries]))
        assert contents("one") == {path: found for path, found in {**UNCHANGED, **changes}.items()
                                   if found is not None}


def test_what_a_layer_hides_stays_hidden_from_the_next(root):
    hiding = {".wh.lib": "", f"etc/{OPAQUE}": "", "accounts": "g", "etc/group": link("../accounts")}
    add(root, "one", oci([{**LOWER, **BASE}, hiding, {"lib/new": "5"}]))
    assert contents("one")["lib/new"] == "5"
    assert (stored("one").passwd, stored("one").group) == ("", "g")


def test_an_implied_folder_keeps_the_lower_ones_mode_even_in_a_shared_tar(root):
    for name, mode in ("a", 0o1777), ("b", 0o750):
        add(root, name, oci([{"tmp": folder(mode=mode, uid=5, mtime=9)}, {"tmp/new/f": "x"}]))
        with mounted(name) as top:
            found, new = (top / "tmp").stat(), (top / "tmp/new").stat()
        assert (stat.S_IMODE(found.st_mode), found.st_uid, found.st_mtime) == (mode, 5, 9)
        assert (stat.S_IMODE(new.st_mode), new.st_uid) == (0o755, 0)


def test_an_index_gives_this_hosts_image(root):
    layout = {}

    def entry(text, architecture=images.ARCHITECTURE, variant="", **more):
        platform = {"os": "linux", "architecture": architecture, "variant": variant}
        return {**images.add_image(layout, [{"f": text}]), "platform": platform, **more}
    foreign = entry("foreign", images.FOREIGN)
    attestation = entry("", annotations={"vnd.docker.reference.type": "attestation-manifest"})
    assert_refused(root, images.indexed(layout, [foreign, attestation]), "linux/" + images.FOREIGN)
    assert_refused(root, images.indexed(layout, [entry("a"), entry("b")]), "more than one image")
    inner = images.add_blob(layout, {"manifests": [foreign, attestation, entry("v9", variant="v9"),
                                                   entry("ours")]}, "index.v1+json")
    add(root, "one", images.indexed(layout, [inner, inner]))
    assert contents("one") == {"f": "ours"}


def altered(layout, data, change):
    """With the blob that holds `data` changed, or with None left out."""
    path = next(path for path, content in layout.items() if content == data)
    rest = {other: content for other, content in layout.items() if other != path}
    return {**rest, path: change} if change is not None else rest


def elf(machine):
    return b"\x7fELF\2\1" + bytes(12) + bytes([machine]) + bytes(60)


def nested(depth):
    layout = {}
    descriptor = images.add_image(layout, [BASE])
    for _ in range(depth):
        descriptor = images.add_blob(layout, {"manifests": [descriptor]}, "index.v1+json")
    return images.indexed(layout, [descriptor])


GOOD, BLOB = oci([BASE, TOP]), images.squeeze(tar(TOP))
CONFIG = json.dumps(images.configuration([BASE, TOP])).encode()
SAVED = images.saved([BASE, TOP])
FAULTS = {
    "a changed blob": (altered(GOOD, BLOB, BLOB[:4] + b"time" + BLOB[8:]), "layer 2", digest(BLOB)),
    "a short blob": (altered(GOOD, BLOB, BLOB[:-9]), digest(BLOB)[7:], "cut short"),
    "a missing blob": (altered(GOOD, BLOB, None), digest(BLOB)[7:]),
    "a blob that is a folder": (altered(GOOD, BLOB, folder()), "is not a file"),
    "a changed configuration": (altered(GOOD, CONFIG, CONFIG.replace(b"Env", b"env")), "corrupt"),
    "a changed saved one": (altered(SAVED, CONFIG, CONFIG.replace(b"Env", b"env")), "corrupt"),
    "a changed saved layer": (altered(SAVED, tar(TOP), tar(LOWER)), "layer 2", "diff_id"),
    "a wrong diff_id": (oci([BASE], rootfs={"diff_ids": [digest(b"x")]}), "layer 1", "diff_id"),
    "an empty diff_id": (oci([BASE], rootfs={"diff_ids": [digest(b"")]}), "layer 1", "diff_id"),
    "too few diff_ids": (oci([BASE], rootfs={}), "lists 1 layers"),
    "a path for a digest": (images.indexed({}, [{"digest": "sha256:../../x"}]), "not a SHA-256"),
    "no layers": (oci([]), "no layers"),
    "no index": (altered(GOOD, GOOD["index.json"], None), "index.json"),
    "an index that is not JSON": ({**GOOD, "index.json": "{"}, "index.json", "not JSON"),
    "deep indexes": (nested(4), "nested"),
    "two saved images": ({**SAVED, "manifest.json": "[{}, {}]"}, "more than one image"),
    "a layer that is no tar": (oci([b"text" * 999]), "layer 1", "not a tar"),
    "a foreign configuration": (oci([BASE], architecture=images.FOREIGN), images.FOREIGN),
    "another system": (oci([BASE], os="windows"), "windows/"),
    "a foreign shell": ({"bin": link("usr/bin"), "usr/bin/sh": link("/usr/bin/dash"),
                         "usr/bin/dash": elf(243)}, "riscv", "/bin/sh"),
    "nothing": (b"", "not a tar"),
    "no files": ({"etc": folder()}, "no files"),
    "a short tar": (tar({"etc/f": bytes(9999)})[:5000], "damaged", "etc/f"),
    "a tar with no end": (tar({"etc/f": "x"})[:1024], "cut short"),
    "a short gzip": (images.squeeze(tar(GOOD))[:-4], "cut short"),
    "an absolute name": ({"/etc/f": "x"}, "'/etc/f'", "absolute"),
    "a loop of links": (oci([{"a": link("a")}, {"a/f": "x"}]), "'a/f'", "too many"),
    "a file for a parent": (oci([LOWER, {"f/g": "x"}]), "'f/g'", "beneath a file"),
    "a file over its folder": ([("d/f", "x"), ("d", "x")], "'d'", "name of a folder"),
    "a hard link to a folder": (oci([LOWER, {"a": hard_link("d")}]), "'a'", "hard link"),
    "a whiteout of the parent": (oci([LOWER, {"d/.wh...": ""}]), "whiteout of no name"),
    "a deep path": ({"d/" * 513 + "f": "x"}, "512 levels"),
    "a deep path by a link": ({"d/" * 300 + "f": "x", "l": link("d/" * 300),
                               "l/" + "e/" * 300 + "f": "x"}, "too deep"),
}


@pytest.mark.parametrize("case", FAULTS)
def test_a_faulty_image_is_refused_by_name_and_leaves_nothing(root, case):
    assert_refused(root, *FAULTS[case])


def test_nothing_outside_the_image_is_read_or_written(root):
    root.write({"out/canary": tar(TOP)})
    out, up = root.folder / "out", "../" * 20
    before = out.stat().st_ctime_ns, (out / "canary").stat().st_ctime_ns
    for layers, words in (([{f"{up}{out}/new": "x"}], "'..'"),
                          ([{"l": link(out), "l/new": "x"}], "leads to nothing"),
                          ([{"l": link(f"{up}{out}")}, {"l/canary": "x"}], "leads out"),
                          ([{"h": hard_link(out / "canary")}], "hard link"),
                          ([{"l": link(out), "h": hard_link("l/canary")}], "hard link")):
        assert_refused(root, oci(layers), words)
    linked = altered(SAVED, tar(TOP), link(out / "canary"))
    assert_refused(root, images.write(linked, root.folder / "f"), "leads out of the image")
    add(root, "one", oci([{"l": link(out), "etc/passwd": link("/../etc/passwd"), "f": "x"},
                          {"l/.wh.canary": "", f"l/{OPAQUE}": ""}]))
    assert stored("one").passwd == ""
    assert before == (out.stat().st_ctime_ns, (out / "canary").stat().st_ctime_ns)


def test_limits(root):
    huge = tarfile.TarInfo("huge")
    huge.size = 129 << 30
    many = [{f"f{number}": "x"} for number in range(129)]
    for source, words in ((huge.tobuf(), "128 GiB"), (oci(many), "128 layers"),
                          ({"etc/group": bytes(257 << 10)}, "/etc/group"),
                          (oci([BASE], env=["A=" + "x" * 99999] * 3), "Env"),
                          ({**GOOD, "index.json": " " * (5 << 20)}, "4 MiB")):
        assert_refused(root, source, words, code="import_too_large")
    result = attempt(root, "one", oci([BASE], env=["A B=secret", "BARE", "OK=1"]))
    assert stored("one").variables == ["OK=1"]
    assert "skipped 'A B'" in result.stderr and "secret" not in result.stderr


def test_a_full_disk_refuses_an_import_but_not_a_removal(root):
    assert_refused(root, images.squeeze(tar({"f": bytes(70 << 20)})), "'f'", code="disk_full")
    add(root, "one", {"d/" * 500 + "f": "x"})
    root.host("dd", "if=/dev/zero", f"of={STORE}/filler", "bs=64k")
    with pytest.raises(OSError):
        for number in range(999):
            (STORE / f"filler{number}").mkdir()
    output(remove(root, "one"))
    assert inventory() == holding(0, 0)


def test_usage(root, member):
    assert "docker save" in output(member.cubby("image", "import", "--help"))
    for args in [], ["pull"], ["import", "a"], ["rm"], ["rm", "a", "--json"], ["ls", "a"]:
        refused(root.cubby("image", *args), "invalid_argument", "cubby image --help", status=2)
    refused(member.cubby("image", "ls"), "denied", "sudo", status=1)
    for name in "host", "../x", "":
        refused(attempt(root, name, BASE), "invalid_argument", f"'{name}'", status=1)
    refused(remove(root, "none"), "not_found", "'none'", status=1)
    for path in "missing.tar.gz", "./missing":
        assert_refused(root, path, path, code="file_not_found")
    assert_refused(root, "-", "a device")
    assert listed(root) == [] and output(root.cubby("image", "ls")) == ""


def test_layers_are_shared_and_go_with_their_last_image(root, policy):
    add(root, "base", BASE)
    refused(attempt(root, "top", altered(SAVED, tar(BASE), tar(TOP))), "invalid_argument",
            "layer 1", status=1)
    result = stepper.run(root, ["image", "import", "top", images.write(SAVED, root.folder / "f")])
    top = output(result).strip()
    folders = [step for step in result.steps if step.name == "mkdirat" and step.role != "cli"]
    assert len(folders) == 1  # Only the second layer was unpacked.
    assert inventory() == holding(2, 2)
    row = listed(root)[1]
    assert row == {"id": top, "name": "top", "state": "current", "in_use": False, "size": 42,
                   "layers": [digest(tar(BASE)), digest(tar(TOP))], "digest": digest(CONFIG),
                   "created": row["created"]}
    header, _, line = output(root.cubby("image", "ls")).splitlines()
    assert header.split() == "NAME ID SIZE LAYERS CREATED STATE".split()
    assert line.split()[:2] == ["top", top] and row["created"][:19] in line
    assert add(root, "base", LOWER) != add(root, "base", LOWER)
    assert inventory() == holding(2, 3) and contents("top") == MERGED
    policy("{version: 1, environments: {tools: {image: top}}}")
    result = remove(root, "top")
    assert output(result) == "" and "environment 'tools'" in result.stderr
    assert inventory() == holding(1, 1)
    assert remove(root, "base").stderr == "" and inventory() == holding(0, 0)


def test_no_layer_goes_while_something_that_may_need_it_cannot_be_read(root):
    add(root, "one", BASE)
    add(root, "two", TOP)
    (STORE / "names/one").write_bytes(b"\x08\x02")  # Version 2.
    assert "'one' cannot be read" in remove(root, "two").stderr
    assert inventory()["layers"] == 2
    snapshot = STATE / "stored/acme/snapshot.0123456789abcdef"
    snapshot.parent.mkdir(parents=True)
    snapshot.touch()
    assert str(snapshot) in remove(root, "one").stderr and inventory()["layers"] == 2
    snapshot.unlink()
    add(root, "one", LOWER)
    assert inventory() == holding(1, 1)


@contextlib.contextmanager
def under_way(root, name, **options):
    """An import that waits for the rest of its tar. It completes after the block."""
    with root.start("image", "import", name, "-", stdin=subprocess.PIPE, binary=True,
                    **options) as process:
        try:
            process.stdin.write(tar(BASE))
            process.stdin.flush()
            assert eventually(lambda: list(STORE.glob("drafts/*/*/etc/old")))
            yield process
            process.communicate(timeout=PATIENCE)
        finally:
            process.kill()


def assert_confined(pid, capabilities):
    found = status(pid)
    assert all(int(one) >= 0x7fb00000 for one in (found["Uid"] + " " + found["Gid"]).split())
    assert (found["Groups"], found["NoNewPrivs"]) == ("", "1")
    assert int(found["CapPrm"], 16) == int(found["CapBnd"], 16) == capabilities
    assert "a-secret" not in read(f"/proc/{pid}/environ")


def test_hostile_input_is_read_only_by_confined_processes(root):
    with open(root.folder / "canary", "w") as canary, under_way(
            root, "one", env={"TOKEN": "a-secret"}, pass_fds=[canary.fileno()]) as process:
        for pid, capabilities in zip(children(process.pid), (0, 0b11011), strict=True):
            assert_confined(pid, capabilities)
            assert status(pid)["Seccomp"] == "2" and os.listdir(f"/proc/{pid}/root") == ["etc"]
            held = {os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()}
            assert all(path.startswith(("/etc", "pipe:", "socket:")) for path in held - {"/"})
    assert process.returncode == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_an_import(root, number):
    with under_way(root, "one") as process:
        process.send_signal(number)
        assert process.wait(PATIENCE) == -number
        assert eventually(lambda: not processes("cubby-image"))
    if number == signal.SIGKILL:
        remove(root, "none")
    assert inventory() == holding(0, 0)


def test_a_slow_import_shows_progress_on_a_terminal(root):
    screen, terminal = os.openpty()
    shown = b""
    with under_way(root, "one", stderr=terminal) as process:
        for _ in range(PATIENCE * 10):
            os.write(process.stdin.fileno(), bytes(512))
            if select.select([screen], [], [], 0.1)[0]:
                shown = os.read(screen, 4096)
                break
    os.close(screen)
    os.close(terminal)
    assert process.returncode == 0 and b"Reading " in shown and b"KiB" in shown


def test_imports_and_removals_can_overlap(root):
    with under_way(root, "slow") as process:
        add(root, "quick", GOOD)
        assert inventory()["drafts"] == 1
    assert process.returncode == 0 and inventory() == holding(2, 2)
    root.write({"again": tar(oci([BASE, TOP, {"more": "x"}]))})

    def remove_the_others(step):
        if step.name == "pipe2" and step.count == 2:  # It has chosen the layers to share.
            for name in "slow", "quick":
                output(remove(root, name))
    output(stepper.run(root, ["image", "import", "last", "again"], remove_the_others))
    assert inventory() == holding(1, 3) and contents("last") == {**MERGED, "more": "x"}


CHANGES = {"mkdirat", "renameat", "renameat2", "linkat", "unlinkat", "syncfs", "fsync"}
OLD = {**BASE, "etc": "/"}
CHANGED = [(["import", "one", "new"], UNCHANGED), (["rm", "one"], None)]


def state(store=STORE):
    if not (store / "names/one").exists():
        return None
    assert (store / "ids" / stored("one", store).id).exists()
    return contents("one", store)


@pytest.mark.parametrize("fault", ["kill", "error"])
@pytest.mark.parametrize("args, new", CHANGED)
def test_a_fault_at_any_step_leaves_the_old_state_or_the_new(root, args, new, fault):
    root.write({"new": tar(LOWER)})
    add(root, "one", BASE)
    steps = [step[:3] for step in stepper.run(root, ["image", *args]).steps
             if step.role == "cli" and step.name in CHANGES and step.count < 8]
    seen = []
    for chosen in steps:
        def strike(step):
            if step[:3] == chosen:
                if fault == "kill":
                    os.kill(step.pid, signal.SIGKILL)
                return errno.EIO  # A process that is let go on makes the call before it dies.
        add(root, "one", BASE)
        assert inventory() == holding(1, 1)
        result = stepper.run(root, ["image", *args], strike)
        seen.append(state())
        assert seen[-1] in ([new] if result.returncode == 0 else [OLD, new]), chosen
    assert new in seen and OLD in seen


def after_a_power_cut(disk):
    """The state on a copy of the disk, which lacks what is only in the filesystem's cache."""
    with tempfile.TemporaryDirectory(dir="/run") as place:
        copy, store = Path(place, "disk"), Path(place, "store")
        store.mkdir()
        subprocess.run(["cp", "--sparse=always", disk, copy], check=True)
        subprocess.run(["mount", "-o", "loop", copy, store], check=True)
        try:
            return state(store)
        finally:
            subprocess.run(["umount", store], check=True)


def test_a_power_cut_leaves_the_old_state_or_the_new_and_starts_never_wait_for_a_sync(root, disk):
    root.write({"old": tar(BASE), "new": tar(LOWER)})
    records = os.open(STATE / "records", os.O_RDONLY)
    for args, new in (["import", "one", "old"], OLD), *CHANGED:
        old, seen = state(), []

        def cut(step):
            if step.name in ("syncfs", "fsync"):
                seen.append(after_a_power_cut(disk))
                fcntl.flock(records, fcntl.LOCK_EX | fcntl.LOCK_NB)
                fcntl.flock(records, fcntl.LOCK_UN)
        output(stepper.run(root, ["image", *args], cut))
        assert seen[0] == old and all(found in (old, new) for found in seen)
        assert after_a_power_cut(disk) == new
    os.close(records)


REGISTRY = "127.0.0.1:5999"
# Of admin:secret.
HASH = "$2b$04$msNDZWolDJRpPS7AUK4wJekKmPe9IIQ14wz1jEZMi8TZkAE2Bgp4i"


@pytest.fixture
def registry(root):
    """Debian's docker-registry, with one image, and a login that only root can read."""
    login = base64.b64encode(b"admin:secret").decode()
    root.write({"passwords": f"admin:{HASH}\n", "registry.yaml": json.dumps({
        "version": "0.1", "storage": {"inmemory": {}}, "http": {"addr": REGISTRY},
        "auth": {"htpasswd": {"realm": "test", "path": "passwords"}}}),
        ".docker/config.json": json.dumps({"auths": {REGISTRY: {"auth": login}}}),
        ".config/containers/registries.conf":
            f'[[registry]]\nlocation = "{REGISTRY}"\ninsecure = true\n'})
    root.folder.chmod(0o700)
    images.write(oci([BASE, TOP], env=["A=1"]), root.folder / "layout")
    with subprocess.Popen(["docker-registry", "serve", "registry.yaml"], **root.options(
            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)) as server:
        try:
            assert eventually(lambda: root.host("curl", "-s", REGISTRY).returncode == 0)
            output(root.host("skopeo", "copy", "--format=v2s2", "oci:layout",
                             f"docker://{REGISTRY}/team/app:1"))
            yield server
        finally:
            server.kill()


def test_a_registry_is_reached_with_the_admins_login(root, registry):
    reference = f"{REGISTRY}/team/app:1"
    assert_refused(root, f"{REGISTRY}/team/app:2", "manifest unknown", code="not_found")
    (root.folder / ".docker/config.json").rename(root.folder / "elsewhere")
    assert_refused(root, reference, "skopeo login", code="denied")
    for name, source in ("a", reference), ("b", "docker://" + reference):
        add(root, name, source, env={"REGISTRY_AUTH_FILE": "elsewhere"})
        assert contents(name) == MERGED and stored(name).variables == ["A=1"]
    assert inventory() == holding(2, 2)


def test_skopeo_is_unprivileged_and_ends_with_the_import(root):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(PATIENCE)
        reference = f"docker://127.0.0.1:{silent.getsockname()[1]}/app"
        with root.start("image", "import", "one", reference, env={"TOKEN": "a-secret"}) as process:
            with silent.accept()[0]:
                skopeo, = children(process.pid)
                assert_confined(skopeo, 0)
                process.kill()
                assert eventually(lambda: status(skopeo).get("State", "Z")[0] == "Z")
    assert_refused(root, reference, "skopeo", "connection refused", code="unavailable")
