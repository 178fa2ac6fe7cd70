"""Completion: what `cubby complete` answers, and what Tab then does in real shells."""

import os
import pty
import re
import select
import signal
import subprocess

import pytest

from harness import CUBBY, LIBEXEC, PATIENCE, eventually, output
from test_manual import commands

# In both, Ctrl-T prints the line and empties it.
STARTUP = {
    "bash": r"""
        . /usr/share/bash-completion/bash_completion
        bind -x '"\C-t": printf "<<%s>>\n" "$READLINE_LINE"; READLINE_LINE='
    """,
    "zsh": r"""
        autoload -U compinit && compinit -u -D
        show() { print -r -- "<<$BUFFER>>"; BUFFER=; zle accept-line }
        zle -N show && bindkey -e && bindkey '^T' show
    """,
}


class Shell:
    def __init__(self, name, caller):
        caller.write({f".{name}rc": STARTUP[name] + "PS1='ready> '\n"})
        self.terminal, far = pty.openpty()
        argv = ["bash", "-i"] if name == "bash" else ["zsh", "-d", "-i"]
        self.process = subprocess.Popen(["setsid", "--ctty", *argv], **caller.options(
            stdin=far, stdout=far, stderr=far, env={"TERM": "vt100", "COLUMNS": "300"}))
        os.close(far)
        self.read_until(rb"ready> ")

    def read_until(self, pattern):
        self.shown = b""
        while not (found := re.search(pattern, self.shown, re.S)):
            assert select.select([self.terminal], [], [], PATIENCE)[0], self.shown
            self.shown += os.read(self.terminal, 4096)
        return found

    def tab(self, line):
        """The line as it is after a Tab."""
        os.write(self.terminal, line.encode() + b"\t\x14")
        return self.read_until(rb"<<(.*)>>.*ready> ")[1].decode()

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.terminal)


@pytest.fixture(params=STARTUP)
def shell(request, member):
    started = Shell(request.param, member)
    yield started
    started.close()


def offers(caller, line):
    result = caller.cubby("complete", *line.split(" "))
    assert (result.returncode, result.stderr) == (0, "")
    return {row.split("\t")[0] for row in result.stdout.splitlines()}


def assert_offers(caller, line, *names):
    """On a busy machine a list may not come in time."""
    assert eventually(lambda: offers(caller, line) == set(names)), offers(caller, line)


def test_every_command_and_option_is_offered(outsider):
    assert offers(outsider, "cubby ") == {name.split()[0] for name in commands()}
    for name in [f"cubby {name}" for name in commands()] + ["cubbyd"]:
        group, _, last = name.rpartition(" ")
        assert " " not in group or last in offers(outsider, f"{group} ")
        text = output(outsider.host(*name.split(), "--help"))
        if "OPTIONS]" in text:
            options = re.findall(r"^ +(?:-\w, )?(--[-a-z]+)", text, re.M)
            assert offers(outsider, f"{name} -") >= {"--help", *options}


@pytest.mark.parametrize("line, expected", [
    ("cubby --v", "--version"), ("cubby files m", "mkdir mv"), ("cubby image ", "import ls rm"),
    ("cubby policy re", "refresh"), ("cubby policy ex", "explain"), ("cubby nothing ", ""),
    ("cubby image ls ", "--help --json"), ("cubby image rm -", "--help"),
    ("cubby mcp --s", "--sandbox"), ("cubby ls ", "--help --json --tenant"),
    ("cubby token create --role ", "agent approver admin monitor"),
    ("cubby token create --role=ap", "approver"), ("cubby top --sort c", "cpu"),
    ("cubby kill s 1 -s US", "USR1 USR2"), ("cubby run -e LAN", "LANG"),
    ("cubby run --in ", ":files"), ("cubby run --out=", ":files"), ("cubby put s p ", ":files"),
    ("cubby policy check ", ":files"), ("cubby image import n ", ":files"),
    ("cubby export --path p s ", ":files"), ("cubby put s ", ""), ("cubby image import ", ""),
    ("cubby run --mount ", ":folders"), ("cubby run --mount a:", ""),
    ("cubby exec s --workdir ", ""), ("cubby run --timeout -", ""), ("cubbyd --tls-key ", ":files"),
    ("cubby exec s --tim", "--timeout"), ("cubby run --in . --tim", "--timeout"),
    ("cubby run -- --tim", ":files"), ("cubby exec s -- -", ":files"),
    ("cubby run ls --tim", ":files"), ("cubby exec s ls -t ", ":files")])
def test_what_needs_no_daemon(outsider, line, expected):
    assert offers(outsider, line) == set(expected.split())


