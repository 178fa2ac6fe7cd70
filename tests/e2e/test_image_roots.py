"""Sandboxes whose root is an imported image."""

import os
import subprocess

import pytest

import images
from box import create
from harness import eventually, output, processes, refused
from images import STORE, add, file, folder, link, listed, oci
from network import PUBLIC


@pytest.fixture(autouse=True)
def disk(clean_host):
    with images.own_disk():
        yield


@pytest.fixture
def use(policy):
    """Applies a policy whose one template is on the image `one`."""
    def apply(environment="", spec="disk: 32MiB"):
        policy(f"""
version: 1
specs: {{small: {{{spec}}}}}
environments: {{own: {{image: one, {environment}}}}}
templates: {{default: {{spec: small, environment: own}}}}
tenants: local
""")
    return apply


WRITABLE = "user: root, writable_root: true"


def with_shell(*layers, **config):
    return oci([images.small(), *layers], compress=bytes, **config)


def sh(caller, script, *flags):
    return output(caller.cubby("run", *flags, "--", "sh", "-ec", script))


def test_a_sandbox_sees_the_image_and_nothing_of_the_host(use, root, member, storage):
    use(spec=f"disk: 32MiB, storage: {storage}")
    refused(member.cubby("run", "--", "true"), "unavailable", "cubby image import one")
    add(root, "one", with_shell(
        {"opt/gone": "", "opt/d/old": "", "opt/closed": file(mode=0o600), "etc/hosts": "theirs",
         "opt/mine": file("mine\n", uid=1000, mode=0o600), "opt/mail": file(uid=8, gid=8)},
        {"opt/.wh.gone": "", "opt/d/.wh..wh..opq": "", "opt/d/new": "",
         "bin/tool": file("#!/bin/sh\necho tool", mode=0o755)},
        env=["PATH=/bin", "A=image", "B=image", "HOME=/elsewhere"]))
    assert sh(member, """
        echo $PATH $A $B $HOME; whoami; tool; ls -m /opt /opt/d; stat -c %U:%G /opt/mail
        cat /opt/mine; getent hosts localhost >/dev/null; test ! -e /usr/share
        for path in /new /opt/mine /etc/hosts /usr/bin/sh; do touch $path 2>&1 || :; done
        cat /opt/closed 2>&1 || :; touch ~/f /tmp/f /var/tmp/f f
        """, "-e", "B=given").splitlines() == [
        "/bin image given /home/sandbox", "sandbox", "tool", "/opt:", "closed, d, mail, mine", "",
        "/opt/d:", "new", "mail:mail", "mine",
        *(f"touch: cannot touch '{path}': Read-only file system"
          for path in ("/new", "/opt/mine", "/etc/hosts", "/usr/bin/sh")),
        "cat: /opt/closed: Permission denied"]


def test_musl_finds_its_user_and_the_network(use, root, member, world):
    use(spec="disk: 32MiB, network: {allow: [allowed.test]}")
    add(root, "one", images.musl())
    result = member.cubby("run", "--", "hello", "localhost", "allowed.test")
    assert output(result).split() == ["sandbox", "127.0.0.1", PUBLIC]


def test_the_most_layers_run(use, root, member):
    use(WRITABLE)
    add(root, "one", with_shell(*({f"opt/{number}": "x"} for number in range(127))))
    assert len(sh(member, "ls /opt").split()) == 127


PLACES = ["tmp", "run", "proc", "dev", "sys", "workspace", "home", "var", "etc/resolv.conf",
          "etc/passwd", "etc/hosts"]


@pytest.mark.parametrize("environment", ["", WRITABLE])
@pytest.mark.parametrize("places", [PLACES, ["etc", "run/cubby", "home/sandbox", "root"]])
def test_links_in_an_image_mislead_nothing(use, root, member, world, environment, places):
    use(environment, "disk: 32MiB, network: {allow: [allowed.test]}")
    root.write({"canary/file": "canary"})
    canary = root.folder / "canary"
    before = canary.stat().st_ctime_ns, (canary / "file").stat().st_ctime_ns
    add(root, "one", with_shell({place: link(canary / "file" if "etc/" in place else canary)
                                 for place in places}))
    found = sh(member, f"""test ! -e {canary}; touch /tmp/f ~/f /workspace/f /dev/shm/f
                           cat /proc/self/comm; whoami; getent ahostsv4 allowed.test""").split()
    assert found[:3] == ["cat", "root" if environment else "sandbox", PUBLIC]
    assert before == (canary.stat().st_ctime_ns, (canary / "file").stat().st_ctime_ns)


@pytest.mark.parametrize("environment", ["user: root", WRITABLE])
def test_roots_tools_stay_visible_in_a_home_that_can_be_written(use, root, member, environment):
    use(environment)
    add(root, "one", with_shell({"root/.tools/tool": file("#!/bin/sh\nwhoami", mode=0o700)}))
    for _ in range(2):
        assert sh(member, "~/.tools/tool; ls ~/.tools; touch ~/.tools/new") == "root\ntool\n"


