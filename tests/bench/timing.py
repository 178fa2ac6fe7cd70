"""Interleaved timing, and the table that it is printed in."""

import functools
import importlib
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional, Sequence

CUBBY = "/usr/local/bin/cubby"
SCRATCH = Path(os.environ["SCRATCH"])
RECORDS = "/var/lib/cubby/launcher/records"
ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}

Trial = Callable[[], float]


def apply_policy(warm: int = 0, environments: Sequence[str] = (), more: str = "") -> None:
    text = Path(__file__).with_name("policy.yaml").read_text() + more
    text = text.replace("CORES", str(len(os.sched_getaffinity(0)))).replace("WARM", str(warm))
    text = text.replace("MORE_ENVIRONMENTS", "\n  ".join(environments))
    subprocess.run([CUBBY, "policy", "apply", "-"], input=text, text=True, check=True,
                   stdout=subprocess.DEVNULL)


@functools.cache
def schema(name: str) -> Any:
    """The module that protoc makes of one of Cubby's .proto files."""
    subprocess.run(["protoc", f"--python_out={SCRATCH}", *Path("proto").glob("*.proto")],
                   check=True)
    sys.path.insert(0, str(SCRATCH))
    return importlib.import_module(f"proto.{name}_pb2")


def timed(*argv: object, keep_open: Sequence[int] = (), stdin: object = os.devnull,
          stdout: object = os.devnull) -> float:
    """Milliseconds from spawning a program to reaping it. It must succeed."""
    words = [str(word) for word in argv]
    actions: List[tuple] = [
        (os.POSIX_SPAWN_OPEN, 0, str(stdin), os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, str(stdout), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)]
    for fd in keep_open:
        os.lseek(fd, 0, os.SEEK_SET)
        actions.append((os.POSIX_SPAWN_DUP2, fd, fd))
    began = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(words[0], words, ENVIRONMENT, file_actions=actions), 0)
    elapsed = (time.perf_counter() - began) * 1000
    if status != 0:
        raise SystemExit(f"failed with status {status}: {' '.join(words)}")
    return elapsed


def settle() -> None:
    """Waits for keepers that are still clearing up."""
    while os.listdir(RECORDS):
        time.sleep(0.0002)


def interleave(trials: Dict[str, Trial], rounds: int) -> Dict[str, float]:
    """Each contender's median, taking turns, after one round to warm up."""
    samples: Dict[str, List[float]] = {name: [] for name in trials}
    for _ in range(rounds + 1):
        for name, trial in trials.items():
            samples[name].append(trial())
            settle()
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def heading(title: str) -> None:
    print(f"\n| {title} | Peer | Peer's | Cubby's | Cubby is | Target |\n|---|---|--:|--:|--:|---|")


def row(operation: str, peer: str, theirs: float, ours: float, target: Optional[float] = None,
        unit: str = "ms") -> None:
    """The ratio and the target are both "so many times as fast"."""
    ratio = theirs / ours if unit in ("ms", "KiB") else ours / theirs
    verdict = "" if target is None else f"{target:.2f}×, {'met' if ratio >= target else 'MISSED'}"
    figures = " | ".join(f"{value:,.{(value < 100) + (value < 3)}f} {unit}"
                         for value in (theirs, ours))
    print(f"| {operation} | {peer} | {figures} | {ratio:.2f}× | {verdict} |", flush=True)