def test_live_names(member, neighbour, root, daemon, limits):
    limits(spec="disk: 16MiB")

    def made(*args, **overrides):
        return output(member.cubby(*args, **overrides)).strip()
    box = made("create", "--shared", "team", "--workspace", "notes")
    other = output(neighbour.cubby("create")).strip()
    snapshot = made("snapshot", "create", box, "--name", "base:v1")
    command = made("exec", box, "--background", "true")
    made("token", "create", "--note", "two  spaces")
    token = made("token", "ls").splitlines()[1].split()[0]
    made("credential", "add", "store", "--endpoint", "https://s3.example.com", input="k:s\n")

    assert_offers(member, "cubby exec ", box, "team")
    assert_offers(member, "cubby token ls --sandbox t", "team")
    assert_offers(root, "cubby stop ", box, "team", other)
    assert_offers(root, "cubby stop --tenant cubby-two ", other)
    assert_offers(member, "cubby logs -f team ", command)
    assert_offers(member, "cubby run -t ", "default")
    assert_offers(member, "cubby run --spec ", "small")
    assert_offers(member, "cubby policy explain ", "default")
    assert_offers(member, "cubby create --from ", snapshot, "base:v1")
    assert_offers(member, "cubby snapshot rm b", *[
        name for name in (snapshot, "base:v1") if name[0] == "b"])
    assert_offers(member, "cubby workspace export ", "notes")
    assert_offers(member, "cubby token rm ", token)
    assert_offers(member, "cubby credential rm ", "store")
    assert offers(member, "cubby credential add ") == set()


def test_approvals_are_offered_and_not_what_they_hold(member, daemon, limits):
    limits(spec="disk: 16MiB", template="tools: [{tool: write_file, action: ask}]")
    box = output(member.cubby("create")).strip()
    member.write({"note": "one\nforged  line\n"})
    with member.start("put", box, "note", "note") as asking:
        approval = eventually(lambda: output(member.cubby("approval", "ls"))).split()[0]
        assert_offers(member, "cubby approval deny ", approval)
        asking.kill()


def test_a_name_that_would_need_quotes_is_not_offered(member):
    """Cubby allows no such name, so the list is a stand-in's."""
    member.write({"libexec/cubby/complete": (LIBEXEC / "complete").read_text(),
                  "list": "ID  STATE\n$(id)  x\na;b  x\na b  x\n*  x\n:files  x\nplain  x\n",
                  "bin/cubby": f'#!/bin/sh\n[ "$1" = ls ] && exec cat list\nexec {CUBBY} "$@"\n'})
    (member.folder / "bin/cubby").chmod(0o755)
    script = member.folder / "libexec/cubby/complete"
    assert eventually(lambda: output(member.host("bash", script, "cubby", "stop", ""))
                      ) == "plain\tx\n"


def test_with_a_daemon_that_is_hung_or_gone_there_are_no_names(member, daemon):
    output(member.cubby("create"))
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        assert offers(member, "cubby exec ") == set()
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    daemon.kill()
    assert offers(member, "cubby exec ") == set()


def test_tab(shell, member):
    member.write({"some file.tar": "", "project/f": "", "prose": ""})
    for typed, added in [
            ("cubby insp", "ect "), ("cubby  snapshot  cr", "eate "), ("cubbyd --tls-c", "ert "),
            ("cubby token create --role ap", "prover "), ("cubby token create --role=m", "onitor "),
            ("cubby run -e A=b:c --timeo", "ut "), ("cubby run -e 'A=b c' --timeo", "ut "),
            ("cubby run --in so", "me\\ file.tar "), ("cubby run --in=so", "me\\ file.tar "),
            ("cubby run --mount pro", "ject/"), ("cubby get s p >pros", "e "),
            ("cubby run -- ls --timeo", ""), ("cubby exec a", ""),
            ("sudo cubby policy app", "ly "), ("/usr/local/bin/cubby insp", "ect ")]:
        assert shell.tab(typed) == typed + added
        assert b"cubby:" not in shell.shown


def test_tab_gives_names_and_evaluates_nothing(shell, member, daemon, limits):
    limits(spec="disk: 16MiB", template="description: '$(touch ran) `touch ran`'")
    box = output(member.cubby("create", "--shared", "team", "--label", "a=$(touch ran)")).strip()
    output(member.cubby("snapshot", "create", box, "--name", "one:v1"))
    for _ in range(2):
        output(member.cubby("exec", box, "--background", "echo", "$(touch ran)", "`touch ran`"))
    for typed, added in [("cubby exec t", "eam "), ("cubby create --from one:", "v1 "),
                         ("cubby create --from=one:", "v1 "), ("cubby run -t ", "default ")]:
        assert eventually(lambda: shell.tab(typed) == typed + added), shell.shown
    for typed in ["cubby logs team ", "cubby logs '$(touch ran)' ", "cubby 'a[$(touch ran)]' ",
                  "cubby run '--a[$(touch ran)]' ", "cubby stop --tenant '`touch ran`' "]:
        assert shell.tab(typed).startswith(typed)
    assert not (member.folder / "ran").exists()
