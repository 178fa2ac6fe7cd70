"""What a sandbox sees of the host's files, and what it can do to a folder that it was lent."""

import errno
import os
import shutil
import socket
import stat
import struct
import subprocess
from pathlib import Path

import pytest

import stepper
from harness import CGROUP_V2, STATE, cgroups, loop_devices, output, read, refused
from probe import AT_FDCWD, NUMBERS, attempt, call, inside
from running import running
from wire import keep_workspace


def mount_table(text):
    """{target: (options, propagation, type)}, from a mountinfo file."""
    rows = ((left.split(), right.split()) for left, _, right in
            (line.partition(" - ") for line in text.splitlines()))
    return {left[4]: (set(left[5].split(",")), left[6:], right[0]) for left, right in rows}


@pytest.fixture
def admin_folder(limits, scratch):
    """Applies a policy that mounts a folder of the admin's at /data, and returns that folder."""
    def apply(writer=None):
        folder = scratch / "shared"
        folder.mkdir()
        (folder / "public").write_text("public\n")
        if writer:
            os.chown(folder, writer.uid, writer.gid)
        writable = "true" if writer else "false"
        limits(environment="user: root", top=f"host_folders: {{shared: {folder}}}",
               template=f"mounts: [{{folder: shared, target: /data, writable: {writable}}}]")
        return folder
    return apply


@pytest.fixture
def submount(scratch, mount):
    """Mounts another folder of the same disk at a path, and returns that path."""
    def make(path):
        (scratch / "elsewhere").mkdir()
        path.mkdir(parents=True)
        mount("--bind", scratch / "elsewhere", path)
        return path
    return make


def test_without_openat2_nothing_starts(member):
    result = stepper.run(member, ["run", "--", "echo", "started"],
                         lambda step: step[:2] == ("launcher", "openat2") and errno.ENOSYS)
    assert (result.returncode, result.stdout) == (125, "")


def test_an_admins_folder_that_has_become_a_link_is_refused(member, admin_folder):
    folder = admin_folder()
    folder.symlink_to(folder.rename(folder.with_name("canary")))
    refused(member.sh("true"), "unavailable", "has become a link")


@pytest.mark.parametrize("swapped", ["lent", "lent/.git", "lent/.git/hooks"])
def test_swapping_in_a_link_at_any_step_never_mounts_what_it_points_to(member, swapped):
    member.write({"lent/.git/hooks/hook": "", "canary/secret": "", "canary/hooks/secret": ""})
    folder, link = member.folder / swapped, member.folder / "link"
    link.symlink_to(member.folder / "canary")
    args = ["run", "--mount", "lent:/data:rw", "--", "find", "/data", "-name", "secret"]

    def swap():
        # From the host's mount namespace, where neither is a mount point.
        assert call("renameat2", AT_FDCWD, bytes(folder), AT_FDCWD, bytes(link), 2) == "ok"
    statuses = []
    for period in range(1, 6):
        def at_step(step):
            if step.role == "launcher" and step.name in ("openat2", "open_tree", "move_mount",
                                                         "getdents64"):
                if step.count % period == 0:
                    swap()
        result = stepper.run(member, args, at_step)
        assert result.stdout == ""
        statuses.append(result.returncode)
        if folder.is_symlink():
            swap()
    assert 0 in statuses


def test_a_guarded_name_that_is_a_link_is_pinned_and_never_followed(member):
    member.write({"lent/.git/config": "", "canary/secret": "secret"})
    (member.folder / "lent/.git/hooks").symlink_to(member.folder / "canary")
    (member.folder / "lent/.bashrc").symlink_to(member.folder / "canary/secret")
    member.own(member.folder)
    result = member.sh("cat .bashrc .git/hooks/secret; rm .bashrc .git/hooks",
                       "--mount", "lent:/workspace:rw")
    assert result.stdout == "" and result.stderr.count("busy") == 2


