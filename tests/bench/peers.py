"""bubblewrap and crun, set up to isolate as much as Cubby does."""

import base64
import contextlib
import itertools
import json
import os
import struct
import subprocess
from pathlib import Path
from typing import Iterator, List, Optional

from timing import SCRATCH, Trial, schema, timed

CGROUPS = Path("/sys/fs/cgroup")
V2 = (CGROUPS / "cgroup.controllers").exists()
LINKS = {name: os.readlink(f"/{name}") for name in ("bin", "lib", "lib64")
         if os.path.islink(f"/{name}")}
BWRAP = ["/usr/bin/bwrap", "--unshare-all", "--die-with-parent", "--new-session",
         "--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp",
         "--tmpfs", "/workspace", "--chdir", "/workspace",
         *(word for name, to in LINKS.items() for word in ("--symlink", to, f"/{name}"))]

# The quickest way in on each version of cgroups that a shell has.
WRAPPER_V1 = """cd /sys/fs/cgroup; n=bench-$$; mkdir memory/$n pids/$n cpu/$n
echo 1G >memory/$n/memory.limit_in_bytes; echo 512 >pids/$n/pids.max
echo 100000 >cpu/$n/cpu.cfs_quota_us
echo 0 >memory/$n/tasks; echo 0 >pids/$n/tasks; echo 0 >cpu/$n/tasks; exec "$@" """
WRAPPER_V2 = """n=/sys/fs/cgroup/bench-$$; mkdir $n; cd $n
echo 1G >memory.max; echo 512 >pids.max; echo 100000 >cpu.max; echo 0 >cgroup.procs; exec "$@" """

serial = itertools.count()


def stay_inside_own_cgroups() -> None:
    """Peers make cgroups at the top, so show them this process's own as the top."""
    if V2:
        return
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        fields = line.split()
        if fields[-3] == "cgroup2":  # crun refuses a host with both versions.
            subprocess.run(["umount", fields[4]], check=True)
        elif fields[-3] == "cgroup" and fields[3] != "/":
            subprocess.run(["umount", fields[4]], check=True)
            subprocess.run(["mount", "-t", "cgroup", "-o", fields[-1], "cgroup", fields[4]],
                           check=True)


def remove_cgroups() -> None:
    """The wrapper's clean-up, which is left out of its time."""
    for path in CGROUPS.glob("bench-*" if V2 else "*/bench-*"):
        try:
            path.rmdir()
        except OSError:
            pass  # Still emptying; the next call takes it.


def cubby_filter() -> bytes:
    compiled = Path("/etc/cubby/policy.compiled").read_bytes()
    _, _, size, _ = struct.unpack_from("<8sIIQ", compiled)
    return schema("policy").Policy.FromString(compiled[24:24 + size]).filters.sandbox


def plain_bubblewrap(argv: List[str]) -> Trial:
    return lambda: timed(*BWRAP, *argv)


def limited_bubblewrap(argv: List[str]) -> Trial:
    program = os.memfd_create("filter")
    os.write(program, cubby_filter())
    return lambda: timed("/bin/sh", "-ec", WRAPPER_V2 if V2 else WRAPPER_V1, "sh", *BWRAP,
                         "--seccomp", program, *argv, keep_open=[program])


def crun_bundle(argv: List[str], root: Optional[Path] = None) -> Path:
    """With no root of its own, it has the host's /usr."""
    bundle = SCRATCH / f"bundle-{next(serial)}"
    for folder in ("usr", "proc", "dev", "tmp", "workspace"):
        (bundle / "root" / folder).mkdir(parents=True)
    for name, to in LINKS.items():
        (bundle / "root" / name).symlink_to(to)
    ids = [{"containerID": 0, "hostID": 1000000, "size": 65536}]
    (bundle / "config.json").write_text(json.dumps({
        "ociVersion": "1.0.0",
        "root": {"path": str(root or "root"), "readonly": True},
        "process": {"args": argv, "cwd": "/workspace", "env": ["PATH=/usr/bin"],
                    "user": {"uid": 1000, "gid": 1000}, "noNewPrivileges": True},
        "mounts": [*({"destination": path, "source": path, "options": ["rbind", "ro"]}
                     for path in (() if root else ("/usr",))),
                   {"destination": "/proc", "type": "proc", "source": "proc"},
                   *({"destination": path, "type": "tmpfs", "source": "tmpfs"}
                     for path in ("/dev", "/tmp", "/workspace"))],
        "annotations": {"run.oci.seccomp_bpf_data": base64.b64encode(cubby_filter()).decode()},
        "linux": {"namespaces": [{"type": kind} for kind in
                                 ("user", "mount", "pid", "network", "ipc", "uts", "cgroup")],
                  "uidMappings": ids, "gidMappings": ids,
                  "seccomp": {"defaultAction": "SCMP_ACT_ALLOW"},
                  "resources": {"memory": {"limit": 1 << 30}, "pids": {"limit": 512},
                                "cpu": {"quota": 100000, "period": 100000}}},
    }))
    return bundle


def crun(argv: List[str], root: Optional[Path] = None) -> Trial:
    bundle = crun_bundle(argv, root)
    return lambda: timed("/usr/bin/crun", "run", "--bundle", bundle,
                         f"bench-{os.getpid()}-{next(serial)}")


@contextlib.contextmanager
def crun_container() -> Iterator[List[str]]:
    """A live container. Gives the words that run a command in it."""
    name = f"live-{os.getpid()}"
    timed("/usr/bin/crun", "run", "--detach", "--bundle", crun_bundle(["sleep", "10000"]), name)
    try:
        yield ["/usr/bin/crun", "exec", "--cwd", "/workspace", name]
    finally:
        timed("/usr/bin/crun", "delete", "--force", name)
