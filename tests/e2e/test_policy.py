"""`cubby policy`: checking, applying and refreshing. The unit tests cover each key's rules."""

import fcntl
import os
import pwd
import re
import resource
import signal
import stat
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from harness import COMPILED_POLICY, SHIPPED_POLICY, STATE, TOP, eventually, output, read, refused
from wire import messages

FOLDER = COMPILED_POLICY.parent
SOURCE = FOLDER / "policy.yaml"
TEMPLATES = STATE.parent / "daemon/templates"


def marked(mark, spec="small", environment="host", keys="", top=""):
    """A policy whose sandboxes have $MARK."""
    return f"""
version: 1
specs: {{{spec}: {{{keys}}}}}
environments: {{{environment}: {{}}}}
templates: {{default: {{spec: {spec}, environment: {environment}, env: {{MARK: {mark}}}}}}}
tenants: local
{top}
"""


def apply(caller, text, **options):
    return caller.cubby("policy", "apply", "/dev/stdin", input=text, **options)


def check(caller, text):
    return caller.cubby("policy", "check", "-", input=text)


def in_force(caller):
    return output(caller.sh('printf %s "$MARK"'))


def files():
    return {path.name: path.read_bytes() for path in FOLDER.iterdir()}


def waits_for_a_lock(process):
    return eventually(lambda: re.search(rf"-> FLOCK +\w+ +\w+ +{process.pid} ",
                                        read("/proc/locks")))


def test_check_needs_no_privilege_and_changes_nothing(outsider):
    before = files()
    outsider.write({"my policy.yaml": SHIPPED_POLICY})
    result = outsider.cubby("policy", "check", "my policy.yaml")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert files() == before


@pytest.mark.parametrize("command", ["check", "apply"])
def test_every_mistake_is_reported_at_its_place(root, command):
    before = files()
    root.write({"bad.yaml": 'version: 1\nspecs:\n  b: {cpu: "\\e[2J"}\n  a: {memroy: 1GiB}\n'})
    result = root.cubby("policy", command, "bad.yaml")
    first, second = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert first.startswith("bad.yaml:3:12: 'cpu' must be") and first.endswith(r"'\x1b[2J'")
    assert second.startswith("bad.yaml:4:7: unknown key 'memroy'") and "memory" in second
    assert files() == before


def test_a_pipe_is_read_to_its_end(member):
    script = "cubby policy check <(echo 'version: 1'; yes '#' | head -n 99999; echo 'x: 1')"
    assert ":100001:1: unknown key 'x'" in member.host("bash", "-c", script).stderr


def test_files_that_cannot_be_read(member):
    member.write({"huge.yaml": "version: 1\n" + "#" * 2**23})
    for path, code in (("none.yaml", "file_not_found"), (SOURCE, "denied"),
                       (".", "invalid_argument"), ("huge.yaml", "invalid_argument")):
        refused(member.cubby("policy", "check", path), code, str(path), status=1)


@pytest.mark.parametrize("args", [[], ["check"], ["check", "a", "b"], ["refresh", "a"], ["lint"],
                                  ["apply", "--force"], ["check", "--dry-run", "a"],
                                  ["apply", "--dryrun", "a"], ["show", "a", "b"], ["schema", "a"]])
def test_bad_usage(member, args):
    refused(member.cubby("policy", *args), "invalid_argument", "--help", status=2)


def test_the_examples_are_valid(member, scratch):
    example = re.search(r"^  version: 1\n(.+\n)+", output(member.cubby("policy", "--help")), re.M)
    examples = re.findall(r"```yaml\n(.*?)```", (TOP / "docs/policy.md").read_text(), re.S)
    assert example and examples
    for text in [example[0], *examples]:
        text = re.sub(r"/srv/[\w/]+", str(member.folder), text).replace("deploy", member.name)
        output(check(member, text))