def test_the_mount_table_is_as_planned(caller, limits, storage):
    limits(f"storage: {storage}")
    table = mount_table(output(caller.sh("cat /proc/self/mountinfo", "--mount", ".:/data")))
    assert table["/"][2] == table["/dev"][2] == "tmpfs"
    assert {target for target, (options, _, _) in table.items() if "rw" in options} == {
        "/proc", "/dev/pts", "/dev/shm", "/tmp", "/home/sandbox", "/workspace"}
    assert {target for target, (options, _, _) in table.items() if "nodev" not in options} == {
        "/dev", "/dev/pts"}
    for target, (options, propagation, _) in table.items():
        assert "nosuid" in options and not propagation, target
    assert {target.split("/")[1] for target in table} <= {
        "", "usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "etc", "dev", "proc", "sys",
        "run", "tmp", "home", "workspace", "data"}


def test_the_old_root_is_gone_from_the_namespace(member, root):
    with running(member) as sandbox:
        seen = output(root.host("nsenter", "--mount", f"--target={sandbox.command}", "ls", "/",
                                "/..", "/var", "/run"))
        assert os.listdir(f"/proc/{sandbox.init}/cwd") == os.listdir(f"/proc/{sandbox.init}/root")
    assert "workspace" in seen and not {"boot", "root", "log", "lock"} & set(seen.split())


def test_mounts_spread_neither_to_the_host_nor_from_it(member, scratch, mount):
    member.write({"lent/.git/config": "", "lent/later/own": ""})
    for folder in (scratch, STATE.parent):
        mount("--bind", "--make-shared", folder, folder)
    before = read("/proc/self/mountinfo")
    with running(member, "--mount", "lent:/data:rw", after="ls /data/later") as sandbox:
        assert read("/proc/self/mountinfo") == before
        mount("-t", "tmpfs", "tmpfs", member.folder / "lent/later")
        assert output(sandbox.finish()) == "own\n"


def test_dev_holds_the_fixed_devices_and_private_terminals(member):
    outer, inner = os.openpty()
    listed = output(member.sh("find /dev -type b -o -type c")).split()
    os.close(outer)
    os.close(inner)
    assert sorted(listed) == [f"/dev/{name}" for name in (
        "full", "null", "pts/ptmx", "random", "tty", "urandom", "zero")]


def test_proc_reveals_nothing_of_the_host_and_changes_nothing(member, limits):
    def look():
        def content(path):
            try:
                return os.listdir(path) if os.path.isdir(path) else open(path, "rb").read(8).hex()
            except OSError:
                return ""
        names = "kcore keys key-users timer_list kallsyms kmsg cmdline modules iomem partitions " \
                "interrupts diskstats swaps slabinfo vmallocinfo fs bus irq"
        settings = [os.path.join(folder, name) for top in ("/proc/sys", "/sys")
                    for folder, _, files in os.walk(top) for name in files]
        return {"readable": [name for name in names.split() if content(f"/proc/{name}")],
                "writable": [path for path in [*settings, "/proc/sysrq-trigger"]
                             if os.access(path, os.W_OK)],
                "processes": [name for name in os.listdir("/proc") if name.isdigit()]}
    limits(environment="user: root")
    seen = inside(member, look)
    # Writing these needs a capability, whatever their mode says.
    seen["writable"] = [path for path in seen["writable"]
                        if not path.endswith(("/ns_last_pid", "_next_id"))]
    assert seen == {"readable": [], "writable": [], "processes": ["1", "2"]}


def test_runtimes_can_read_the_processors_and_their_own_limits_and_no_more_of_sys(member, limits):
    limits("memory: 256MiB, pids: 99, cpu: 0.5")
    files = (["memory.max", "pids.max", "cpu.max"] if CGROUP_V2 else
             ["memory/memory.limit_in_bytes", "pids/pids.max", "cpu/cpu.cfs_quota_us"])
    seen = output(member.sh(f"""set -e; grep -q . /proc/cpuinfo; grep -q MemTotal /proc/meminfo
        grep -q ^cpu /proc/stat; test -d /sys/devices/system/cpu/cpu0; echo /sys/*/* /sys/*/system/*
        nproc; getconf _NPROCESSORS_ONLN; cd /sys/fs/cgroup; cut -d' ' -f1 {' '.join(files)}"""))
    assert seen.split() == ["/sys/devices/system", "/sys/fs/cgroup", "/sys/devices/system/cpu",
                            "1", "1", str(256 << 20), "99", "50000"]