def test_the_images_folders_keep_their_modes_beneath_cubbys_files(use, root, member):
    use(WRITABLE)
    add(root, "one", with_shell({"run/lock": folder(mode=0o1777), "var/tmp": folder(mode=0o1777),
                                 "var/run": link("/run"), "home/app": folder(uid=7)}))
    found = sh(member, "stat -Lc %a:%u / /etc /home /var /var/run/lock /var/tmp /home/app")
    assert found.split() == [*["755:0"] * 4, "1777:0", "1777:0", "755:7"]


def edition(root, text):
    return add(root, "one", with_shell({"edition": text}))


def states(root):
    return {image["id"]: (image["state"], image["in_use"]) for image in listed(root)}


def count(part):
    return len(list((STORE / part).iterdir()))


def test_a_run_keeps_its_image_until_it_ends(use, root, member):
    use()
    edition(root, "old")
    with member.start("run", "--", "sh", "-c", "echo up; read line; cat /edition",
                      stdin=subprocess.PIPE) as run:
        assert run.stdout.readline() == "up\n"
        edition(root, "new")
        refused(root.cubby("image", "rm", "one"), "in_use", "sandbox ", "cubby-one", status=1)
        assert sh(member, "cat /edition") == "new"
        assert run.communicate("\n")[0] == "old"
    output(root.cubby("image", "rm", "one"))
    assert count("layers") == count("ids") == 0


def test_a_stopped_sandbox_and_a_snapshot_keep_their_image(use, root, member, daemon):
    use(WRITABLE)
    old = edition(root, "old")
    box = create(member)
    box.sh("echo changed >>/edition")
    box.call(stop={})
    new = edition(root, "new")
    assert states(root) == {old: ("superseded", True), new: ("current", False)}
    assert box.sh("cat /edition") == "oldchanged\n"
    refused(root.cubby("image", "rm", "one"), "in_use", box.id, status=1)
    snapshot = output(member.cubby("snapshot", "create", box.id)).strip()
    box.call(destroy={})
    refused(root.cubby("image", "rm", "one"), "in_use", snapshot, status=1)
    fork = create(member, "--from", snapshot)
    assert fork.sh("cat /edition") == "oldchanged\n"
    fork.call(destroy={})
    output(member.cubby("snapshot", "rm", snapshot))
    assert states(root) == {new: ("current", False)} and count("layers") == 3
    edition(root, "newer")
    assert (count("ids"), count("layers")) == (1, 2)


def test_an_expired_sandbox_needs_no_image(use, root, member, daemon):
    use(WRITABLE, "disk: 32MiB, lifetime: 1s")
    edition(root, "old")
    box = create(member)
    assert eventually(lambda: box.state() == "expired")
    assert eventually(lambda: root.cubby("image", "rm", "one").returncode == 0)
    assert count("layers") == 0 and box.export() == {}


def test_a_warm_sandbox_keeps_its_layers_but_not_the_name(use, root, member, daemon):
    edition(root, "old")
    use(spec="disk: 32MiB, warm: 1")
    try:
        assert eventually(lambda: processes("cubby-init"))
        output(root.cubby("image", "rm", "one"))
        assert listed(root) == [] and count("layers") == 2
        edition(root, "new")
        assert create(member).sh("cat /edition") == "new"
    finally:
        use()


# Its script makes a user, and gives that a file.
GREETER = {"DEBIAN/control": "Package: greeter\nVersion: 1\nArchitecture: all\n"
                             "Maintainer: Nobody <nobody@example.com>\nDescription: Greets\n",
           "DEBIAN/postinst": file("#!/bin/sh -e\nuseradd greeter\nchown greeter /usr/bin/greet\n",
                                   mode=0o755),
           "usr/bin/greet": file("#!/bin/sh\necho hello from $(stat -c %U $0)\n", mode=0o755)}


def test_apt_installs_into_a_private_root_that_lasts_until_reset(use, root, member, daemon, world,
                                                                 web, storage):
    use(WRITABLE, f"disk: 64MiB, storage: {storage}, network: {{allow: [allowed.test]}}")
    add(root, "one", images.DEBIAN)
    if storage == "memory" and tuple(map(int, os.uname().release.split(".")[:2])) < (6, 6):
        return refused(member.sh("true"), "unavailable", "Linux 6.6")
    images.make_mirror(images.write(GREETER, root.folder / "package"), web.files / "mirror")
    box, other = create(member), create(member)
    box.sh("""set -e; rm -f /etc/apt/sources.list.d/* /usr/bin/tac
              echo 'deb [trusted=yes] http://allowed.test/mirror ./' >/etc/apt/sources.list
              apt-get update; apt-get install -y greeter""")
    assert other.run("greet").status == 127 and other.sh("tac /dev/null") == ""
    filled = box.run("head -c 64M /dev/zero >/usr/big")
    assert b"No space left" in filled.stderr
    box.call(stop={})
    assert box.sh("rm /usr/big; greet; test ! -e /usr/bin/tac") == "hello from greeter\n"
    box.call(reset={})
    assert box.run("greet").status == 127 and box.run("id greeter").status == 1
    assert box.sh("tac /dev/null") == ""