@pytest.mark.parametrize("args", [["apply", "mine.yaml"], ["refresh"], ["show"],
                                  ["apply", "--dry-run", "mine.yaml"]])
def test_only_root_changes_the_policy(member, args):
    member.write({"mine.yaml": marked("mine")})
    refused(member.cubby("policy", *args), "denied", "sudo", status=1)


@pytest.mark.parametrize("umask", [0, 0o777])
def test_apply_takes_effect_and_is_roots_alone(root, member, umask):
    for path in FOLDER.iterdir():
        path.unlink()
    FOLDER.rmdir()
    result = apply(root, marked("new"), umask=umask)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("Added spec small\nAdded environment host\n")
    modes = {path: (path.stat().st_uid, stat.S_IMODE(path.stat().st_mode))
             for path in [FOLDER, *FOLDER.iterdir()]}
    assert modes == {FOLDER: (0, 0o755), COMPILED_POLICY: (0, 0o600), SOURCE: (0, 0o600)}
    assert SOURCE.read_text() == marked("new")
    assert in_force(member) == "new"


def test_the_copy_can_be_edited_and_applied(root):
    SOURCE.write_text(marked("edited"))
    inode = SOURCE.stat().st_ino
    assert root.cubby("policy", "apply", SOURCE).stderr == ""
    assert in_force(root) == "edited" and SOURCE.stat().st_ino == inode
    assert apply(root, marked("next")).stderr == ""
    assert set(files()) == {"policy.compiled", "policy.yaml"}


def test_unapplied_edits_are_kept(root):
    edits = {"policy.yaml.old": SHIPPED_POLICY + "# A note.\n", "policy.yaml.old.2": "half: ["}
    for name, text in edits.items():
        SOURCE.write_text(text)
        assert apply(root, marked("other")).stderr.endswith(f"{FOLDER / name}\n")
        assert SOURCE.read_text() == marked("other")
    assert {name: (FOLDER / name).read_text() for name in edits} == edits


def test_a_failed_write_changes_nothing(root, mount):
    before = files()
    mount("-t", "tmpfs", "-o", f"mode=755,size={sum(map(len, before.values())) + 16384}",
          "tmpfs", FOLDER)
    for name, content in before.items():
        (FOLDER / name).write_bytes(content)
    refused(apply(root, marked("new")), "disk_full", "unchanged", status=1)
    assert files() == before


def test_a_volume_that_cannot_be_made_changes_nothing(root):
    before = files()
    result = apply(root, marked("new"),
                   preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20)))
    refused(result, "internal", "blank volume", status=1)
    assert files() == before


def test_without_mkfs_only_memory_specs_apply(root, mount):
    mount("--bind", "/dev/null", os.path.realpath("/sbin/mkfs.ext4"))
    output(check(root, marked("disk")))
    refused(apply(root, marked("disk")), "unavailable", "install e2fsprogs", status=1)
    result = apply(root, marked("memory", keys="storage: memory"))
    output(result)
    assert "can have no snapshot or named workspace" in result.stderr
    assert in_force(root) == "memory"


def test_the_callers_settings_do_not_reach_mkfs(root, mount):
    root.write({"mkfs.ext4": "#!/bin/sh\nexit 1\n", "mke2fs.conf": "[not a configuration"})
    (root.folder / "mkfs.ext4").chmod(0o755)
    mount("--bind", root.folder / "mke2fs.conf", "/etc/mke2fs.conf")
    env = {"PATH": str(root.folder), "MKE2FS_CONFIG": str(root.folder / "mke2fs.conf")}
    output(apply(root, marked("new"), env=env,
                 preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN)))
    assert in_force(root) == "new"


@pytest.mark.parametrize("size", [2**20, 16 * 2**20, 130 * 10**6])
def test_small_and_odd_disks_work(root, member, size):
    output(apply(root, marked("x", keys=f"disk: {size}")))
    blocks = output(member.sh("touch {1..500} && stat -f -c %b ."))
    assert size * 0.6 < int(blocks) * 4096 <= size


