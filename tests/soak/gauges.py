"""What the rig holds while it is at rest, and how far each figure may be from its baseline."""

import glob
import os
from pathlib import Path

import harness
from daemon import DAEMON_STATE
from harness import CGROUP_V2, STATE, read, same_file, status

# The rest may not grow at all.
# - Each of malloc's arenas keeps some of what was freed: in cubbyd, about 2 MiB.
# - The audit trail is cut back in steps. The database's log stays as long as it ever was.
# - The launcher starts a tenant's audit log again at 32 MiB, and keeps one older one.
# - The kernel frees a removed cgroup when it likes.
# - The gateway keeps as many connections to cubbyd as its clients ever needed at once.
SLACK = {"cubbyd memory, KiB": 8192, "gateway memory, KiB": 4096, "database, KiB": 1024,
         "database's log, KiB": 65536, "longest audit log, KiB": 32768,
         "dying cgroups": 200}
POOL = "gateway's sockets"


def rig_processes():
    """All below the rig's cgroup, zombies apart, and so whoever their parents now are."""
    own = "" if CGROUP_V2 else "pids" + next(
        line.split(":")[2] for line in read("/proc/self/cgroup").splitlines() if ":pids:" in line)
    return {pid for path in glob.glob(f"/sys/fs/cgroup/{own}/**/cgroup.procs", recursive=True)
            for pid in read(path).split()}


def dying_cgroups():
    """Cgroup v1 counts them only for the whole machine, so there other rigs' are included."""
    if CGROUP_V2:
        return int(read("/sys/fs/cgroup/cgroup.stat").split("nr_dying_descendants")[1].split()[0])
    known = next(int(line.split()[2]) for line in read("/proc/cgroups").splitlines()
                 if line.startswith("memory"))
    return known - sum(1 for _ in os.walk("/sys/fs/cgroup/memory"))


def files(folder):
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]


def kibibytes(paths):
    return sum(path.lstat().st_blocks for path in paths) // 2


def of_program(name, pid, pooled):
    fields = status(pid)
    return {f"{name} memory, KiB": sum(int(fields[key].split()[0])
                                       for key in ("RssAnon", "RssShmem", "VmSwap")),
            f"{name} descriptors, less the pool": len(os.listdir(f"/proc/{pid}/fd")) - pooled,
            f"{name} zombies": sum(status(child).get("State", "").startswith("Z")
                                   for task in os.listdir(f"/proc/{pid}/task") for child
                                   in read(f"/proc/{pid}/task/{task}/children").split())}


def gateway_process():
    found, = [pid for pid in rig_processes()
              if same_file(f"/proc/{pid}/exe", harness.LIBEXEC / "cubby-gateway")]
    return found


def measure(cubbyd, gateway):
    logs, database = files(STATE / "audit"), list(DAEMON_STATE.glob("cubby.db*"))
    state = set(files(STATE.parent) + files("/run/cubby")) - {*logs, *database}
    pooled = sum(os.readlink(fd).startswith("socket:") for fd in glob.glob(f"/proc/{gateway}/fd/*"))
    return {**of_program("cubbyd", cubbyd, pooled), **of_program("gateway", gateway, pooled),
            POOL: pooled,
            "processes": len(rig_processes()),
            "cgroups": len(harness.cgroups()),
            "dying cgroups": dying_cgroups(),
            "loop devices": len(harness.loop_devices()),
            "mounts": len(read("/proc/self/mountinfo").splitlines()),
            "state files": len(state),
            "state, KiB": kibibytes(state),
            "database, KiB": kibibytes([DAEMON_STATE / "cubby.db"]),
            "database's log, KiB": kibibytes(DAEMON_STATE.glob("cubby.db-*")),
            "longest audit log, KiB": max(kibibytes([log]) for log in logs)}


def grown(baseline, now):
    return [name for name in baseline if now[name] > baseline[name] + SLACK.get(name, 0)]