def test_a_mount_over_the_kernels_settings_does_not_divert_them(member, mount):
    settings = {"user/max_user_namespaces": "0", "net/ipv4/ip_unprivileged_port_start": "0",
                "kernel/msgmni": "17"}
    member.write(dict.fromkeys(settings, "untouched"))
    mount("--bind", member.folder, "/proc/sys")
    assert output(member.sh(f"cd /proc/sys; cat {' '.join(settings)}")).split() == [
        *settings.values()]
    assert {(member.folder / name).read_text() for name in settings} == {"untouched"}


def test_a_mount_over_a_cgroups_setting_stops_the_start(member):
    member.write({"canary": "untouched"})
    covered = []

    def cover(step):
        for path in cgroups() if step[:2] == ("launcher", "openat2") and not covered else []:
            for limit in Path(path).rglob("pids.max"):
                if not CGROUP_V2 or limit.parent.name == "work":
                    subprocess.run(["mount", "--bind", member.folder / "canary", limit], check=True)
                    covered.append(limit)
    try:
        result = stepper.run(member, ["run", "--", "true"], cover)
    finally:
        for limit in covered:
            subprocess.run(["umount", limit], capture_output=True)
    refused(result, "unavailable", "pids.max")
    assert (member.folder / "canary").read_text() == "untouched"


@pytest.mark.parametrize("mode", ["ro", "rw"])
def test_a_mount_inside_a_lent_folder_gets_the_same_attributes(member, submount, mode):
    inner = submount(member.folder / "inner")
    os.mknod(inner / "null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    member.own(member.folder)
    table = output(member.sh("! cat /data/inner/null && cat /proc/self/mountinfo", "--mount",
                             f".:/data:{mode}"))
    assert mount_table(table)["/data/inner"][0] >= {mode, "nosuid", "nodev"}


def test_a_folder_that_the_host_mounts_read_only_stays_so(member, mount):
    member.write({"lent/file": ""})
    mount("--bind", "-o", "ro", member.folder / "lent", member.folder / "lent")
    assert "Read-only" in member.sh("touch /data/file", "--mount", "lent:/data:rw").stderr


@pytest.mark.parametrize("lender", ["ro", "rw", "admin"])
def test_sockets_and_fifos_in_a_mounted_folder_are_dead(member, admin_folder, submount, lender):
    def knock():
        return [attempt(socket.socket(socket.AF_UNIX).connect, "/data/a/inner/socket"),
                attempt(os.open, "/data/fifo", os.O_RDWR)]
    folder = admin_folder() if lender == "admin" else member.folder
    inner = submount(folder / "a/inner")
    os.mkfifo(folder / "fifo")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(inner / "socket"))
        server.listen()
        member.own(folder)
        for path in (inner / "socket", folder / "fifo"):
            path.chmod(0o666)
        flags = [] if lender == "admin" else ["--mount", f".:/data:{lender}"]
        assert "ok" not in inside(member, knock, flags=flags)


def test_a_folder_that_cannot_be_listed_hides_no_socket(member, neighbour):
    def knock():
        return attempt(socket.socket(socket.AF_UNIX).connect, "/data/theirs/socket")
    theirs = member.folder / "theirs"
    theirs.mkdir()
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(theirs / "socket"))
        server.listen()
        member.own(theirs / "socket")
        os.chown(theirs, neighbour.uid, neighbour.gid)
        theirs.chmod(0o711)
        assert inside(member, knock, flags=["--mount", ".:/data"]) != "ok"


