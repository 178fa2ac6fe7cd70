"""The filtered network, beside bubblewrap with slirp4netns or pasta, which filter nothing."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Callable, Dict, Iterator, List, Tuple

from peers import BWRAP
from start import batches
from timing import CUBBY, ENVIRONMENT, heading, interleave, row

HOST, SERVER, SANDBOX_RESOLVER = "198.51.100.1", "198.51.100.10", "127.0.0.53"
TRAFFIC = "/usr/local/bin/traffic"  # Every contender's sandbox sees the private host's /usr.
SLIRP, PASTA, NATIVE = "bubblewrap with slirp4netns", "bubblewrap with pasta", "no sandbox"
PEERS = {
    SLIRP: "slirp4netns --configure --mtu=65520 --ready-fd={ready} {pid} tap0",
    PASTA: f"""pasta --config-net --quiet --foreground --ipv4-only --runas 0 --interface bench
        --address {HOST} --netmask 24 --gateway {SERVER} --no-map-gw
        -t none -u none -T none -U none --pid /proc/self/fd/{{ready}} {{pid}}""",
}

# Runs a command with a network. Gives the milliseconds that it took, and its output.
Runner = Callable[[List[str]], Tuple[float, bytes]]


class Stalled(SystemExit):
    """The client ran out of patience."""


@contextlib.contextmanager
def closed_network() -> Iterator[None]:
    """The server, in a namespace of its own, at the far end of the private host's only link."""
    subprocess.run(["cc", "-O2", "-static", "-pthread", "-o", TRAFFIC, "tests/bench/traffic.c"],
                   check=True)
    # With no TIME_WAIT, no contender finds the ports used up by the one before.
    side = """ip address add "$1/24" dev bench; ip link set bench up
        echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets"""
    with subprocess.Popen(["unshare", "--net", TRAFFIC, "serve"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as server:
        assert server.stdout and server.stdout.readline()
        for argv in (f"ip link add bench type veth peer name bench netns {server.pid}".split(),
                     ["nsenter", "-n", "-t", str(server.pid), "sh", "-ec", side, "sh", SERVER],
                     ["sh", "-ec", side, "sh", HOST]):
            subprocess.run(argv, check=True)
        yield


def spawn(argv: List[str], *keep_open: int) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(argv, env=ENVIRONMENT, stdin=subprocess.DEVNULL, pass_fds=keep_open,
                            stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def finish(job: "subprocess.Popen[bytes]", began: float) -> Tuple[float, bytes]:
    job.wait()
    elapsed = (time.perf_counter() - began) * 1000
    output, errors = job.communicate()
    if job.returncode == 128 + signal.SIGALRM:
        raise Stalled(f"stalled: {job.args!r}")
    if job.returncode != 0:
        raise SystemExit(f"failed with status {job.returncode}: {job.args!r}\n{errors.decode()}")
    return elapsed, output


def under(*prefix: str) -> Runner:
    def runner(argv: List[str]) -> Tuple[float, bytes]:
        began = time.perf_counter()
        return finish(spawn([*prefix, *argv]), began)
    return runner


def under_bubblewrap(helper: str, until_dead: bool, argv: List[str]) -> Tuple[float, bytes]:
    """The command waits until the helper says that the network is up."""
    (info, to_info), (ready, to_ready) = os.pipe(), os.pipe()
    began = time.perf_counter()
    job = spawn([*BWRAP, "--info-fd", str(to_info), "--block-fd", str(ready), *argv],
                to_info, ready)
    os.close(to_info)
    with open(info) as report:
        pid = json.load(report)["child-pid"]
    # bubblewrap fails if the loopback interface is brought up for it. It maps ids after that.
    while not Path(f"/proc/{pid}/uid_map").read_text() and job.poll() is None:
        os.sched_yield()
    network = spawn(helper.format(ready=to_ready, pid=pid).split(), to_ready)
    os.close(ready)
    os.close(to_ready)
    try:
        elapsed, output = finish(job, began)
    finally:
        network.kill()
        if network.wait() > 0:
            finish(network, began)  # Shows why it failed.
        network.communicate()
    return (time.perf_counter() - began) * 1000 if until_dead else elapsed, output


def cubby(template: str) -> Runner:
    return under(CUBBY, "run", "-t", template, "--")


def peers(until_dead: bool = True) -> Dict[str, Runner]:
    """A run lasts until its helper is dead too, unless that exit, which is slow, is left out."""
    return {name: functools.partial(under_bubblewrap, helper, until_dead)
            for name, helper in PEERS.items()}


def duration(runner: Runner, argv: List[str]) -> float:
    return runner(argv)[0]


def figure(runner: Runner, argv: List[str]) -> float:
    return float(runner(argv)[1])


def peer_figure(name: str, argv: List[str]) -> float:
    """A peer's upload sometimes stalls. It gets more tries, which Cubby does not."""
    for _ in range(3):
        try:
            return figure(peers()[name], argv)
        except Stalled:
            print(f"{name} stalled, and is tried again", file=sys.stderr)
    return figure(peers()[name], argv)


def compare_starts() -> None:
    heading("Cold start with a network")
    for title, argv, until_dead, size, pause, target in (
            ("back to back", ["true"], True, 10, 0.0, 8),
            ("50 ms apart", ["true"], True, 4, 0.05, 8),
            ("with one connection", [TRAFFIC, "connect", "1"], True, 10, 0.0, None),
            ("leaving out the exit of the peer's helper", ["true"], False, 10, 0.0, None)):
        runners = {**peers(until_dead), "cubby": cubby("online")}
        times, _ = batches({name: functools.partial(duration, runner, argv)
                            for name, runner in runners.items()}, 6, size, pause)
        best = min(PEERS, key=times.__getitem__)
        for peer in PEERS:
            row(title, peer, times[peer], times["cubby"], target if peer == best else None)


def rates(*arguments: str) -> Dict[str, float]:
    argv = [TRAFFIC, *arguments]
    return interleave({**{name: functools.partial(peer_figure, name, argv) for name in PEERS},
                       NATIVE: lambda: figure(under(), argv),
                       "any host": lambda: figure(cubby("wide-online"), argv),
                       "by name": lambda: figure(cubby("wide-named"), [*argv, SANDBOX_RESOLVER])},
                      5)


def compare_traffic() -> None:
    heading("TCP through the broker")
    for direction in ("down", "up"):
        speeds = rates(direction, "400")
        best = max(PEERS, key=speeds.__getitem__)
        goal = {best: 2.0} if 2 * speeds[best] < 0.7 * speeds[NATIVE] else {NATIVE: 0.7}
        for peer in (*PEERS, NATIVE):
            row(direction, peer, speeds[peer], speeds["any host"], goal.get(peer), "Gbit/s")
        (peer, target), = goal.items()
        row(f"{direction}, filtered by name", peer, speeds[peer], speeds["by name"], target,
            "Gbit/s")
    counts = rates("connect", "2000")
    for peer in (*PEERS, NATIVE):
        row("new connections", peer, counts[peer], counts["any host"], {PASTA: 1.5}.get(peer), "/s")
    row("new connections, filtered by name", PASTA, counts[PASTA], counts["by name"], 1.5, "/s")


def run() -> None:
    with closed_network():
        compare_starts()
        compare_traffic()
