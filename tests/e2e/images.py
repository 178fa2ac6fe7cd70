"""
Images for tests. A tree is {path: bytes, text or an Entry}, or a list of such pairs where order or
repetition matters. A layout is a tree too.
"""

import collections
import contextlib
import functools
import gzip
import hashlib
import io
import json
import os
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from harness import STATE, TOP, output

STORE = STATE / "images"
DEBIAN = TOP / os.environ.get("BUILD", "build") / "debian.tar"
ARCHITECTURE, FOREIGN = ("amd64", "arm64") if platform.machine() == "x86_64" else ("arm64", "amd64")
MTIME = 1600000000
MEDIA = "application/vnd.oci.image."

# `fields` are those of a TarInfo.
Entry = collections.namedtuple("Entry", "data fields")


def file(data=b"", **fields):
    return Entry(data.encode() if isinstance(data, str) else data, {"mode": 0o644, **fields})


def folder(**fields):
    return Entry(b"", {"type": tarfile.DIRTYPE, "mode": 0o755, **fields})


def link(target, **fields):
    return Entry(b"", {"type": tarfile.SYMTYPE, "linkname": str(target), **fields})


def hard_link(target):
    return Entry(b"", {"type": tarfile.LNKTYPE, "linkname": str(target)})


def tar(tree):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path, entry in tree.items() if isinstance(tree, dict) else tree:
            entry = entry if isinstance(entry, Entry) else file(entry)
            info = tarfile.TarInfo(path)
            for key, value in {"mtime": MTIME, "size": len(entry.data), **entry.fields}.items():
                setattr(info, key, value)
            archive.addfile(info, io.BytesIO(entry.data))
    return packed.getvalue()


def write(tree, path):
    """The tree as a folder on the host."""
    path.mkdir()
    subprocess.run(["tar", "-xp", "--numeric-owner", "-C", path], input=tar(tree), check=True)
    return path


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def blob_path(name):
    return "blobs/" + name.replace(":", "/")


def add_blob(layout, content, kind, **more):
    """Returns its descriptor."""
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    layout[blob_path(digest(data))] = data
    return {"mediaType": MEDIA + kind, "digest": digest(data), "size": len(data), **more}


def as_tars(layers):
    return [layer if isinstance(layer, bytes) else tar(layer) for layer in layers]


def configuration(layers, env=(), **more):
    return {"architecture": ARCHITECTURE, "os": "linux", "config": {"Env": list(env)},
            "rootfs": {"type": "layers", "diff_ids": list(map(digest, as_tars(layers)))}, **more}


def squeeze(data):
    return gzip.compress(data, 1, mtime=0)


def add_image(layout, layers, compress=squeeze, **config):
    """Each layer is a tree or a tar. Returns the manifest's descriptor."""
    layers = as_tars(layers)
    return add_blob(layout, {
        "schemaVersion": 2, "mediaType": MEDIA + "manifest.v1+json",
        "config": add_blob(layout, configuration(layers, **config), "config.v1+json"),
        "layers": [add_blob(layout, compress(layer), "layer.v1.tar+gzip") for layer in layers],
    }, "manifest.v1+json")


def indexed(layout, descriptors):
    return {**layout, "oci-layout": '{"imageLayoutVersion": "1.0.0"}',
            "index.json": json.dumps({"schemaVersion": 2, "manifests": descriptors})}


def oci(layers, **options):
    layout = {}
    return indexed(layout, [add_image(layout, layers, **options)])


def saved(layers, **config):
    """As `docker save` wrote until version 25, with a link for a layer that comes twice."""
    layers = as_tars(layers)
    text = json.dumps(configuration(layers, **config)).encode()
    paths = [f"{number:064x}/layer.tar" for number in range(len(layers))]
    name = digest(text)[7:] + ".json"
    return {**{path: layer if layers.index(layer) == n else link("../" + paths[layers.index(layer)])
               for n, (path, layer) in enumerate(zip(paths, layers))},
            name: text, "repositories": "{}",
            "manifest.json": json.dumps([{"Config": name, "RepoTags": ["a:b"], "Layers": paths}])}


def program(path):
    return file(Path(path).read_bytes(), mode=0o755)


ACCOUNTS = {"etc/passwd": "root:x:0:0::/root:/bin/sh\nmail:x:8:8::/var/mail:/bin/false\n",
            "etc/group": "root:x:0:\nmail:x:8:\n"}


@functools.cache
def small():
    """The host's shell and a few of its tools, with their libraries. Do not change the result."""
    tools = {name: shutil.which(name) for name in
             "sh cat chmod env getent id ln ls mkdir readlink rm sleep stat touch whoami".split()}
    needed = subprocess.check_output(["ldd", *tools.values()], text=True)
    return {"bin": link("usr/bin"), "tmp": folder(mode=0o1777), "root": folder(mode=0o700),
            **ACCOUNTS, **{f"usr/bin/{name}": program(path) for name, path in tools.items()},
            **{path: program("/" + path) for path in re.findall(r"\s/(\S+) \(", needed)}}


# Prints its user's name, and the address of each argument.
HELLO = r"""
#include <arpa/inet.h>
#include <netdb.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>
int main(int argc, char **argv) {
    puts(getpwuid(getuid())->pw_name);
    while (*++argv)
        puts(inet_ntoa(*(struct in_addr *)gethostbyname(*argv)->h_addr));
}
"""


@functools.cache
def musl():
    """Only /bin/hello and musl. Do not change the result."""
    loader = f"lib/ld-musl-{platform.machine()}.so.1"
    with tempfile.TemporaryDirectory() as work:
        subprocess.run(["musl-gcc", "-xc", "-", "-o", f"{work}/hello"], input=HELLO, text=True,
                       check=True)
        return {**ACCOUNTS, loader: program("/" + loader), "bin/hello": program(f"{work}/hello")}


def make_mirror(package, place):
    """A flat repository, for `deb [trusted=yes] URL ./`, of a folder that has DEBIAN/control."""
    place.mkdir(exist_ok=True)
    output(subprocess.run(["sh", "-ec", """
        dpkg-deb -b "$0" only.deb
        { dpkg-deb -f only.deb; echo Filename: only.deb; echo Size: $(stat -c %s only.deb)
          echo SHA256: $(sha256sum <only.deb | cut -c-64); } >Packages
        """, package], cwd=place, capture_output=True))


def attempt(root, name, source, **options):
    """Runs `cubby image import` on a path or a reference, or on the bytes or the tree of a tar."""
    if not isinstance(source, (str, Path)):
        (root.folder / "image").write_bytes(*as_tars([source]))
        source = "image"
    return root.cubby("image", "import", name, source, **options)


def add(root, name, source, **options):
    """Imports it, and returns its id."""
    return output(attempt(root, name, source, **options)).strip()


def listed(root):
    return json.loads(output(root.cubby("image", "ls", "--json")))


@contextlib.contextmanager
def own_disk(size="600M"):
    """Puts the store on a filesystem of its own, which is quick to sync and to throw away."""
    STORE.mkdir(mode=0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir="/run") as disk:
        subprocess.run(["mkfs.ext4", "-q", "-m0", "-Eassume_storage_prezeroed=1", "-Jsize=4",
                        "-b4096", disk.name, size], check=True, stdout=subprocess.DEVNULL)
        subprocess.run(["mount", "-o", "loop", disk.name, STORE], check=True)
        try:
            (STORE / "lost+found").rmdir()
            yield Path(disk.name)
        finally:
            subprocess.run(["umount", "--lazy", STORE], check=True)