def make_privileged_files():
    os.chdir("/data")
    fd = os.open("plain", os.O_CREAT | os.O_WRONLY, 0o755)
    results = {}
    for bit in (stat.S_ISUID, stat.S_ISGID):
        mode = bit | 0o755
        for name, *args in (
                ("chmod", b"plain", mode), ("fchmod", fd, mode), ("creat", b"a%d" % bit, mode),
                ("fchmodat", AT_FDCWD, b"plain", mode), ("fchmodat2", AT_FDCWD, b"plain", mode),
                ("open", b"b%d" % bit, os.O_CREAT, mode),
                ("open", b".", os.O_TMPFILE | os.O_RDWR, mode),
                ("openat", AT_FDCWD, b"c%d" % bit, os.O_CREAT, mode),
                ("openat", AT_FDCWD, b".", os.O_TMPFILE | os.O_RDWR, mode),
                ("openat2", AT_FDCWD, b"d%d" % bit, struct.pack("QQQ", os.O_CREAT, mode, 0), 24),
                ("mknod", b"e%d" % bit, stat.S_IFREG | mode),
                ("mknodat", AT_FDCWD, b"f%d" % bit, stat.S_IFREG | mode)):
            if name in NUMBERS:
                results[f"{name} {args}"] = call(name, *args)
    results["capability"] = attempt(os.setxattr, "plain", "security.capability",
                                    struct.pack("5I", 0x2000001, 1, 0, 0, 0))
    for minor in (0, 3):
        results[f"device {minor}"] = attempt(os.mknod, f"g{minor}", stat.S_IFCHR,
                                             os.makedev(minor // 3, minor))
    results["whiteout"] = call("renameat2", AT_FDCWD, b"plain", AT_FDCWD, b"moved", 4)
    return results


@pytest.mark.parametrize("user", ["sandbox", "root"])
def test_no_privileged_file_can_be_left_in_a_host_folder(caller, limits, user):
    limits(environment=f"user: {user}")
    lent = caller.folder / "lent"
    lent.mkdir()
    caller.own(lent)
    results = inside(caller, make_privileged_files, flags=["--mount", "lent:/data:rw"])
    assert set(results.values()) == {"EPERM", "ENOSYS"}, results
    assert [(path.name, path.stat().st_mode, path.stat().st_uid, os.listxattr(path))
            for path in lent.iterdir()] == [("plain", stat.S_IFREG | 0o755, caller.uid, [])]


def test_setuid_modes_are_allowed_where_no_host_folder_is_writable(member):
    script = "touch f; chmod 6755 f; stat -c %a f"
    assert output(member.sh(script, "--mount", ".:/data")) == "6755\n"


def test_roots_private_files_stay_private(member, admin_folder, mount, root):
    def read_all(paths):
        return [attempt(open, path) for path in paths]
    folders = [admin_folder(), member.folder, root.folder / "usr"]
    for folder in folders:
        folder.mkdir(exist_ok=True)
        (folder / "canary").touch(0o640)
    mount("--bind", root.folder / "usr", "/usr/local/src")
    paths = ["/data/public", "/data/canary", "/lent/canary", "/usr/local/src/canary"]
    assert inside(member, read_all, paths, flags=["--mount", ".:/lent:rw"]) == [
        "ok", "EACCES", "EACCES", "EACCES"]


def test_a_lent_folder_gives_no_group_that_the_caller_lacks(member, neighbour):
    member.write({"lent/theirs": "secret"})
    os.chown(member.folder / "lent", member.uid, neighbour.gid)
    os.chown(member.folder / "lent/theirs", neighbour.uid, neighbour.gid)
    (member.folder / "lent/theirs").chmod(0o660)
    assert "Permission denied" in member.sh("cat /data/theirs", "--mount", "lent:/data:rw").stderr


def test_a_writable_admins_folder_is_written_as_its_owner_and_never_as_root(
        member, neighbour, admin_folder):
    folder = admin_folder(writer=neighbour)
    for owner in ((0, neighbour.gid), (neighbour.uid, 0)):
        os.chown(folder, *owner)
        refused(member.sh("true"), "denied", "root")
    os.chown(folder, neighbour.uid, neighbour.gid)
    output(member.sh("touch /data/new && ! echo >>/data/public && ! chown 1 /data/new"))
    made = (folder / "new").stat()
    assert (made.st_uid, made.st_gid) == (neighbour.uid, neighbour.gid)


def test_a_protected_file_cannot_be_linked_into_a_writable_folder(member):
    def link():
        return [attempt(os.link, source, "/rw/link") for source in ("/ro/file", "/rw/.git/config")]
    member.write({"ro/file": "", "rw/.git/config": ""})
    assert inside(member, link, flags=["--mount", "ro:/ro", "--mount", "rw:/rw:rw"]) == [
        "EXDEV", "EXDEV"]


def test_the_loop_device_clears_itself_and_bypasses_the_cache(member):
    with running(member):
        loop, = (Path(path).parent for path in loop_devices())
        assert (read(loop / "autoclear"), read(loop / "dio")) == ("1\n", "1\n")
        assert f"/dev/{loop.parent.name} " not in read("/proc/self/mountinfo")


@pytest.mark.parametrize("owner, mode", [("cubby-one", 0o600), ("root", 0o620), ("root", 0o602)])
def test_an_image_that_another_user_could_have_changed_is_not_mounted(member, owner, mode):
    kept = keep_workspace(member)
    image = STATE / "volumes" / kept
    shutil.chown(image, owner)
    image.chmod(mode)
    result = member.cubby("export", kept, "out.tar")
    shutil.chown(image, "root")
    image.chmod(0o600)
    output(member.cubby("destroy", kept))
    refused(result, "invalid_state", "root's alone", status=1)


GUARDED = [".bashrc", ".profile", ".config/git/config", ".git/config", ".git/hooks/pre-commit",
           ".git/modules/lib/config", ".git/modules/lib/hooks/post-merge", "nested/.git/config",
           "worktree/.git"]


def test_files_that_the_host_runs_unasked_cannot_be_changed(caller):
    def tamper(paths):
        os.chdir("/data")
        open("new", "w").close()
        results = {"add a hook": attempt(open, ".git/hooks/pre-push", "w")}
        for path in paths:
            results.update({f"write {path}": attempt(open, path, "a"),
                            f"chmod {path}": attempt(os.chmod, path, 0o777),
                            f"remove {path}": attempt(os.unlink, path),
                            f"replace {path}": attempt(os.rename, "new", path)})
            while path not in ("", "nested", "worktree"):
                results[f"rename {path}"] = attempt(os.rename, path, path + ".old")
                path = os.path.dirname(path)
        return [name for name, result in results.items() if result == "ok"]
    caller.write({f"lent/{path}": "original" for path in GUARDED})
    before = set(caller.folder.rglob("*"))
    assert inside(caller, tamper, GUARDED, flags=["--mount", "lent:/data:rw"]) == []
    assert set(caller.folder.rglob("*")) - before == {caller.folder / "lent/new"}


def test_git_can_commit_in_a_lent_folder(member):
    output(member.host("git", "init", "-q", "project"))
    output(member.sh("touch file; git add file; git -c user.name=a -c user.email=a@example.com "
                     "commit -qm inside", "--mount", "project:/workspace:rw"))
    assert output(member.host("git", "-C", "project", "log", "--format=%s")) == "inside\n"


@pytest.mark.parametrize("path", [".config/" * 12 + "file", ".git/hooks/" + "d/" * 12 + "file"],
                         ids=["config", "hooks"])
def test_nested_guards_do_not_multiply(member, path):
    member.write({path: ""})
    mounts = output(member.sh("grep -c ' /data' /proc/self/mountinfo", "--mount", ".:/data:rw"))
    assert int(mounts) < 20
