"""Executions a second of libFuzzer and AFL++, in a sandbox of one processor and on the host."""

import os
import re
import shutil
import subprocess
from typing import Sequence, Tuple

from timing import CUBBY, ENVIRONMENT, SCRATCH, heading, row, settle

ROUNDS = 21
# It does next to nothing, so that whatever a sandbox adds to an execution shows in full.
TARGET = """
int LLVMFuzzerTestOneInput(const unsigned char *data, unsigned long size)
{
    static volatile int seen;
    if (size > 1 && data[0] == '!')
        seen += data[1];
    return 0;
}
"""
ONE_INPUT = """
#include <unistd.h>
int main(void)
{
    unsigned char data[4096];
    long size = read(0, data, sizeof data);
    return size < 0 || LLVMFuzzerTestOneInput(data, size);
}
"""
# Times the fuzzer alone. As a subreaper it also counts the processes that AFL++ does not wait for.
METER = """
import ctypes, os, resource, sys, time
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)
began = time.perf_counter()
status = os.spawnvp(os.P_WAIT, sys.argv[1], sys.argv[1:])
elapsed = time.perf_counter() - began
try:
    while True:
        os.wait()
except ChildProcessError:
    print("measured", elapsed, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))
sys.exit(status)
"""
SETTINGS = ["AFL_NO_AFFINITY=1", "AFL_SKIP_CPUFREQ=1", "AFL_I_DONT_CARE_ABOUT_MISSING_CRASHES=1"]
AFL = "afl-fuzz -s 1 -t 1000 -i seeds -o out -E {runs}"
FUZZERS = [("libFuzzer, with ASan", "./libfuzzer -seed=1 -runs={runs}", 500_000),
           ("AFL++, fork server", AFL + " ./forking", 2_500),
           ("AFL++, persistent", AFL + " ./persistent", 25_000)]
SOURCE, NATIVE = SCRATCH / "fuzzers", SCRATCH / "fuzzers-native"


def build() -> None:
    (SOURCE / "seeds").mkdir(parents=True)
    (SOURCE / "seeds/one").write_text("!a")
    (SOURCE / "target.c").write_text(TARGET)
    (SOURCE / "forking.c").write_text(TARGET + ONE_INPUT)
    for command in ("clang -O2 -fsanitize=fuzzer,address target.c -o libfuzzer",
                    "afl-clang-fast -O2 -fsanitize=fuzzer target.c -o persistent",
                    "afl-clang-fast -O2 forking.c -o forking"):
        subprocess.run(command.split(), cwd=SOURCE, env={**ENVIRONMENT, "AFL_QUIET": "1"},
                       check=True)


def measure(place: Sequence[object], command: str) -> Tuple[float, float]:
    """Seconds of the clock, and of CPU."""
    shutil.rmtree(NATIVE, ignore_errors=True)
    shutil.copytree(SOURCE, NATIVE)
    done = subprocess.run([*place, "env", *SETTINGS, "/usr/bin/python3", "-c", METER,
                           *command.split()], cwd=NATIVE, env=ENVIRONMENT, text=True,
                          stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if done.returncode != 0:
        raise SystemExit(f"failed: {command}\n{done.stdout}{done.stderr}")
    settle()
    clock, cpu = re.search(r"measured (\S+) (\S+)", done.stdout).groups()
    return float(clock), float(cpu)


def run() -> None:
    build()
    # Both on the same processor: AFL++ binds itself to one, and is far slower across two.
    bound = ["taskset", "-c", str(max(os.sched_getaffinity(0)))]
    places = [bound, [*bound, CUBBY, "run", "-t", "disk", "--in", SOURCE, "--"]]
    heading("Executions")
    for name, command, runs in FUZZERS:
        rounds = [[measure(place, command.format(runs=runs)) for place in places]
                  for _ in range(ROUNDS)]
        for index, unit in enumerate(("a second", "a CPU second")):
            # The round with the median ratio: the machine's speed drifts between rounds.
            pairs = [[runs / times[index] for times in pair] for pair in rounds]
            native, inside = sorted(pairs, key=lambda pair: pair[1] / pair[0])[ROUNDS // 2]
            row(name, "no sandbox", native, inside, 0.95, unit)