def test_what_a_killed_apply_left_is_removed(root):
    for name in (".policy.compiled.new", ".policy.yaml.new"):
        (FOLDER / name).write_text("half")
    output(apply(root, marked("new")))
    assert set(files()) == {"policy.compiled", "policy.yaml"}


@pytest.mark.parametrize("folder", [STATE, STATE / "records"])
def test_apply_waits_for_other_applies_and_for_launchers(root, folder):
    root.write({"new.yaml": marked("new")})
    before = COMPILED_POLICY.read_bytes()
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = root.start("policy", "apply", "new.yaml")
        assert waits_for_a_lock(process) and COMPILED_POLICY.read_bytes() == before
    finally:
        os.close(lock)
    assert process.communicate()[1] == "" and in_force(root) == "new"


def test_concurrent_applies_leave_one_whole_policy(root):
    root.write({f"{n}.yaml": marked(n) for n in range(8)})
    processes = [root.start("policy", "apply", f"{n}.yaml") for n in range(8)]
    assert [(process.communicate()[1], process.returncode) for process in processes] == \
        [("", 0)] * 8
    assert SOURCE.read_text() == marked(in_force(root))
    assert set(files()) == {"policy.compiled", "policy.yaml"}


@pytest.mark.parametrize("renamed, words", [({"spec": "other"}, "spec 'small'"),
                                            ({"environment": "other"}, "environment 'host'")])
def test_what_a_sandbox_uses_cannot_be_removed(root, member, renamed, words):
    with member.start_sh("echo started; cat", stdin=subprocess.PIPE) as running:
        before = files()
        refused(apply(root, marked("new", **renamed)), "in_use", words, member.name, status=1)
        assert files() == before
        output(apply(root, marked("changed", keys="pids: 99")))
        running.communicate()
    output(apply(root, marked("new", **renamed)))
    assert in_force(member) == "new"


@pytest.fixture
def plant():
    """Writes a file among Cubby's state. It goes, with the folders made for it, after the test."""
    made = []

    def write(path, content=b""):
        made.extend(place for place in [*reversed(path.parents), path] if not place.exists())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path
    yield write
    for path in reversed(made):
        if path.is_dir() and not path.is_symlink():
            path.rmdir()
        else:
            path.unlink(missing_ok=True)


def record(**fields):
    fields = {"spec": "small", "environment": "host", "tenant": "acme", **fields}
    return messages()["Record"](**fields).SerializeToString()


def own_template(**fields):
    template = {"spec": "small", "environment": "host", **fields}
    return messages()["OwnTemplate"](version=1, template=template).SerializeToString()


@pytest.mark.parametrize("folder, fields, held, status", [
    ("records", {}, True, 1),
    ("records", {}, False, 0),
    ("records", {"state": "ENDING"}, True, 0),
    ("records", {"state": "KEPT"}, True, 0),
    ("records", {"create": {"warm": True}}, True, 1),
    ("records", {"create": {"warm": True}, "tenant": ""}, True, 0),
    ("lasting", {"ends_ns": 2**62, "workdir": "x" * 10**6}, False, 1),
    ("lasting", {"ends_ns": 1}, True, 0),
    ("lasting", {"ends_ns": 2**62, "state": "KEPT"}, False, 0),
])
def test_which_records_count(root, plant, folder, fields, held, status):
    with open(plant(STATE / folder / "0123456789abcdef", record(**fields))) as file:
        fcntl.flock(file, fcntl.LOCK_EX if held else fcntl.LOCK_UN)
        result = apply(root, marked("new", spec="other"))
    assert (result.returncode, "in_use" in result.stderr) == (status, status), result.stderr


@pytest.mark.parametrize("renamed, words", [({"spec": "other"}, "spec 'small'"),
                                            ({"environment": "other"}, "environment 'host'")])
