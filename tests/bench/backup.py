"""Backup and restore of a running sandbox's disk, beside tar with zstd on the same state."""

import shutil
import subprocess
from pathlib import Path

import daemon
from storage import cubby
from timing import CUBBY, SCRATCH, heading, interleave, row, timed
from transfer import TAR

STATE = Path("/var/lib/cubby")
OURS, THEIRS, UNPACKED = SCRATCH / "ours.zst", SCRATCH / "theirs.zst", SCRATCH / "unpacked"


def save_with_tar() -> float:
    """It freezes nothing, so its copy may be torn."""
    return (timed(TAR, "--sparse", "--zstd", "-cf", THEIRS, "-C", STATE, "launcher", "daemon") +
            timed("/usr/bin/sync", THEIRS))


def restore_with_tar() -> float:
    shutil.rmtree(UNPACKED, ignore_errors=True)
    UNPACKED.mkdir()
    return timed(TAR, "-xf", THEIRS, "-C", UNPACKED) + timed("/usr/bin/sync", "-f", UNPACKED)


def restore() -> float:
    for folder in STATE.glob("replaced-*"):
        shutil.rmtree(folder)
    return timed("/bin/sh", "-c", f"{CUBBY} restore --replace {OURS} 2>/dev/null")


def measure(mib: int) -> None:
    with daemon.serving():
        box = cubby("create", "-t", "larger-disk")
        # Half of it does not compress.
        cubby("exec", box, "--", "sh", "-c", f"head -c {mib // 2}M /dev/urandom >random;"
              f"seq 999999999 | head -c {mib // 2}M >text; sync -f .")
        times = interleave({"ours": lambda: timed(CUBBY, "backup", OURS), "tar": save_with_tar}, 3)
        cubby("stop", box)
    what = f"{mib:,} MiB on a 4 GiB disk"
    row(f"Back up {what}", "`tar --sparse --zstd`", times["tar"], times["ours"])
    row("Its size", "the same", THEIRS.stat().st_size / 1024, OURS.stat().st_size / 1024,
        unit="KiB")
    times = interleave({"ours": restore, "tar": restore_with_tar}, 3)
    row(f"Restore {what}", "`tar -x`, `sync`", times["tar"], times["ours"])
    with daemon.serving():
        cubby("destroy", box)
    subprocess.run(["rm", "-r", OURS, THEIRS, UNPACKED, *STATE.glob("replaced-*")], check=True)


def run() -> None:
    heading("Backup")
    for mib in (100, 1000):
        measure(mib)
