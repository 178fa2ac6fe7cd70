"""The system call filters, as a workload meets them."""

import ctypes
import fcntl
import mmap
import os
import platform
import signal
import socket
import subprocess
import termios
import threading
from pathlib import Path

import pytest

import stepper
from harness import eventually, output, read
from probe import AT_FDCWD, NUMBERS, attempt, call, inside, script
from running import running

NEW_USER = 0x10000000
NAMESPACES = [0x20000, 0x2000000, 0x4000000, 0x8000000, NEW_USER, 0x20000000, 0x40000000]
HIGH_BIT = 1 << 32

DENIED = """
    keyctl add_key request_key bpf userfaultfd perf_event_open open_by_handle_at mount umount2
    pivot_root fsopen fsconfig fsmount fspick move_mount open_tree open_tree_attr mount_setattr
    setns init_module finit_module delete_module kexec_load kexec_file_load swapon swapoff reboot
    syslog quotactl quotactl_fd acct fanotify_init sethostname clock_settime""".split()


@pytest.fixture(params=["sandbox", "root"])
def user(request, limits):
    limits(environment=f"user: {request.param}")


def with_bad_arguments(names):
    return {name: call(name, -1, -1, -1, -1, -1, -1) for name in names}


def test_dangerous_calls_are_refused_before_the_kernel_reads_their_arguments(member, user):
    assert inside(member, with_bad_arguments, DENIED) == dict.fromkeys(DENIED, "EPERM")


def test_allowed_calls_get_the_kernels_own_answer(member):
    assert inside(member, with_bad_arguments, ["read", "chdir", "getpgid"]) == {
        "read": "EBADF", "chdir": "EFAULT", "getpgid": "ESRCH"}


def test_unknown_calls_and_those_with_hidden_arguments_look_absent(member):
    names = ["clone3", "io_uring_setup", "io_uring_enter", "io_uring_register", "io_setup",
             "memfd_secret", "ustat" if "ustat" in NUMBERS else "nfsservctl", 457, 1000]
    assert set(inside(member, with_bad_arguments, names).values()) == {"ENOSYS"}


def test_a_notification_pipe_is_refused(member):
    def make_pipes():
        return [call("pipe2", bytes(8), flags) for flags in (os.O_CLOEXEC, os.O_EXCL)]
    assert inside(member, make_pipes) == ["ok", "EPERM"]


def test_only_the_native_calling_convention_works(member):
    def other_conventions():
        """The exit status of getpid() as a 32-bit program, and as an x32 one, makes it."""
        def status_of(code):
            memory = mmap.mmap(-1, 4096, prot=7)
            memory.write(bytes.fromhex(code))
            if os.fork() == 0:
                address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
                os._exit(ctypes.CFUNCTYPE(ctypes.c_int)(address)() != os.getpid())
            return os.waitstatus_to_exitcode(os.wait()[1])
        return [status_of(code) for code in ("b8270000000f05c3", "b814000000cd80c3",
                                             "b8270000400f05c3")]
    if platform.machine() == "x86_64":
        native, i386, x32 = inside(member, other_conventions)
        # A kernel without 32-bit calls faults on the instruction.
        assert native == 0 and i386 in (-signal.SIGSYS, -signal.SIGSEGV) and x32 != 0
    else:
        assert set(inside(member, with_bad_arguments, [1 << 30]).values()) == {"ENOSYS"}


@pytest.mark.parametrize("mode, openat2", [("ro", "EINVAL"), ("rw", "ENOSYS")])
def test_threads_compilers_and_tar_work_with_or_without_openat2(member, mode, openat2):
    def work():
        thread = threading.Thread(target=subprocess.check_call, args=[[
            "sh", "-ec", "echo 'int main(){}' | cc -xc - -o a; mkdir d; tar c a | tar xC d"]])
        thread.start()
        thread.join()
        return [subprocess.call("d/a"), call("openat2", AT_FDCWD, b".")]
    assert inside(member, work, flags=["--mount", f".:/data:{mode}"]) == [0, openat2]


def test_the_filter_refuses_every_new_namespace(member, user):
    def make_namespaces(flags):
        # CLONE_SIGHAND alone is invalid, so the kernel would answer these clones with EINVAL.
        return [[call("unshare", flag), call("clone", flag | 0x800)] for flag in flags]
    results = inside(member, make_namespaces, [0, *NAMESPACES])
    assert results == [["ok", "EINVAL"]] + [["EPERM", "EPERM"]] * len(NAMESPACES)


