"""Cold starts: a whole sandbox for `true`."""

import statistics
import time
from typing import Dict, List, Tuple

import peers
from timing import CUBBY, Trial, heading, row, settle, timed


def batches(trials: Dict[str, Trial], rounds: int, size: int,
            pause: float) -> Tuple[Dict[str, float], Dict[str, float]]:
    """Median latencies, and median starts a second with all clean-up counted.

    Contenders take turns by the batch, so that each runs into its own clean-up and no other's.
    """
    times: Dict[str, List[float]] = {name: [] for name in trials}
    rates: Dict[str, List[float]] = {name: [] for name in trials}
    for _ in range(rounds):
        for name, trial in trials.items():
            time.sleep(0.05)
            began = time.perf_counter()
            for _ in range(size):
                if pause:
                    time.sleep(pause)
                times[name].append(trial())
            settle()
            peers.remove_cgroups()
            rates[name].append(size / (time.perf_counter() - began))
    time.sleep(0.05)
    peers.remove_cgroups()
    return ({name: statistics.median(values) for name, values in times.items()},
            {name: statistics.median(values) for name, values in rates.items()})


def run() -> None:
    plain, limited = "bubblewrap, no limits or filter", "bubblewrap with cgroups and seccomp"
    trials = {
        plain: peers.plain_bubblewrap(["true"]),
        limited: peers.limited_bubblewrap(["true"]),
        "crun": peers.crun(["true"]),
        "memory": lambda: timed(CUBBY, "run", "-t", "memory", "--", "true"),
        "disk": lambda: timed(CUBBY, "run", "-t", "disk", "--", "true"),
    }
    for title, rounds, size, pause in (("back to back", 15, 30, 0.0),
                                       ("50 ms apart", 20, 3, 0.05)):
        times, rates = batches(trials, rounds, size, pause)
        best = min((limited, "crun"), key=times.__getitem__)
        heading(f"Cold start, {title}")
        for storage, against_plain, against_best in (("memory", 1 / 0.9, 2), ("disk", 1 / 1.75, 1)):
            for peer in (plain, limited, "crun"):
                row(f"{storage} workspace", peer, times[peer], times[storage],
                    {plain: against_plain, best: against_best}.get(peer))
        for storage in () if pause else ("memory", "disk"):
            row(f"{storage}, sustained with clean-up", best, rates[best], rates[storage], unit="/s")
