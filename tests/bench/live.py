"""Long-lived sandboxes, through the command line and the socket: creation, commands and files."""

import functools
import hashlib
import os
import statistics
import time
from pathlib import Path
from typing import Callable, Dict, List

import daemon
import peers
from daemon import Client, stopwatch
from timing import CUBBY, RECORDS, SCRATCH, Trial, heading, row, timed
from transfer import fresh_filesystem

POOL = 8
EXEC = "`crun exec`"
LIMITED = "bubblewrap with cgroups and seccomp"


def medians(trials: Dict[str, Trial], rounds: int, size: int, pause: float = 0.0,
            between: Callable[[], object] = lambda: None) -> Dict[str, float]:
    """Contenders take turns by the batch, so that each runs into only its own clean-up."""
    times: Dict[str, List[float]] = {name: [] for name in trials}
    for _ in range(rounds):
        for name, trial in trials.items():
            between()
            time.sleep(0.02)
            for _ in range(size):
                if pause:
                    time.sleep(pause)
                times[name].append(trial())
    return {name: statistics.median(values) for name, values in times.items()}


def create_by_socket(client: Client, template: str) -> float:
    elapsed, answer = client.exchange(create={"template": template})
    return elapsed + client.run(answer.sandbox.id, "true")


def create_by_cli(template: str) -> float:
    listing = SCRATCH / "id"
    elapsed = timed(CUBBY, "create", "-t", template, stdout=listing)
    return elapsed + timed(CUBBY, "exec", listing.read_text().strip(), "--", "true")


def run_creation() -> None:
    with daemon.running(warm=POOL) as client:
        def refill() -> None:
            client.destroy_all()
            peers.remove_cgroups()
            time.sleep(0.05)
            while len(os.listdir(RECORDS)) != 3 * POOL:
                time.sleep(0.01)
            time.sleep(0.05)

        trials = {LIMITED: peers.limited_bubblewrap(["true"])}
        for template in ("warm-memory", "warm-disk", "memory", "disk"):
            trials[f"{template} socket"] = functools.partial(create_by_socket, client, template)
            trials[f"{template} CLI"] = functools.partial(create_by_cli, template)
        for title, pause in (("back to back", 0.0), ("50 ms apart", 0.05)):
            times = medians(trials, 8, POOL // 2, pause, refill)
            heading(f"Create and first command, {title}")
            for name in list(trials)[1:]:
                template, interface = name.split()
                kind = "warm pool" if template.startswith("warm") else "no pool"
                row(f"{kind}, {template.split('-')[-1]}, {interface}", LIMITED, times[LIMITED],
                    times[name], 5 if (kind, interface) == ("warm pool", "socket") else None)
    peers.remove_cgroups()


def command_trials(client: Client, sandbox: str) -> Dict[str, Trial]:
    return {"spawn": lambda: timed("/usr/bin/true"),
            "CLI": lambda: timed(CUBBY, "exec", sandbox, "--", "true"),
            "socket": lambda: client.run(sandbox, "true")}


def run_commands(client: Client, container: List[str]) -> None:
    sandbox = client.started("disk")
    trials = {EXEC: lambda: timed(*container, "true"), **command_trials(client, sandbox)}
    heading("A command in a live sandbox")
    for title, rounds, size, pause in (("back to back", 15, 40, 0.0), ("50 ms apart", 15, 3, 0.05)):
        times = medians(trials, rounds, size, pause)
        row(f"CLI, {title}", EXEC, times[EXEC], times["CLI"], 3)
        row(f"socket, {title}", "a bare spawn", times["spawn"], times["socket"], 1 / 1.5)
    noisy = ["head", "-c", "1G", "/dev/zero"]
    wide = client.started("wide-disk")
    times = medians({"pipe": lambda: timed("/bin/sh", "-c", " ".join(noisy) + " | cat"),
                     "CLI": lambda: timed(CUBBY, "exec", wide, "--", *noisy),
                     "socket": lambda: client.run(wide, *noisy)}, 3, 1)
    for interface in ("CLI", "socket"):
        row(f"1 GiB of output, {interface}", "a pipe to `cat`", times["pipe"], times[interface])


def run_small_files(client: Client, container: List[str]) -> None:
    source, data = SCRATCH / "small", os.urandom(4096)
    source.write_bytes(data)
    for storage in ("disk", "memory"):
        sandbox = client.started(storage)
        trials: Dict[str, Trial] = {
            "put peer": lambda: timed(*container, "sh", "-c", "cat >f", stdin=source),
            "put CLI": lambda: timed(CUBBY, "put", sandbox, "f", source),
            "put socket": lambda: client.exchange(sandbox=sandbox,
                                                  put={"path": "f", "data": data})[0],
            "get peer": lambda: timed(*container, "cat", "f"),
            "get CLI": lambda: timed(CUBBY, "get", sandbox, "f"),
            "get socket": lambda: client.exchange(sandbox=sandbox, get={"path": "f"})[0],
        }
        heading(f"Put and get 4 KiB, {storage} workspace")
        for title, size, pause in (("back to back", 20, 0.0), ("50 ms apart", 3, 0.05)):
            times = medians(trials, 8, size, pause)
            for interface, target in (("CLI", 8), ("socket", 50)):
                row(f"{interface}, {title}", f"{EXEC} with `cat`",
                    times["put peer"] + times["get peer"],
                    times[f"put {interface}"] + times[f"get {interface}"], target)


def with_file(path: Path, flags: int, action: Callable[[int], object]) -> float:
    fd = os.open(path, flags)
    try:
        return stopwatch(action, fd)
    finally:
        os.close(fd)


def run_large_files(client: Client, storage: str, place: Path) -> None:
    source, copy, data = SCRATCH / "large", SCRATCH / "copy", os.urandom(64 << 20)
    source.write_bytes(data)
    sandbox = client.started(f"wide-{storage}")
    client.put(sandbox, "kept", os.open(source, os.O_RDONLY))

    def clear() -> None:
        client.run(sandbox, "sh", "-c", "rm -f f; sync -f .")
        for path in (copy, place / "f"):
            path.unlink(missing_ok=True)
        os.sync()

    times = medians({
        "hashing it": lambda: stopwatch(hashlib.sha256, data),
        "cp in": lambda: timed("/usr/bin/cp", source, place / "f"),
        "cp out": lambda: timed("/usr/bin/cp", "--reflink=never", source, copy),
        "put, CLI": lambda: timed(CUBBY, "put", sandbox, "f", source),
        "put, socket": lambda: with_file(source, os.O_RDONLY,
                                         lambda fd: client.put(sandbox, "f", fd)),
        "get, CLI": lambda: timed(CUBBY, "get", sandbox, "kept", stdout=copy),
        "get, socket": lambda: with_file(copy, os.O_WRONLY | os.O_CREAT,
                                         lambda fd: client.get(sandbox, "kept", fd)),
    }, 11, 1, between=clear)
    for name in ("put, CLI", "put, socket", "get, CLI", "get, socket"):
        peer = max("hashing it", "cp in" if "put" in name else "cp out", key=times.__getitem__)
        row(f"{name}, {storage} workspace", peer if peer == "hashing it" else "`cp`", times[peer],
            times[name], 1 / 1.2)


def run() -> None:
    run_creation()
    with daemon.running() as client, peers.crun_container() as container:
        run_commands(client, container)
        run_small_files(client, container)
        heading("64 MiB")
        for storage in ("disk", "memory"):
            with fresh_filesystem(storage) as place:
                run_large_files(client, storage, place)
