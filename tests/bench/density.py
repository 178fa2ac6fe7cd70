"""What an idle sandbox costs, and how thousands of them slow one."""

import contextlib
import fcntl
import glob
import itertools
import json
import os
import random
import subprocess
import time
from pathlib import Path
from typing import Callable, Dict, Iterator

import daemon
import network
from daemon import Client
from live import command_trials, medians
from peers import BWRAP, plain_bubblewrap
from timing import CUBBY, heading, row, timed

SAMPLE = 200
CROWD = 2000
SETTLING = 13  # Seconds, by when the daemon has let go of what it keeps for a next command.
LOOP_CTL_REMOVE = 0x4C81


def memory_in_use() -> float:
    """KiB, of the whole host: processes, the kernel's objects and stacks, and block buffers."""
    lines = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    counted = ("AnonPages:", "Shmem:", "Slab:", "PageTables:", "Percpu:", "VmallocUsed:",
               "Buffers:")
    return sum(int(words[1]) for words in lines if words[0] in counted)


def cost_of(start_one: Callable[[], object]) -> float:
    time.sleep(SETTLING)
    before = memory_in_use()
    for _ in range(SAMPLE):
        start_one()
    time.sleep(SETTLING)
    return (memory_in_use() - before) / SAMPLE


def start_peer(stack: contextlib.ExitStack) -> None:
    def spawn(argv: list, fd: int) -> "subprocess.Popen[bytes]":
        process = subprocess.Popen(argv, pass_fds=[fd], stdout=subprocess.DEVNULL,
                                   stderr=subprocess.DEVNULL)
        stack.callback(process.wait)
        stack.callback(process.kill)
        os.close(fd)
        return process

    (info, to_info), (ready, to_ready) = os.pipe(), os.pipe()
    spawn([*BWRAP, "--info-fd", str(to_info), "sleep", "1000"], to_info)
    with open(info) as report, open(ready) as readiness:
        pid = json.load(report)["child-pid"]
        time.sleep(0.01)
        spawn(network.PEERS[network.SLIRP].format(ready=to_ready, pid=pid).split(), to_ready)
        readiness.read(1)


@contextlib.contextmanager
def loop_devices_put_back() -> Iterator[None]:
    """The kernel keeps a loop device for reuse. Removes the idle ones that this run made it add."""
    before = set(glob.glob("/sys/block/loop*"))
    try:
        yield
    finally:
        time.sleep(2)
        with open("/dev/loop-control") as control:
            for path in set(glob.glob("/sys/block/loop*")) - before:
                with contextlib.suppress(OSError):
                    fcntl.ioctl(control, LOOP_CTL_REMOVE, int(path.rpartition("loop")[2]))


def run_memory(client: Client) -> None:
    def used_network() -> None:
        client.run(client.create("online"), "sh", "-c", "getent hosts host.cubby.internal || true")

    with contextlib.ExitStack() as stack:
        ours = [("memory workspace", cost_of(lambda: client.started("online")), 1024),
                ("disk workspace", cost_of(lambda: client.started("online-disk")), 1.3 * 1024),
                ("memory workspace, once it has used its network", cost_of(used_network), None)]
        peer = cost_of(lambda: start_peer(stack))
    heading("Memory of an idle networked sandbox")
    for name, cost, limit in ours:
        row(name, network.SLIRP, peer, cost, limit and peer / limit, unit="KiB")
    client.destroy_all()


def measure(client: Client, sandbox: str) -> Dict[str, float]:
    trials = command_trials(client, sandbox)
    trials["bubblewrap"] = plain_bubblewrap(["true"])
    trials["run"] = lambda: timed(CUBBY, "run", "-t", "memory", "--", "true")
    return medians(trials, 15, 30)


def run_crowd(client: Client) -> None:
    sandbox = client.started("small-disk")
    alone = measure(client, sandbox)
    time.sleep(SETTLING)
    rested_alone = client.run(sandbox, "true")
    kinds = itertools.cycle(("online", "small-disk"))
    began = time.perf_counter()
    others = [client.started(next(kinds)) for _ in range(CROWD - 1)]
    seconds = time.perf_counter() - began
    time.sleep(SETTLING)
    random.Random(1).shuffle(others)
    rested = medians({"any": lambda: client.run(others.pop(), "true")}, 100, 1)["any"]
    crowded = measure(client, sandbox)
    heading(f"Among {CROWD:,} live sandboxes, half on 16 MiB disks, started in {seconds:.0f} s")
    # The machine's speed drifts between the two, so each is set against a bare spawn of its own.
    drift = crowded["spawn"] / alone["spawn"]
    for interface in ("CLI", "socket"):
        row(f"a command, {interface}", "the same alone", alone[interface] * drift,
            crowded[interface], 1 / 1.2)
    row("the first command after a rest, socket", "the same alone", rested_alone * drift, rested)
    row("`cubby run`", "the same alone", alone["run"] * drift, crowded["run"])
    row("`cubby run`", "bubblewrap, no limits or filter", crowded["bubblewrap"], crowded["run"])
    row("`cubby ls`", "a bare spawn", crowded["spawn"], timed(CUBBY, "ls"))


def run() -> None:
    with loop_devices_put_back(), daemon.running() as client:
        run_memory(client)
        run_crowd(client)