def test_what_a_tenants_template_uses_cannot_be_removed(root, plant, renamed, words):
    plant(TEMPLATES / "acme/mine", own_template())
    refused(apply(root, marked("new", **renamed)), "in_use", words, "acme", "mine", status=1)
    output(apply(root, marked("new")))


def test_odd_files_among_the_templates_block_nothing(root, plant):
    hidden = plant(TEMPLATES / "acme/.staged", own_template())
    plant(TEMPLATES / ".staged/mine", own_template())
    plant(TEMPLATES / "acme/damaged", b"\xff")
    plant(TEMPLATES / "acme/empty")
    plant(TEMPLATES / "acme/huge", own_template(description="x" * 2**20))
    plant(TEMPLATES / "acme/stale", own_template(spec="long-gone"))
    for name, make in [("acme/pipe", os.mkfifo), ("acme/link", lambda at: at.symlink_to(hidden)),
                       ("linked", lambda at: at.symlink_to(".staged"))]:
        plant(TEMPLATES / name).unlink()
        make(TEMPLATES / name)
    output(apply(root, marked("new", spec="other")))


def test_revisions_that_no_record_names_are_removed(root, plant):
    revisions = [plant(STATE / "revisions" / name) for name in "abc"]
    plant(STATE / "records/0123456789abcdef", record(revision="a"))
    plant(STATE / "lasting/0123456789abcde0", record(revision="b", state="KEPT"))
    damaged = plant(STATE / "lasting/0123456789abcde1", b"\xff")
    output(apply(root, marked("new")))
    assert all(path.exists() for path in revisions)
    damaged.unlink()
    output(apply(root, marked("newer")))
    assert [path.name for path in revisions if path.exists()] == ["a", "b"]


def compiled():
    """The policy in force, and the data that follows it."""
    packed = COMPILED_POLICY.read_bytes()
    end = 24 + struct.unpack_from("<I", packed, 12)[0]
    return messages()["Policy"].FromString(packed[24:end]), packed[end:]


def test_refresh_gives_new_keys_their_defaults(root):
    gone = root.folder / "gone"
    gone.mkdir()
    output(apply(root, marked("x", keys="retention: 0, pids: 7",
                              top=f"skills: {{k: {gone}}}\nnat64_prefixes: ['2001:db8::/96']")))
    gone.rmdir()
    fresh, (old, data) = compiled()[0], compiled()
    assert fresh.daemon_uid == pwd.getpwnam("cubby").pw_uid
    old.daemon_uid = old.audit_size = old.audit_retention_ms = 0
    old.specs[0].idle_timeout_ms = old.specs[0].max_transfer = 0
    data = data[sum(extent.length for extent in old.blanks[0].extents):]
    del old.blanks[0], old.uplink.nat64[0]
    COMPILED_POLICY.write_bytes(struct.pack("<8sIIQ", b"CUBBYPOL", 1, old.ByteSize(), len(data))
                                + old.SerializeToString() + data)
    assert root.cubby("policy", "refresh").stderr == ""
    assert compiled()[0] == fresh


def test_apply_names_the_images_that_are_missing(root):
    (STATE / "images/names").mkdir(parents=True, exist_ok=True)
    (STATE / "images/names/present").touch()
    text = "version: 1\nenvironments: {a: {image: present}, b: {image: absent}, c: {image: host}}"
    assert check(root, text).stderr == ""
    result = apply(root, text)
    assert result.returncode == 0
    assert result.stderr == ("cubby: the environment b needs the image absent, which is not "
                             "imported yet; run `cubby image import absent SRC`\n")


