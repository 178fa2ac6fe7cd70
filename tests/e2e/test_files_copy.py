"""`cubby-files copy`, on volumes that are attached nowhere, as the launcher's are."""

import contextlib
import os
import stat
import subprocess
import tempfile

import harness
import pytest
from harness import output
from test_files_worker import line_pair

LONG = "n" * 255
TREE = """
mkdir -p a/b/c empty closed/inner sticky
echo text > a/file; : > a/nothing; echo hidden > closed/inner/file
for n in 1 2 3; do head -c 1200000 /dev/urandom > a/large$n; done
for n in $(seq 500); do echo $n > a/b/$n; done
echo odd > "$(printf 'line\\nbreak\\377')"
truncate -s 1T sparse holes; echo middle | dd of=sparse bs=1 seek=5000000 conv=notrunc status=none
ln a/file a/b/c/second; ln a/file third; ln a/large1 large; ln a/nothing ../outside
ln -s /etc/passwd absolute; ln -s .. a/up; ln absolute a/absolute
mkfifo fifo; mknod gone c 0 0; ln gone a/gone; ln gone a/b/gone
python3 -c 'import os, stat; os.mknod("socket", stat.S_IFSOCK | 0o755)'
chown -hR 1000:1000 a . absolute; chown 7:1000 a/b/1; chown 1000:8 fifo; chown 0:0 gone sticky
chmod 6751 a/file fifo; chmod 2750 a/b .; chmod 1777 sticky; chmod 0 closed/inner/file closed gone
find . -exec touch -hd '2001-02-03 04:05:06.789' {} +
"""


@pytest.fixture
def volumes(scratch):
    """Makes a volume, runs a script in its folder `top`, and returns that folder open."""
    opened = []

    def make(kind, script="", size="32M"):
        point = tempfile.mkdtemp(dir=scratch)
        if kind == "ext4":
            subprocess.run(["/sbin/mkfs.ext4", "-q", "-b4096", "-I256", "-N40000", f"{point}.img",
                            size], check=True, stdout=subprocess.DEVNULL)
        source = ["-oloop", f"{point}.img"] if kind == "ext4" else [f"-osize={size}", "tmpfs"]
        subprocess.run(["mount", "-t", kind, *source, point], check=True)
        os.mkdir(f"{point}/top")
        opened.append(os.open(f"{point}/top", os.O_RDONLY))
        subprocess.run(["umount", "--lazy", point], check=True)
        subprocess.run(["sh", "-ec", script], preexec_fn=lambda: os.fchdir(opened[-1]), check=True,
                       stderr=subprocess.DEVNULL)
        return opened[-1]
    yield make
    for fd in opened:
        os.close(fd)


def at(fd, path=""):
    return f"/proc/self/fd/{fd}/{path}"


def copy(*folders, **request):
    line, theirs = line_pair()
    with line, theirs, subprocess.Popen(
            ["sh", "-c", 'ulimit -n 512; ulimit -s 512; exec "$0" copy 3<&0',
             harness.LIBEXEC / "cubby-files"], stdin=theirs):
        theirs.close()
        line.tell(folders, "FilesCopy", **request)
        return line.hear()


def copied(*folders, **request):
    reply = copy(*folders, **request)
    assert reply.HasField("done"), reply


def picture(fd):
    """For each path, all that must travel, with the first name of its inode."""
    paths = ["."] + sorted(os.path.relpath(f"{folder}/{name}", at(fd))
                           for folder, folders, files in os.walk(at(fd))
                           for name in folders + files)
    first, result = {}, {}
    for path in paths:
        status, content = os.lstat(at(fd, path)), None
        if stat.S_ISLNK(status.st_mode):
            content = os.readlink(at(fd, path))
        elif stat.S_ISREG(status.st_mode):
            with open(at(fd, path), "rb") as file:
                content = status.st_size, hash(file.read(6 << 20))
        result[path] = (status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns,
                        status.st_rdev, content, first.setdefault(status.st_ino, path))
    return result


@pytest.mark.parametrize("kinds", [("tmpfs", "ext4"), ("ext4", "tmpfs")], ids="-".join)
def test_everything_travels(volumes, kinds):
    source, destination = volumes(kinds[0], TREE), volumes(kinds[1])
    copied(source, destination)
    assert len(picture(source)) > 520 and picture(destination) == picture(source)
    assert [os.stat(at(destination, path)).st_nlink for path in ("third", "a/nothing")] == [3, 1]


def test_only_the_first_copy_changes_its_user(volumes):
    source, first, second = volumes("tmpfs", TREE), volumes("tmpfs"), volumes("tmpfs")
    copied(source, first, source, second, old_user=1000, new_user=0)
    assert picture(second) == picture(source)
    assert picture(first) == {path: (mode, uid % 1000, gid % 1000, *rest)
                              for path, (mode, uid, gid, *rest) in picture(source).items()}


