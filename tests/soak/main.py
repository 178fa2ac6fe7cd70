"""`make soak`: many lifecycles, after which the rig must hold no more than it did before."""

import argparse
import collections
import concurrent.futures
import contextlib
import os
import resource
import subprocess
import sys
import threading
import time
from pathlib import Path

import gauges
import harness
import neighbours
import wire
from clients import BySocket
from gateway import Gateway
from lives import Life, Tenant, expect

SCRATCH = Path(os.environ["SCRATCH"])
TENANTS = 3
ROUNDS = 10
MOST_FAILURES = 100
SPARE_SECONDS = 10  # For how long cubbyd keeps what an idle sandbox may need again.


def new_caller(name):
    subprocess.run(["useradd", "--no-create-home", "--groups", "cubby", name], check=True)
    return harness.Caller(name, SCRATCH / name)


class Soak:
    def __init__(self, options, gateway):
        self.options, self.pids = options, (gateway.process.pid, gauges.gateway_process())
        self.tenants = [Tenant(gateway, new_caller(f"soak-{n}")) for n in range(TENANTS)]
        self.noisy, self.quiet = (BySocket(new_caller(name)) for name in ("noisy", "quiet"))
        self.quiet_box = self.quiet.create("quiet", "quiet")
        self.lived, self.failures, self.latencies = 0, [], []
        self.counts, self.lock = collections.Counter(), threading.Lock()

    def fail(self, text):
        self.failures.append(text)
        print(f"FAILED {text}", flush=True)

    @contextlib.contextmanager
    def attempt(self, what):
        try:
            yield
        except Exception as error:
            self.fail(f"{what}: {error!r}")

    def count(self, *names):
        with self.lock:
            self.counts.update(names)

    def live(self, number):
        if len(self.failures) < MOST_FAILURES:
            life = Life(self.options.seed, number, self.tenants)
            with self.attempt(life):
                life.live()
            self.count("lifecycles", *(["hang-ups"] * sum("hung" in step for step in life.steps)))

    def be_noisy(self, over, greed):
        while not over.is_set() and len(self.failures) < MOST_FAILURES:
            with self.attempt(f"the neighbour that takes {greed}"):
                self.count(f"neighbours out of {greed} ({neighbours.misbehave(self.noisy, greed)})")

    def be_quiet(self, over):
        while not over.wait(0.05) and len(self.failures) < MOST_FAILURES:
            with self.attempt("the quiet sandbox"):
                began = time.monotonic()
                expect(self.quiet.exec(self.quiet_box, ["echo", "quiet"]), ("exited", 0, "quiet\n"))
                self.latencies.append((time.monotonic() - began) * 1000)

    def round(self, lifecycles):
        over = threading.Event()
        with concurrent.futures.ThreadPoolExecutor(len(neighbours.GREEDS) + 1) as others:
            others.submit(self.be_quiet, over)
            for greed in neighbours.GREEDS:
                others.submit(self.be_noisy, over, greed)
            try:
                with concurrent.futures.ThreadPoolExecutor(self.options.clients) as clients:
                    list(clients.map(self.live, range(self.lived, self.lived + lifecycles)))
            finally:
                over.set()
        self.lived += lifecycles

    def at_rest(self, baseline=None):
        """Keepers clear up after their clients have gone, so wait for the figures to stand."""
        if not baseline:
            time.sleep(SPARE_SECONDS + 1)
        deadline, before = time.monotonic() + harness.PATIENCE / 2, None
        while True:
            with contextlib.suppress(FileNotFoundError):
                now = gauges.measure(*self.pids)
                exact = [now[name] for name in now if name not in gauges.SLACK]
                if exact == before and not (baseline and gauges.grown(baseline, now)):
                    return now
                before = exact
            if time.monotonic() > deadline:
                return gauges.measure(*self.pids)
            time.sleep(1)

    def run(self):
        total = self.options.lifecycles
        self.round(min(max(total // 10, 300), 3000))
        baseline = now = self.at_rest()
        print(f"Warmed up with {self.lived:,} lifecycles.", flush=True)
        self.counts.clear()
        self.latencies.clear()
        began, rounds = time.monotonic(), min(ROUNDS, -(-total // 1000))
        for n in range(rounds):
            self.round(total * (n + 1) // rounds - total * n // rounds)
            now = self.at_rest(baseline)
            changes = [f"{name} {now[name] - baseline[name]:+,}" for name in now
                       if now[name] != baseline[name]]
            print(f"{self.counts['lifecycles']:,} of {total:,} in {time.monotonic() - began:.0f} s,"
                  f" {len(self.failures)} failures; {'; '.join(changes)}", flush=True)
        self.report(baseline, now)

    def report(self, baseline, end):
        grown = gauges.grown(baseline, end)
        print("\n| At rest | Baseline | End | May grow by | |\n|---|--:|--:|--:|---|")
        for name in baseline:
            print(f"| {name} | {baseline[name]:,} | {end[name]:,} | {gauges.SLACK.get(name, 0):,} |"
                  f" {'GREW' if name in grown else 'ok'} |")
        print("\n" + ", ".join(f"{count:,} {name}" for name, count in sorted(self.counts.items())))
        if times := sorted(self.latencies):
            print(f"The quiet sandbox ran {len(times):,} commands: median",
                  f"{times[len(times) // 2]:.1f} ms, 99th percentile",
                  f"{times[len(times) * 99 // 100]:.1f} ms, slowest {times[-1]:.1f} ms.")
        for name in grown:
            self.fail(f"{name} grew from {baseline[name]:,} to {end[name]:,}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--lifecycles", "--clients", "--seed"):
        parser.add_argument(name, type=int, required=True)
    options = parser.parse_args()
    if min(options.lifecycles, options.clients) < 1:
        parser.error("LIFECYCLES and CLIENTS must be at least 1")
    gauges.SLACK[gauges.POOL] = 2 * options.clients
    os.umask(0o022)
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, 8192))
    subprocess.run([harness.CUBBY, "policy", "apply", Path(__file__).with_name("policy.yaml")],
                   check=True, stdout=subprocess.DEVNULL)
    wire.messages()  # Threads that raced to load them would each get classes of their own.
    neighbours.start_server()
    with contextlib.closing(Gateway(SCRATCH / "cubbyd.log")) as gateway:
        gateway.options += ["--log-level", "warning"]
        gateway.start()
        gateway.request("GET", "/healthz").json(200)
        soak = Soak(options, gateway)
        soak.run()
    # The baseline would hide whatever the warm-up left.
    if not harness.eventually(lambda: not harness.leftovers()):
        soak.fail(f"left at the end: {harness.leftovers()}")
    print(f"Seed {options.seed}: {len(soak.failures)} failures.")
    return 1 if soak.failures else 0


sys.exit(main())