def test_a_template_is_compiled_alone(outsider):
    def pack(text, name="mine"):
        return outsider.cubby("policy", "template", name, "-", input=text.encode(), binary=True)
    packed = output(pack("spec: any\nenvironment: e\nmounts: [{folder: f, target: /data}]"))
    assert messages()["Template"].FromString(packed) == messages()["Template"](
        name="mine", spec="any", environment="e", mounts=[{"folder": "f", "target": "/data"}])
    bucket = "spec: s\nenvironment: e\nmounts: [{credential: c, bucket: b, target: /b, prefix: %s}]"
    assert messages()["Template"].FromString(output(pack(bucket % "/p"))).buckets[0].prefix == "p/"
    for result, words in [
            (pack(bucket % "../p"), b"-:3:57: the prefix '../p' must be folders"),
            (pack("spec: ../s\nenvironment: e"), b"-:1:7: 'spec' must be a name"),
            (pack("spec: s\nenvironment: e\nmemory: 1GiB"), b"-:3:1: unknown key 'memory'"),
            (pack("[a]"), b"-:1:1: the template must be a map"),
            (pack("spec: s\nenvironment: e\ndescription: " + "x" * 2**20), b"900 KiB"),
            (pack("spec: s\nenvironment: e", name="a/b"), b"cannot be a template's name")]:
        assert (result.returncode, result.stdout) == (1, b"") and words in result.stderr


def test_refresh_renews_the_filters_and_applies_no_edit(root):
    output(apply(root, marked("applied")))
    allow, kill = (struct.pack("HBBI", 6, 0, 0, action) for action in (0x7fff0000, 0x80000000))
    fresh = COMPILED_POLICY.read_bytes()
    COMPILED_POLICY.write_bytes(fresh.replace(allow, kill))
    SOURCE.write_text(marked("edited"))
    assert root.cubby("policy", "refresh").stderr == ""
    assert COMPILED_POLICY.read_bytes().count(allow) == fresh.count(allow) > 0
    assert in_force(root) == "applied" and SOURCE.read_text() == marked("edited")
    # It still knows which text is in force.
    SOURCE.write_text(marked("applied"))
    assert apply(root, marked("next")).stderr == ""


@pytest.mark.parametrize("spoil", [
    lambda path: path.unlink(),
    lambda path: os.truncate(path, 1000),
    lambda path: path.write_bytes(b"CUBBYPOL\xff" + path.read_bytes()[9:]),
    lambda path: path.chmod(0o666),
    lambda path: os.chown(path, 1, 1),
], ids=["missing", "truncated", "other format", "writable", "not root's"])
def test_refresh_falls_back_to_the_source(root, spoil):
    SOURCE.write_text(marked("source"))
    spoil(COMPILED_POLICY)
    result = root.cubby("policy", "refresh")
    assert result.returncode == 0 and f"applying {SOURCE}" in result.stderr
    assert in_force(root) == "source"


def test_folders_are_stored_resolved(root, member):
    member.write({"real/file": "found", "other/file": "swapped"})
    link = member.folder / "link"
    link.symlink_to("real")
    output(apply(root, marked("x", top=f"skills: {{pdf: {link}}}")))
    link.unlink()
    link.symlink_to("other")
    assert output(member.sh("cat /skills/pdf/file", "--skill", "pdf")) == "found"


@pytest.mark.parametrize("target", [Path("/"), FOLDER, STATE / "records", Path("/proc/sys")])
def test_a_link_does_not_hide_a_private_folder(root, target):
    (root.folder / "link").symlink_to(target)
    result = check(root, marked("x", top=f"host_folders: {{f: {root.folder}/link}}"))
    assert result.returncode == 1 and "would show sandboxes" in result.stderr


def test_a_folder_that_the_checker_may_not_see_is_left_to_root(root, member):
    root.folder.chmod(0o700)
    text = marked("x", top=f"host_folders: {{f: {root.folder}/missing}}")
    output(check(member, text))
    assert "No such file" in apply(root, text).stderr


def test_a_writable_folder_needs_an_owner_other_than_root(root, member):
    def writing(folder):
        return marked("x", top=f"host_folders: {{f: {folder}}}").replace(
            "env: ", "mounts: [{folder: f, target: /data, writable: true}], env: ")
    output(apply(root, writing(member.folder)))
    assert "belongs to root" in apply(root, writing(root.folder)).stderr


