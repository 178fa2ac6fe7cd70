"""Starts on imported images beside crun, and snapshots and forks beside `cp -a`."""

import contextlib
import io
import json
import shutil
import subprocess
import tarfile
import time
from pathlib import Path
from typing import Dict, Iterator

import daemon
import peers
from start import batches
from timing import CUBBY, SCRATCH, apply_policy, heading, interleave, row, timed
from transfer import TAR, fresh_filesystem, make_tree

LAYERS = 40


def cubby(*words: object) -> str:
    return subprocess.check_output([CUBBY, *map(str, words)], text=True).strip()


def make_root(top: Path) -> Path:
    """Enough of the host to run `true`, and a gigabyte of other files."""
    needs = subprocess.check_output(["ldd", "/usr/bin/true"], text=True).split()
    libraries = [word for word in needs if word.startswith("/")]
    for folder in ("proc", "dev", "tmp", "workspace"):
        (top / folder).mkdir(parents=True)
    subprocess.run(["cp", "--parents", "-L", "/usr/bin/true", *libraries, top], check=True)
    make_tree(top / "opt", 50_000, 12_500)
    return top


def make_layered(root: Path, top: Path) -> Path:
    """What `docker save` would write for that root, less its bulk, beneath many small layers."""
    top.mkdir()
    names = [f"{number}.tar" for number in range(LAYERS)]
    timed(TAR, "-cf", top / names[0], "-C", root, "--exclude=./opt", ".")
    for name in names[1:]:
        with tarfile.open(top / name, "w") as layer:
            layer.addfile(tarfile.TarInfo(f"usr/bin/{name}"), io.BytesIO())
    sums = subprocess.check_output(["sha256sum", *names], cwd=top, text=True).split()[::2]
    architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    (top / "config.json").write_text(json.dumps({
        "architecture": architecture, "os": "linux",
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in sums]}}))
    (top / "manifest.json").write_text(json.dumps([{"Config": "config.json", "Layers": names}]))
    return top


def compare_imports(root: Path) -> None:
    archive, place = SCRATCH / "root.tar.gz", SCRATCH / "unpacked"
    timed(TAR, "-I", "gzip -1", "-cf", archive, "-C", root, ".")

    def with_tar() -> float:
        place.mkdir()
        subprocess.run(["sync"], check=True)
        elapsed = timed(TAR, "-xzf", archive, "-C", place) + timed("/bin/sync", "-f", place)
        shutil.rmtree(place)
        return elapsed

    def with_cubby() -> float:
        subprocess.run(["sync"], check=True)
        elapsed = timed(CUBBY, "image", "import", "trial", archive)
        cubby("image", "rm", "trial")
        return elapsed

    times = interleave({"tar": with_tar, "cubby": with_cubby}, 1)
    heading("A 1 GB image of 50,000 files")
    row("import from tar.gz", "`tar xzf`, `sync`", times["tar"], times["cubby"])


def run_images() -> None:
    root = make_root(SCRATCH / "root")
    compare_imports(root)
    cubby("image", "import", "large", root)
    cubby("image", "import", "layered", make_layered(root, SCRATCH / "layered"))
    apply_policy(environments=["large: {image: large}", "layered: {image: layered}",
                               "writable: {image: large, user: root, writable_root: true}"])
    subprocess.run(["sync"], check=True)
    trials = {f"{environment} {spec}": lambda spec=spec, environment=environment: timed(
        CUBBY, "run", "--spec", spec, "--environment", environment, "--", "true")
        for spec in ("memory", "disk") for environment in ("host", "large", "layered", "writable")}
    trials["crun"] = peers.crun(["true"], root)
    trials["named"] = lambda: timed(CUBBY, "run", "-t", "disk", "--workspace", "kept", "--", "true")
    for title, rounds, size, pause in (("back to back", 10, 30, 0.0), ("50 ms apart", 15, 3, 0.05)):
        times, _ = batches(trials, rounds, size, pause)
        heading(f"Cold start on an image, {title}")
        for spec in ("memory", "disk"):
            host = times[f"host {spec}"]
            row(f"1 GB, {spec} workspace", "`image: host`", host, times[f"large {spec}"], 1 / 1.2)
            row(f"1 GB, {spec} workspace", "crun, same root", times["crun"], times[f"large {spec}"],
                2)
            row(f"1 GB, writable root, {spec}", "`image: host`", host, times[f"writable {spec}"])
            row(f"{LAYERS} layers, {spec}", "`image: host`", host, times[f"layered {spec}"])
        row("a named workspace, no image", "its own disk", times["host disk"], times["named"])


@contextlib.contextmanager
def quiet_disk() -> Iterator[None]:
    """Lets the last contender's removals reach the disk before the next begins."""
    yield
    time.sleep(0.3)
    subprocess.run(["sync"], check=True)


def compare_copies(title: str, tree: Path, rounds: int, target: float = 0) -> None:
    box = cubby("create", "-t", "wide-disk", "--in", tree)
    cubby("exec", box, "--", "true")
    snapshot = cubby("snapshot", "create", box)

    def with_cp() -> float:
        with quiet_disk(), fresh_filesystem("disk") as place:
            return timed("/bin/cp", "-a", tree, place) + timed("/bin/sync", "-f", place)

    def made(words: list, removal: list) -> float:
        with quiet_disk():
            elapsed = timed(CUBBY, *words, stdout=SCRATCH / "id")
            cubby(*removal, (SCRATCH / "id").read_text().strip())
        return elapsed

    fork = ["create", "--from", snapshot]
    times: Dict[str, float] = interleave({
        "cp": with_cp,
        "snapshot, running": lambda: made(["snapshot", "create", box], ["snapshot", "rm"]),
        "fork": lambda: made(fork, ["destroy"]),
        "fork onto a larger disk": lambda: made([*fork, "-t", "larger-disk"], ["destroy"]),
    }, rounds)
    heading(title)
    for name in list(times)[1:]:
        row(name, "`cp -a`, `sync`", times["cp"], times[name],
            target if target and "larger" not in name else None)
    cubby("snapshot", "rm", snapshot)
    cubby("destroy", box)


def run_snapshots() -> None:
    with daemon.running():
        compare_copies("1 GB in 50,000 files", make_tree(SCRATCH / "many", 50_000, 12_500), 3, 2)
        compare_copies("7 MB in 1,000 files", make_tree(SCRATCH / "few", 1000, 4000), 7)
