"""Ordinary programs, under the shipped policy."""

import subprocess
import tarfile

import pytest

from harness import TOP, output

PYTHON = {
    "shared memory": ("import multiprocessing; print(multiprocessing.Pool(2).map(abs, [-1, -2]))",
                      "[1, 2]"),
    "own names": ("from socket import *; print(*map(gethostbyname, ['localhost', gethostname()]))",
                  "127.0.0.1 127.0.0.1"),
    "threads": ("import asyncio, time; print(asyncio.run(asyncio.to_thread(time.sleep, 0.1)))",
                "None"),
    "terminals": ("import os; print(*map(os.isatty, os.openpty()))", "True True"),
    "pool sizes": ("import os; print(os.cpu_count(), len(os.sched_getaffinity(0)))", "1 1"),
    "databases": ("from sqlite3 import *; print(*connect('d').execute('pragma journal_mode=wal'))",
                  "('wal',)"),
    "well-known names": ("import socket, mimetypes; print(socket.getservbyname('http'),"
                         "mimetypes.guess_type('a.json')[0])", "80 application/json"),
    "low ports": ("import socket; print(socket.create_server(('', 80)).getsockname()[1])", "80"),
}

SHELL = {
    "process substitution": ("cat <(echo ok)", "ok\n"),
    "reopened output": ("{ echo x >/dev/stderr; } 2>&1; echo y >/dev/stdout", "x\ny\n"),
    "one filesystem": ("""mkdir a b; touch a/f; ln a/f b/f
        python3 -c 'import os; os.rename("a/f", "b/g")'; ls b""", "f\ng\n"),
    "processors": ("nproc; getconf _NPROCESSORS_ONLN", "1\n1\n"),
    "exact output": ("printf 'x\\n\\ny'; echo 'x!y'", "x\n\nyx!y\n"),
    "split characters": ("printf '\\342\\202'; sleep 0.1; printf '\\254'", "€"),
    "a child keeps the pipe": ("sleep 9999 & setsid sleep 9999 & echo ok", "ok\n"),
    "here-documents": ("cat <<END\none\ntwo\nEND", "one\ntwo\n"),
    "no litter": ("git init -q; touch f; git add .; git ls-files", "f\n"),
    "git commits": ("""git init -q; git config --global user.name a
        git config --global user.email a@example.com; git commit -q --allow-empty -m first
        git clone -q . /tmp/clone; git -C /tmp/clone log --format=%s""", "first\n"),
    "modes": ("umask; touch f; chmod 4755 f; tar cf t f; rm f; tar xpf t; stat -c %a f",
              "0022\n4755\n"),
    "alternatives": ("echo a b | awk '{print $2}'; command -v cc", "b\n/usr/bin/cc\n"),
    "process tools": ("ps -o comm= -p $$; df --output=target . | tail -n1; free >/dev/null",
                      "bash\n/workspace\n"),
    "interfaces": ("node -p 'Object.keys(os.networkInterfaces()).join()'", "lo\n"),
    "node children": ("node -p 'child_process.execSync(\"echo hi\") + os.userInfo().username'",
                      "hi\nsandbox\n"),
    "virtual environments": ("python3 -m venv --without-pip v; v/bin/python -c 'print(1)'", "1\n"),
    "c++": ("""echo '#include <cstdio>
        #include <thread>
        int main() { std::thread([] { std::puts("t"); }).join(); }' | g++ -xc++ - && ./a.out""",
            "t\n"),
}

FAULTY = """
#include <stdlib.h>
#include <string.h>
int main(int argc, char **argv)
{
    char *volatile block = malloc(4);
    if (!strcmp(argv[1], "overflow"))
        block[4] = 1;
    block = 0;
    return !strcmp(argv[1], "crash") ? *block : 0;
}
"""


@pytest.mark.parametrize("kind", PYTHON)
def test_python(member, kind):
    script, expected = PYTHON[kind]
    assert output(member.python(script)) == expected + "\n"


@pytest.mark.parametrize("kind", SHELL)
def test_shell(member, kind):
    script, expected = SHELL[kind]
    assert output(member.sh("set -e\n" + script)) == expected


def test_standard_input_can_be_reopened(caller):
    assert output(caller.cubby("run", "--", "cat", "/dev/stdin", input="hi\n")) == "hi\n"


def test_memory_means_memory_not_address_space(member, limits):
    limits("memory: 512MiB")
    assert output(member.cubby("run", "node", "-e", """
        const server = http.createServer((_, reply) => reply.end());
        server.listen(0, "127.0.0.1", async () => {
            console.log((await fetch(`http://127.0.0.1:${server.address().port}`)).status);
            process.exit();
        })""")) == "200\n"


def test_a_time_out_leaves_no_late_work(member):
    result = member.sh("setsid sh -c 'sleep 9; touch later' & sleep 9; touch late",
                       "--timeout", "1s", "--out", "out")
    assert result.returncode == 124
    assert list((member.folder / "out").iterdir()) == []


def test_debuggers(member):
    member.write({"src/faulty.c": FAULTY})
    shown = output(member.sh("""cc -g faulty.c; strace -e trace=execve ./a.out fine 2>&1
        gdb -batch -ex run -ex bt --args ./a.out crash 2>&1""", "--in", "src"))
    assert 'execve("./a.out"' in shown and "SIGSEGV" in shown and "faulty.c:10" in shown
    assert "randomization" not in shown


def test_sanitizers(member):
    member.write({"src/faulty.c": FAULTY})
    result = member.sh("""cc -g -fsanitize=address,undefined faulty.c
        ./a.out overflow; ./a.out leak""", "--in", "src")
    assert "heap-buffer-overflow" in result.stderr and "detected memory leaks" in result.stderr


def test_libfuzzer_finds_a_crash_and_it_comes_out(member):
    member.write({"src/target.c": """
        int LLVMFuzzerTestOneInput(const char *data, unsigned long size)
        {
            if (size > 1 && data[0] == 'h' && data[1] == 'i')
                __builtin_trap();
            return 0;
        }"""})
    result = member.sh("clang -fsanitize=fuzzer,address target.c -o /tmp/t && /tmp/t -seed=1",
                       "--in", "src", "--out", "out")
    assert result.returncode != 0 and "deadly signal" in result.stderr
    assert [path.read_bytes()[:2] for path in member.folder.glob("out/crash-*")] == [b"hi"]


def test_cubby_builds_itself_and_the_result_works(member, limits):
    limits("command_timeout: 1h")
    subprocess.run(["cp", "-r", "-t", member.folder, *(TOP / name for name in (
        "Makefile", "common", "launcher", "packaging", "policy", "proto", "supervisor"))],
        check=True)
    member.own(member.folder)
    output(member.cubby("run", "--in", ".", "--out", "result.tar.zst", "--", "make", "CFLAGS=-O0"))
    output(member.host("sh", "-ec", "zstd -dq result.tar.zst"))
    with tarfile.open(member.folder / "result.tar") as result:
        result.extract("build/cubby", member.folder)
    assert output(member.host("build/cubby", "run", "echo", "again")) == "again\n"