def test_attributes_travel_unless_they_name_the_old_filesystem(volumes):
    source, destination = volumes("ext4", "mkdir folder; touch file"), volumes("ext4")
    kept = {"user.overlay.opaque": b"y", "user.mine": bytes(range(256)), "user.empty": b""}
    for path in (".", "folder", "file"):
        for name in (*kept, "user.overlay.origin", "user.overlay.impure", "user.overlay.uuid",
                     "trusted.secret"):
            os.setxattr(at(source, path), name, kept.get(name, b"old"))
    copied(source, destination)
    for path in (at(destination, name) for name in (".", "folder", "file")):
        assert {name: os.getxattr(path, name) for name in os.listxattr(path)} == kept


def down(top, depth, make=False):
    """The folder at that depth, open."""
    fd = os.dup(top)
    for _ in range(depth):
        if make:
            os.mkdir(LONG, 0, dir_fd=fd)
        inner = os.open(LONG, os.O_RDONLY, dir_fd=fd)
        os.close(fd)
        fd = inner
    return fd


@contextlib.contextmanager
def bottom(top, **options):
    fd = down(top, 30_000, **options)
    yield fd
    os.close(fd)


def test_any_depth_is_copied_and_emptied(volumes):
    source, destination = volumes("tmpfs"), volumes("tmpfs")
    with bottom(source, make=True) as fd:
        os.mknod("deep", 0o644, dir_fd=fd)
        os.link("deep", "shallow", src_dir_fd=fd, dst_dir_fd=source)
    copied(source, destination)
    with bottom(destination) as fd:
        assert os.path.samefile(at(fd, "deep"), at(destination, "shallow"))
    copied(source, destination, emptied=2)
    assert os.listdir(source) == os.listdir(destination) == []


def test_emptying_follows_no_link_and_keeps_the_folder(volumes, scratch):
    (scratch / "canary").touch()
    folder = volumes("ext4", TREE + f"ln -s {scratch} a/host")
    source, destination = volumes("tmpfs", "touch file"), volumes("tmpfs")
    copied(folder, source, destination, emptied=1)
    assert os.listdir(folder) == [] and os.listdir(destination) == ["file"]
    assert stat.S_IMODE(os.stat(folder).st_mode) == 0o2750
    assert os.path.exists(at(folder, "../outside")) and (scratch / "canary").exists()


def test_more_names_than_ext4_allows_become_a_second_file(volumes):
    source, destination = volumes("tmpfs", "echo text > 0"), volumes("ext4")
    for n in range(1, 65_010):
        os.link("0", str(n), src_dir_fd=source, dst_dir_fd=source)
    copied(source, destination)
    inodes = [entry.inode() for entry in os.scandir(destination)]
    assert (len(inodes), len(set(inodes))) == (65_010, 2)


@pytest.mark.parametrize("kind", ["tmpfs", "ext4"])
@pytest.mark.parametrize("script", ["head -c 20M /dev/zero > file",
                                    "head -c 20M /dev/zero | split -b 40K"], ids=["one", "many"])
def test_a_full_destination(volumes, kind, script):
    failure = copy(volumes("tmpfs", script), volumes(kind, size="18M")).failure
    assert failure.code == "disk_full" and "larger `disk`" in failure.message


def test_a_lease_does_not_hold_it_up(volumes):
    source = volumes("tmpfs", "touch file")
    script = ("import fcntl, signal; signal.signal(signal.SIGIO, signal.SIG_IGN); "
              "file = open('file', 'w'); fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK); "
              "print(flush=True); open(0).read()")
    with subprocess.Popen(["python3", "-c", script], preexec_fn=lambda: os.fchdir(source),
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert "holds a lease on 'file'" in copy(source, volumes("tmpfs")).failure.message


def test_a_wrong_count_of_folders_changes_nothing(volumes):
    folder = volumes("tmpfs", "touch file")
    for count, emptied in ((0, 0), (1, 0), (1, 2), (2, 1)):
        assert copy(*[folder] * count, emptied=emptied).failure.code == "internal"
    assert os.listdir(folder) == ["file"]


def test_a_snapshot_and_a_fork_take_any_depth(daemon, limits, member, storage):
    limits(f"storage: {storage}, disk: 256MiB")
    script = "import os\nfor _ in range(10_000): os.makedirs('d', exist_ok=True); os.chdir('d')\n"
    script += "print(os.listdir(), open('bottom', 'w').close())"
    first = output(member.cubby("create")).strip()
    output(member.cubby("exec", first, "--", "sh", "-ec", 'python3 -c "$0"; cd; python3 -c "$0"',
                        script))
    snapshot = output(member.cubby("snapshot", "create", first)).strip()
    fork = output(member.cubby("create", "--from", snapshot)).strip()
    assert output(member.cubby("exec", fork, "--", "sh", "-ec", 'ls -A ~; python3 -c "$0"',
                               script)) == "['bottom'] None\n"