def test_without_the_filter_a_nested_user_namespace_is_still_refused(member, root):
    with running(member) as sandbox:
        result = root.host("nsenter", "--user", f"--target={sandbox.command}", "unshare", "--user",
                           "true")
    assert result.returncode != 0 and "No space left" in result.stderr


def test_only_unix_ip_and_route_sockets_can_be_made(member, user):
    def sweep(high):
        return [[name, family, kind, protocol]
                for name in ("socket", "socketpair") for family in range(64)
                for kind in (1, 2, 3, 5, 6, 10) for protocol in (0, 1, 6, 9, 15, 17, 132, 136, 262)
                if call(name, high | family, high | kind, high | protocol, bytes(8))
                not in ("EAFNOSUPPORT", "EPROTONOSUPPORT", "ESOCKTNOSUPPORT")]
    internet = [["socket", family, kind, protocol] for family in (socket.AF_INET, socket.AF_INET6)
                for kind, protocol in ((1, 0), (1, 6), (2, 0), (2, 17))]
    route = [["socket", socket.AF_NETLINK, kind, 0] for kind in (2, 3)]
    for high in (0, HIGH_BIT):
        made = inside(member, sweep, high)
        assert [entry for entry in made if entry[1] != socket.AF_UNIX] == internet + route
        assert ["socketpair", socket.AF_UNIX, socket.SOCK_STREAM, 0] in made


def test_nothing_can_be_typed_into_a_terminal(member):
    def type_in(high):
        outer, inner = os.openpty()
        if os.fork():
            os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
        os.setsid()
        fcntl.ioctl(inner, termios.TIOCSCTTY)
        # On a pipe the kernel's own answer is ENOTTY, whatever the host allows.
        return [call("ioctl", fd, bits | request, b"x") for fd in (inner, 1) for bits in (0, high)
                for request in (termios.TIOCSTI, termios.TIOCLINUX)]
    assert inside(member, type_in, HIGH_BIT) == ["EPERM"] * 8


def test_the_network_is_loopback_alone_and_cannot_be_changed(member, limits):
    def look(port):
        with socket.create_server(("127.0.0.1", 80)), socket.socket() as client:
            return [socket.if_nameindex(), attempt(socket.create_connection, ("127.0.0.1", 80)),
                    attempt(client.connect, ("127.0.0.1", port)),
                    attempt(fcntl.ioctl, client, 0x8914, b"lo".ljust(40, b"\0"))]
    limits(environment="user: root")
    with socket.create_server(("127.0.0.1", 0)) as on_host:
        assert inside(member, look, on_host.getsockname()[1]) == [
            [[1, "lo"]], "ok", "ECONNREFUSED", "EPERM"]


def test_the_filter_answers_these_calls_rather_than_the_kernel(member):
    """Most would fail for want of a capability too. One that passes the filter is a step."""
    result = stepper.run(member, ["run", "--", "python3", "-c",
                                  script(with_bad_arguments, [*DENIED, "fchdir"])])
    output(result)
    passed = {step.name for step in result.steps if step.role == "command"}
    assert passed & {*DENIED, "fchdir"} == {"fchdir"}


@pytest.mark.guest
def test_a_core_dump_never_reaches_the_hosts_handler(member, root, scratch):
    handler = scratch / "handler"
    handler.write_text(f"#!/bin/sh\necho $1 >>{scratch}/dumped\n")
    handler.chmod(0o755)
    pattern = Path("/proc/sys/kernel/core_pattern")
    before = pattern.read_text()
    try:
        pattern.write_text(f"|{handler} %s")
        crashed = member.sh("ulimit -c 0; prlimit --core=0 --pid $$; kill -SEGV $$")
        root.host("bash", "-c", "kill -ABRT $$")
        assert eventually(lambda: str(int(signal.SIGABRT)) in read(scratch / "dumped"))
    finally:
        pattern.write_text(before)
    assert crashed.returncode == 128 + signal.SIGSEGV
    assert read(scratch / "dumped").split() == [str(int(signal.SIGABRT))]
