"""What the end-to-end tests share: running the installed programs, and looking at the host."""

import concurrent.futures
import ctypes
import glob
import json
import os
import pwd
import subprocess
import time
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]
LIBEXEC = Path("/usr/local/libexec/cubby")
CUBBY = "/usr/local/bin/cubby"
LAUNCHER = LIBEXEC / "cubby-launcher"
COMPILED_POLICY = Path("/etc/cubby/policy.compiled")
STATE = Path("/var/lib/cubby/launcher")
SHIPPED_POLICY = (TOP / "policy/default.yaml").read_text()
CGROUP_V2 = Path("/sys/fs/cgroup/cgroup.controllers").exists()
CLONE_FS = 0x200
PF_EXITING = 4

# How long anything may take before a test calls it hung. An emulated guest is slow.
PATIENCE = 600 if os.environ.get("CUBBY_GUEST") else 60
# Seconds in which a few calls surely end, even while other rigs keep the disk busy.
MOMENT = PATIENCE // 30


class Caller:
    """A user of the host who runs Cubby's commands, from a folder of their own."""

    def __init__(self, name, folder):
        entry = pwd.getpwnam(name)
        self.name, self.uid, self.gid, self.folder = name, entry.pw_uid, entry.pw_gid, folder
        self.groups = os.getgrouplist(name, self.gid)
        folder.mkdir()
        self.own(folder)

    def own(self, path):
        """Gives the caller a file, or a folder with all in it."""
        subprocess.run(["chown", "-hR", f"{self.uid}:{self.gid}", path], check=True)
        return path

    def write(self, files):
        """Makes files in the caller's folder, from {path: text or bytes}."""
        for name, content in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        self.own(self.folder)

    def options(self, **overrides):
        """Keyword arguments for the subprocess module."""
        environment = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": str(self.folder),
                       "LANG": "C.UTF-8", **overrides.pop("env", {})}
        options = dict(user=self.uid, group=self.gid, extra_groups=self.groups, cwd=self.folder,
                       env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                       encoding="utf-8", errors="surrogateescape")
        if "input" not in overrides:
            options["stdin"] = subprocess.DEVNULL
        if overrides.pop("binary", False):
            options.update(encoding=None, errors=None)
        return {**options, **overrides}

    def host(self, *argv, **overrides):
        """Runs any program on the host."""
        return subprocess.run(list(map(str, argv)), timeout=PATIENCE, **self.options(**overrides))

    def cubby(self, *args, **overrides):
        return self.host(CUBBY, *args, **overrides)

    def start(self, *args, **overrides):
        return subprocess.Popen([CUBBY, *map(str, args)], **self.options(**overrides))

    def sh(self, script, *flags, **overrides):
        return self.cubby("run", *flags, "--", "bash", "-c", script, **overrides)

    def python(self, script, *flags, **overrides):
        return self.cubby("run", *flags, "--", "python3", "-c", script, **overrides)

    def start_sh(self, script, *flags, **overrides):
        """Starts a script in a sandbox, and returns once it has printed its first line."""
        process = self.start("run", *flags, "--", "bash", "-c", script, **overrides)
        process.first_line = process.stdout.readline().strip()
        assert process.first_line, process.stderr.read()
        return process


def output(result):
    """The standard output of a command that must have succeeded."""
    assert result.returncode == 0, (result.returncode, result.stdout, result.stderr)
    return result.stdout


def refused(result, code, *words, status=125):
    """Asserts that Cubby itself failed, with this error code and these words in its message."""
    assert result.returncode == status, (result.returncode, result.stdout, result.stderr)
    assert f"cubby: {code}: " in result.stderr, result.stderr
    for word in words:
        assert word in result.stderr, result.stderr


def eventually(condition):
    deadline = time.monotonic() + PATIENCE / 2
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.005)
    return value


def audit():
    return json.loads(subprocess.check_output([CUBBY, "audit", "--json"]))


def read(path):
    """The text of a kernel file that may vanish at any moment."""
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def status(pid):
    return {key: value.strip() for key, _, value in
            (line.partition(":") for line in read(f"/proc/{pid}/status").splitlines())}


def same_file(one, other):
    try:
        return os.path.samefile(one, other)
    except OSError:
        return False


def is_letting_go(pid):
    """An ending process loses its program before it loses its locks, sockets and mounts."""
    name, _, rest = read(f"/proc/{pid}/stat").rpartition(") ")
    return "(cubby" in name and rest[0] in "RD" and int(rest.split()[6]) & PF_EXITING


def processes(program):
    """
    The live processes of one of this installation's programs, such as "cubby-init". If there is
    none, those that were ending have let go of what they held.
    """
    pids = [int(pid) for pid in os.listdir("/proc") if pid.isdigit()]
    found = [pid for pid in pids if same_file(f"/proc/{pid}/exe", LIBEXEC / program)]
    deadline = time.monotonic() + MOMENT  # They may be another rig's.
    for pid in [] if found else pids:
        while is_letting_go(pid) and time.monotonic() < deadline:
            time.sleep(0.001)
    return found


def children(pid):
    return [int(child) for child in read(f"/proc/{pid}/task/{pid}/children").split()]


def cgroups():
    """The cgroups of this installation's sandboxes."""
    if CGROUP_V2:
        parents = ["cubby", "system.slice/cubby-sandboxes.service"]
    else:
        entries = (line.split(":") for line in read("/proc/self/cgroup").splitlines())
        parents = [controllers + path for _, controllers, path in entries]
    return [path for parent in parents for path in glob.glob(f"/sys/fs/cgroup/{parent}/cubby-*/")]


def loop_devices():
    """
    Those of this rig. Every rig's files have the same paths, but the kernel shortens a path for a
    reader whose root lies on it, and only this rig's lie under this rig's mount of the state.
    """
    def read_from_the_state(names):
        assert ctypes.CDLL(None).unshare(CLONE_FS) == 0  # So the root is this thread's alone.
        os.chdir("/sys/block")
        os.chroot(STATE.parent)
        return [f"/sys/block/{name}" for name in names if read(name).startswith(f"/{STATE.name}/")]
    bound = glob.glob("loop*/loop/backing_file", root_dir="/sys/block")
    with concurrent.futures.ThreadPoolExecutor() as threads:
        return bound and threads.submit(read_from_the_state, bound).result()


def leftovers():
    """Whatever sandboxes hold on the host now."""
    programs = ["cubby-launcher", "cubby-init", "cubby-files", "cubby-egress", "cubby-fetch",
                "cubby-bucket"]
    return [*(f"{name} {pid}" for name in programs for pid in processes(name)),
            *cgroups(), *loop_devices(), *STATE.glob("records/*"), *STATE.glob("lasting/*"),
            *STATE.glob("volumes/*")]


def assert_nothing_left():
    assert eventually(lambda: not leftovers()), leftovers()