@pytest.mark.parametrize("key", ["users", "groups"])
def test_tenants_are_found_by_name(root, member, neighbour, key):
    tenants = f"tenants: {{acme: {{{key}: [{member.name}], templates: [default]}}}}"
    output(apply(root, marked("acme").replace("tenants: local", tenants)))
    assert in_force(member) == "acme"
    assert neighbour.sh("true").returncode == 125


# The nftables batch, with no broker


def batches():
    return {network.spec: network.nftables for network in compiled()[0].networks}


def test_refresh_renews_the_batches(root):
    fresh = batches()
    assert list(fresh) == ["base", "online"]
    spoiled = bytes(len(fresh["online"]))
    COMPILED_POLICY.write_bytes(COMPILED_POLICY.read_bytes().replace(fresh["online"], spoiled))
    assert batches()["online"] == spoiled
    output(root.cubby("policy", "refresh"))
    assert batches() == fresh


# Wires a namespace in which every address is local, and loads the batch from standard input.
WIRED = r"""
import errno, os, socket, struct, subprocess, sys
from socket import AF_INET, AF_INET6, AF_NETLINK, SOCK_DGRAM, SOCK_RAW, SOL_SOCKET

for line in ["link set lo up", "address add 192.0.0.2/32 dev lo",
             "address add fdcb:b1e5::2/128 dev lo nodad",
             "route add local default dev lo src 192.0.0.2 table main",
             "-6 route add local default dev lo src fdcb:b1e5::2 table main"]:
    subprocess.run(["ip", *line.split()], check=True)
batch = sys.stdin.buffer.read()
netlink = socket.socket(AF_NETLINK, SOCK_RAW, 12)
netlink.setsockopt(SOL_SOCKET, 32, len(batch) + 4096)  # SO_SNDBUFFORCE
netlink.send(batch)
for attribute in [struct.pack("HHB3x", 5, 1, 1), struct.pack("HH4sB3x", 10, 2, b"\0\0\1\0", 2)]:
    body = struct.pack(">BBH", 0, 0, 1) + attribute  # Binds log group 1; asks for packets.
    netlink.send(struct.pack("IHHII", 16 + len(body), 0x401, 1, 0, 0) + body)

def family(address):
    return AF_INET6 if ":" in address else AF_INET

# A busy kernel handles loopback later, but on one processor still in order.
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
def settle():
    with socket.socket(AF_INET, SOCK_DGRAM) as echo:
        echo.bind(("127.0.0.1", 0))
        for _ in range(4):
            echo.sendto(b"x", echo.getsockname())
            echo.recv(1)

def logged():
    settle()
    try:
        message = netlink.recv(65536, socket.MSG_DONTWAIT)[20:]
    except BlockingIOError:
        return None
    while (header := struct.unpack_from("HH", message))[1] != 9:
        message = message[(header[0] + 3) & ~3:]
    return message[4:header[0]]

def state(client):
    settle()
    error = client.getsockopt(SOL_SOCKET, socket.SO_ERROR)
    number = client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]
    return errno.errorcode[error] if error else {1: "connected", 2: "waiting"}[number]

def dial(address):
    client = socket.socket(family(address))
    client.setblocking(False)
    client.connect_ex((address, 80))
    return client, logged()

def checksum(data):
    return struct.pack(">H", -int.from_bytes(data, "big") % 0xffff)

def answer(address, syn, pointer):
    start, size = (8, 40) if ":" in address else (12, 20)
    tcp = syn[size:size + 16] + struct.pack(">HH", 0, pointer) + syn[size + 20:]
    total = checksum(syn[start:size] + struct.pack(">HH", 6, len(tcp)) + tcp)
    with socket.socket(family(address), SOCK_RAW, socket.IPPROTO_RAW) as raw:
        raw.setsockopt(SOL_SOCKET, socket.SO_MARK, 1)
        raw.sendto(syn[:size] + tcp[:16] + total + tcp[18:], (address, 0))

def listen():
    listener = socket.socket(AF_INET6)
    listener.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
    listener.bind(("::", 1))
    listener.listen()
    return listener

def send(address):
    try:
        return socket.socket(family(address), SOCK_DGRAM).sendto(b"x", (address, 443))
    except OSError as error:
        return errno.errorcode[error.errno]

assert logged() is None
"""


