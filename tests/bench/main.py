"""`make bench`: prints Markdown tables. Arguments choose the parts to run."""

import os
import subprocess
import sys

import backup
import density
import e2b
import fuzzing
import gateway
import lists
import live
import network
import peers
import policy_size
import remote
import start
import storage
import transfer
from timing import CUBBY, SCRATCH, apply_policy

PARTS = {"start": start.run, "network": network.run, "transfer": transfer.run,
         "build": transfer.run_build, "live": live.run, "gateway": gateway.run,
         "e2b": e2b.run, "images": storage.run_images, "snapshots": storage.run_snapshots,
         "remote": remote.run, "lists": lists.run, "policy": policy_size.run,
         "density": density.run, "fuzzing": fuzzing.run,
         "backup": backup.run}


def leave_overlays() -> None:
    """Real hosts have these on a plain filesystem, not on the private host's layers."""
    for number, path in enumerate(("/etc", "/usr/local/libexec/cubby", CUBBY)):
        subprocess.run(["cp", "-a", path, SCRATCH / f"copy{number}"], check=True)
        subprocess.run(["mount", "--bind", SCRATCH / f"copy{number}", path], check=True)


def main() -> None:
    chosen = sys.argv[1:] or list(PARTS)
    if not set(chosen) <= set(PARTS):
        raise SystemExit(f"the parts are: {', '.join(PARTS)}")
    apply_policy()
    leave_overlays()
    peers.stay_inside_own_cgroups()
    versions = [subprocess.check_output([peer, "--version"], text=True).splitlines()[0]
                for peer in ("bwrap", "crun", "tar")]
    print(f"Linux {os.uname().release}, {len(os.sched_getaffinity(0))} cores,",
          f"cgroup v{2 if peers.V2 else 1}; {'; '.join(versions)}")
    for name in chosen:
        PARTS[name]()


main()
