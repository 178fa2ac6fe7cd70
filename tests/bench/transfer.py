"""Archives in and out, beside GNU tar on the same kind of filesystem, and a real build."""

import contextlib
import os
import random
import shutil
import subprocess
import time
from pathlib import Path
from typing import Iterator

from timing import CUBBY, SCRATCH, heading, interleave, row, timed

ROUNDS = 7
TAR = "/usr/bin/tar"


def make_tree(top: Path, files: int, median_size: int) -> Path:
    """Source-like files, cut from the system's C headers, with sizes spread as in a repository."""
    chance = random.Random(files)
    headers = sorted(Path("/usr/include/linux").glob("*.h"))
    text = b"".join(path.read_bytes() for path in headers)
    for number in range(files):
        path = top / f"part{number // 400}" / f"module{number // 20}" / f"file{number}.h"
        path.parent.mkdir(parents=True, exist_ok=True)
        size = min(int(median_size * chance.lognormvariate(0, 1)), len(text) // 2)
        start = chance.randrange(len(text) - size)
        path.write_bytes(text[start:start + size])
    return top


def make_noise(top: Path, mebibytes: int) -> Path:
    top.mkdir()
    with open(top / "noise", "wb") as noise:
        for _ in range(mebibytes):
            noise.write(os.urandom(1 << 20))
    return top


@contextlib.contextmanager
def fresh_filesystem(storage: str) -> Iterator[Path]:
    """A tmpfs, or ext4 with no journal on a direct-I/O loop device, like a workspace's."""
    image, place = SCRATCH / "peer.img", SCRATCH / "peer"
    script = """fallocate -l 2G "$1"
        mkfs.ext4 -q -b 4096 -i 8192 -m0 -O ^has_journal \\
            -E nodiscard,assume_storage_prezeroed=1 "$1"
        loop=$(losetup --find --show --direct-io=on --sector-size 4096 "$1")
        mount -o noatime,nobarrier,noinit_itable "$loop" "$2"; losetup -d "$loop"; rm "$1" """
    place.mkdir(exist_ok=True)
    subprocess.run(["sh", "-ec", script if storage == "disk" else 'mount -t tmpfs tmpfs "$2"',
                    "sh", image, place], check=True)
    try:
        yield place
    finally:
        subprocess.run(["umount", place], check=True)


def tar_extract(storage: str, archive: Path) -> float:
    with fresh_filesystem(storage) as place:
        return timed(TAR, "--no-same-owner", "-xzf", archive, "-C", place)


def cubby_export(archive: Path, destination: Path) -> float:
    """From the command's last output to the end of `cubby run`."""
    destination.unlink(missing_ok=True)
    with subprocess.Popen([CUBBY, "run", "-t", "wide-disk", "--in", archive, "--out", destination,
                           "--", "echo"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as job:
        assert job.stdout
        job.stdout.readline()
        began = time.perf_counter()
    assert job.returncode == 0
    return (time.perf_counter() - began) * 1000


def tar_create(tree: Path, archive: Path) -> float:
    archive.unlink(missing_ok=True)
    return timed(TAR, "-czf", archive, "-C", tree, ".")


def compare(title: str, tree: Path, rounds: int, with_targets: bool) -> None:
    archive = SCRATCH / "tree.tar.gz"
    tar_create(tree, archive)
    heading(title)
    for storage in ("disk", "memory"):
        times = interleave({
            "tar": lambda: tar_extract(storage, archive),
            "cubby": lambda: timed(CUBBY, "run", "-t", f"wide-{storage}", "--in", archive, "--",
                                   "true"),
        }, rounds)
        row(f"import tar.gz, {storage} workspace", "`tar xzf`", times["tar"], times["cubby"],
            1.5 if with_targets else None)
    outputs = {"tar": SCRATCH / "peer.tar.gz", "tar.zst": SCRATCH / "out.tar.zst",
               "tar.gz": SCRATCH / "out.tar.gz"}
    times = interleave({"tar": lambda: tar_create(tree, outputs["tar"]),
                        "tar.zst": lambda: cubby_export(archive, outputs["tar.zst"]),
                        "tar.gz": lambda: cubby_export(archive, outputs["tar.gz"])}, rounds)
    for kind, target in (("tar.zst", 3), ("tar.gz", 1)):
        size = outputs[kind].stat().st_size / outputs["tar"].stat().st_size
        row(f"export {kind}, {size:.2f} of the size", "`tar czf`", times["tar"], times[kind],
            target if with_targets else None)
    shutil.rmtree(tree)


def run() -> None:
    compare("10,000 files, 66 MB", make_tree(SCRATCH / "tree", 10_000, 4000), ROUNDS, True)
    compare("100,000 tiny files", make_tree(SCRATCH / "tree", 100_000, 100), 3, False)
    compare("One 256 MiB file of noise", make_noise(SCRATCH / "tree", 256), 1, False)


def run_build() -> None:
    source, native = SCRATCH / "source", SCRATCH / "native"
    make = ["/usr/bin/make", "-s", f"-j{len(os.sched_getaffinity(0))}"]
    shutil.copytree(".", source, ignore=shutil.ignore_patterns(".git", "build"))

    def build_natively() -> float:
        shutil.rmtree(native, ignore_errors=True)
        shutil.copytree(source, native)
        return timed(*make, "-C", native)

    times = interleave({
        "native": build_natively,
        "cubby": lambda: timed(CUBBY, "run", "-t", "wide-disk", "--in", source, "--", *make),
    }, 5)
    heading("A real job")
    row("building Cubby, with start and import", "no sandbox", times["native"], times["cubby"],
        1 / 1.05)