def wired(root, network, script):
    output(apply(root, marked("m", keys=f"network: {{{network}}}")))
    return output(root.host("unshare", "--net", sys.executable, "-c", WIRED + script,
                            input=batches()["small"], binary=True,
                            env={"PATH": os.environ["PATH"]})).decode().split()


@pytest.mark.parametrize("address", ["198.51.100.7", "2001:db8::7"])
def test_the_batch_holds_a_syn_for_the_brokers_answer(root, address):
    assert wired(root, "allow: ['*']", f"""
squatter = socket.create_server(("::", 80), family=AF_INET6, dualstack_ipv6=True)
def attempt(pointer):
    client, syn = dial("{address}")
    assert state(client) == "waiting"
    answer("{address}", syn, pointer)
    print(state(client))
    assert logged() is None
    return client
attempt(1).close()
listener = listen()
for pointer in 2, 3, 0:
    attempt(pointer).close()
client = attempt(1)
server = listener.accept()[0]
client.send(b"hello")
print(server.getsockname()[0].removeprefix("::ffff:"), server.recv(5).decode())
""") == ["waiting", "ECONNREFUSED", "ENETUNREACH", "ECONNREFUSED", "connected", address, "hello"]


@pytest.mark.parametrize("ports, alias", [("", "ECONNREFUSED"), ("80", "waiting")])
def test_the_batch_refuses_closed_addresses_itself(root, ports, alias):
    cases = {"10.1.0.1": "ECONNREFUSED", "10.20.0.1": "waiting", "10.20.9.1": "ECONNREFUSED",
             "fd00::1": "ECONNREFUSED", "fd20::1": "waiting", "2001:db8:9::1": "ECONNREFUSED",
             "64:ff9b::10.1.0.1": "waiting", "192.0.0.1": alias}
    assert wired(root, "allow_cidrs: [10.20.0.0/16, 'fd20::/16'], "
                 f"deny_cidrs: [10.20.9.0/24, '2001:db8:9::/48'], host_ports: [{ports}]", f"""
for address in {list(cases)}:
    client, syn = dial(address)
    assert syn
    print(state(client))
    client.close()
""") == list(cases.values())


def test_the_batch_leaves_the_sandboxs_own_addresses_and_refuses_other_udp(root):
    assert wired(root, "allow: ['*']", """
server = socket.create_server(("::", 80), family=AF_INET6, dualstack_ipv6=True)
for address in "127.0.0.1", "127.9.9.9", "192.0.0.2", "::1", "fdcb:b1e5::2":
    client, syn = dial(address)
    assert (state(client), syn, send(address), logged()) == ("connected", None, 1, None)
for address in "198.51.100.7", "2001:db8::7":
    print(send(address), logged()[-1:].decode())
""") == ["EPERM", "x"] * 2


def test_the_largest_batch_loads(root):
    allowed, denied = (", ".join(f"'{start}:{2 * n:x}::/48'" for n in range(4096))
                       for start in ("fd00:0", "2001:db8"))
    assert wired(root, f"allow_cidrs: [{allowed}], deny_cidrs: [{denied}]", """
for address in "fd00:0:1ffe::1", "fd00:0:1ffd::1", "2001:db8:1ffd::1", "2001:db8:1ffe::1":
    with dial(address)[0] as client:
        print(state(client))
""") == ["waiting", "ECONNREFUSED"] * 2
