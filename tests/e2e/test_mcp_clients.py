"""MCP with the official clients and the official conformance suite."""

import fnmatch
import json
import subprocess

import pytest

from daemon import Client
from harness import PATIENCE, TOP, output
from mcp import NODE, finish, start_node

# The scenarios that apply to a server with only tools of its own.
APPLY = {
    "2025-11-25": ["server-initialize", "server-session-lifecycle", "ping", "tools-list",
                   "server-sse-multiple-streams", "dns-rebinding-protection"],
    "2026-07-28": ["server-stateless", "http-header-validation", "caching", "tools-list",
                   "server-sse-multiple-streams", "dns-rebinding-protection"],
}
# The others, by why they do not.
DO_NOT_APPLY = {
    "they call the suite's own tools": [
        "tools-call-*", "elicitation-*", "input-required-result-*", "json-schema-2020-12",
        "server-sse-polling", "http-custom-header-server-validation"],
    "Cubby does not offer the capability": [
        "prompts-*", "resources-*", "sep-2164-resource-not-found", "completion-complete",
        "logging-set-level"],
}
# Likewise, single checks of those that apply.
CHECKS_THAT_DO_NOT = {
    "they call the suite's own tools": [
        "sep-2575-server-rejects-undeclared-capability", "sep-2575-missing-capability-http-400",
        "sep-2575-http-server-no-independent-requests-on-stream",
        "sep-2575-server-no-log-without-loglevel"],
    "Cubby does not offer the capability": [
        "sep-2549-prompts-*", "sep-2549-resources-*", "sep-2575-server-*subscription*",
        "sep-2575-server-honors-notification-filter"],
    "there is no session to end": [
        "server-session-delete-accepted", "server-session-terminated-returns-404"],
    "a quick reply is JSON": ["server-sse-streams-functional"],
}


def is_among(name, reasons):
    return any(fnmatch.fnmatch(name, glob) for globs in reasons.values() for glob in globs)


@pytest.mark.parametrize("revision", APPLY)
def test_conformance(gateway, member, scratch, revision):
    subprocess.run([NODE / "node", "--import", TOP / "tests/node/authorize.mjs",
                    NODE / "node_modules/.bin/conformance", "server", "--suite", "all",
                    "--url", "http://127.0.0.1:7081/mcp", "--spec-version", revision,
                    "--timeout", str(PATIENCE * 1000), "-o", "results"],
                   env={"CUBBY_URL": gateway.url, "CUBBY_TOKEN": gateway.token(member),
                        "PROXY_PORT": "7081"}, cwd=scratch, timeout=3 * PATIENCE)
    results = {path.parent.name[len("server-"):-len("-2026-07-28T00-00-00-000Z")]:
               json.loads(path.read_text()) for path in scratch.glob("results/*/checks.json")}
    assert {name for name in results if not is_among(name, DO_NOT_APPLY)} == set(APPLY[revision])
    for name in APPLY[revision]:
        checks = [check for check in results[name] if not is_among(check["id"], CHECKS_THAT_DO_NOT)]
        assert checks and [check for check in checks if check["status"] != "SUCCESS"] == []


def test_both_clients_use_every_tool(gateway, limits, member, scratch):
    limits("storage: memory")
    printed = finish(start_node(scratch, "tests/node/clients.mjs", CUBBY_URL=gateway.url,
                                CUBBY_TOKEN=gateway.token(member)))
    assert printed.splitlines() == [
        f"{client} {transport} {revision}" for client, revision in
        [("sdk", "2025-11-25"), ("client", "2025-11-25"), ("client", "2026-07-28")]
        for transport in ("stdio", "http")]


def test_the_round_of_the_manual(gateway, policy, root, member, scratch):
    policy((TOP / "docs/mcp/policy.yaml").read_text())
    agent = start_node(scratch, "docs/mcp/round.mjs",
                       CUBBY_TOKEN=gateway.token(root, "--tenant", member.name))

    def line_that_starts(words):
        return next(line for line in agent.stdout if line.startswith(words))[len(words):].strip()
    try:
        output(member.cubby("approval", "allow", line_that_starts("waiting for approval")))
        assert line_that_starts("published") == "<h1>Hello, web</h1>"
        link = line_that_starts("open").split()[0]
        assert output(member.host("curl", "-fsSL", "-b", "", link)) == "<h1>Hello, web</h1>\n"
    finally:
        agent.stdin.write("\n")
        finish(agent)
    with Client() as client:
        assert client.sandboxes() == []
