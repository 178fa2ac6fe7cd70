"""/healthz and /metrics."""

import concurrent.futures
import os
import re
import resource
import shutil
import signal
import subprocess

from box import Box, code_of, kill
from daemon import Client
from harness import TOP, eventually, output, refused

PROMTOOL = TOP / os.environ.get("BUILD", "build") / "promtool"
POLICY = """
version: 1
specs:
  small: {disk: 16MiB, memory: 64MiB, network: {allow: [allowed.test]}}
  pooled: {storage: memory, warm: 1}
environments: {host: {image: host}}
templates:
  default: {spec: small, environment: host, tools: [{tool: write_file, action: ask}]}
  pooled: {spec: pooled, environment: host}
tenants:
  acme: {users: [cubby-one], templates: [default], max_sandboxes: 2, max_disk: 1GiB}
  other: {users: [cubby-two], templates: [default]}
"""


def promtool(*args, text=None):
    result = subprocess.run([PROMTOOL, *args], input=text, text=True, capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr


def scrape(gateway, token, check=False):
    """{series: value}, with no quotes in the series."""
    reply = gateway.request("GET", "/metrics", token)
    assert reply.status == 200, reply
    assert reply.headers["Content-Type"] == "text/plain; version=0.0.4; charset=utf-8"
    text = reply.body.decode()
    if check:
        promtool("check", "metrics", text=text)
    lines = [line.replace('"', "").split(" ") for line in text.splitlines() if line[0] != "#"]
    assert len(dict(lines)) == len(lines)
    return {series: float(value) for series, value in lines}


def families(series):
    return {re.sub(r"(_bucket|_sum|_count)?({.*)?$", "", one, count=1) for one in series}


def test_metrics_tell_what_has_happened(gateway, policy, root, member, neighbour, world):
    policy(POLICY)
    token = gateway.token(root, "--role", "monitor")
    assert scrape(gateway, token)["cubby_commands_total{tenant=acme,reason=timeout}"] == 0
    assert neighbour.sh("getent hosts denied.test; kill -9 $$").returncode == 137
    box, _ = Box(member), Box(member)
    assert code_of(Box, member) == "limit_reached"
    box.sh("head -c 3000000 /dev/zero >big")
    assert box.run("sleep 99", timeout_ms=1).reason == "timeout"
    gateway.request("GET", "/metrics", "wrong").refused(401, "unauthenticated")
    expected = {
        "cubby_sandboxes{tenant=acme,state=running}": 1,
        "cubby_sandboxes{tenant=acme,state=stopped}": 1,
        "cubby_sandboxes{tenant=other,state=running}": 0,
        "cubby_calls_total{tenant=acme,operation=create,outcome=ok}": 2,
        "cubby_calls_total{tenant=acme,operation=create,outcome=limit_reached}": 1,
        "cubby_calls_total{tenant=,operation=metrics,outcome=unauthenticated}": 1,
        "cubby_call_duration_seconds_bucket{operation=create,le=+Inf}": 3,
        "cubby_commands_total{tenant=acme,reason=exited}": 1,
        "cubby_commands_total{tenant=acme,reason=timeout}": 1,
        "cubby_commands_total{tenant=other,reason=signaled}": 1,
        "cubby_sandbox_events_total{tenant=acme,event=create}": 2,
        "cubby_sandbox_events_total{tenant=other,event=create}": 1,
        "cubby_sandbox_events_total{tenant=acme,event=create_failed}": 1,
        "cubby_sandbox_events_total{tenant=other,event=destroy}": 1,
        "cubby_approvals_waiting{tenant=acme}": 1,
        "cubby_disk_allowed_bytes{tenant=acme}": 32 << 20,
        "cubby_memory_allowed_bytes{tenant=acme}": 64 << 20,
        "cubby_quota_sandboxes{tenant=acme}": 2,
        "cubby_quota_disk_bytes{tenant=acme}": 1 << 30,
        "cubby_warm_sandboxes{template=pooled}": 1,
        "cubby_faults_total": 0}
    at_least = {
        "cubby_network_decisions_total{tenant=other,kind=resolve,outcome=denied}": 1,
        "cubby_disk_used_bytes{tenant=acme}": 3000000, "cubby_memory_used_bytes{tenant=acme}": 1,
        "cubby_cpu_seconds_total{tenant=acme}": 1e-6, "process_open_fds": 8,
        "process_resident_memory_bytes": 1 << 20, "cubby_host_memory_bytes": 1 << 27}

    def wrong():
        now = scrape(gateway, token)
        return {**{key: now.get(key) for key, value in expected.items() if now.get(key) != value},
                **{key: now.get(key) for key, value in at_least.items() if now.get(key, 0) < value}}
    with box.begin(put={"path": "asked"}):
        assert eventually(lambda: not wrong()), wrong()
    before = scrape(gateway, token, check=True)
    assert box.id not in str(before)

    manual = (TOP / "docs/operations.md").read_text()
    assert set(re.findall(r"`((?:cubby|process)_\w+)`", manual)) == families(before)
    alerts = (TOP / "packaging/prometheus/cubby-alerts.yml").read_text()
    assert set(re.findall(r"cubby_\w+", alerts)) <= families(before)

    box.call(destroy={})
    after = scrape(gateway, token)
    assert all(after[key] >= value for key, value in before.items() if "_total" in key)


def test_a_tenant_sees_only_its_own(gateway, root, member, neighbour):
    Box(member), Box(neighbour)
    Box(root, existing=Box(member).id).call(stop={})

    def tenants(series):
        return set(re.findall(r"tenant=([^,}]*)", str(series)))
    for token in (gateway.token(member, "--role", "monitor"), gateway.token(member),
                  gateway.token(root, "--role", "monitor", "--tenant", member.name)):
        series = scrape(gateway, token, check=True)
        assert tenants(series) == {member.name} and "operation=stop" not in str(series)
        assert families(one for one in series if "tenant=" not in one) == {"cubby_build_info"}
        gateway.request("GET", "/metrics", token, tenant=neighbour.name).refused(403, "denied")
    assert tenants(scrape(gateway, gateway.token(root))) == {"root"}
    for role in ("monitor", "admin"):
        assert tenants(scrape(gateway, gateway.token(root, "--role", role))) >= {
            "root", member.name, neighbour.name}
    gateway.request("GET", "/metrics").refused(401, "unauthenticated")


def test_a_monitor_reads_nothing_else(gateway, root):
    box, token = Box(root), gateway.token(root, "--role", "monitor")
    for path in ("sandboxes", f"sandboxes/{box.id}", "audit", "usage", "tokens", "host", "policy"):
        gateway.request("GET", f"/v1/{path}", token).refused(403, "denied", "monitor")
    gateway.request("GET", "/metrics", gateway.token(root, "--sandbox", box.id)).refused(
        403, "denied")
    refused(root.cubby("token", "create", "--role", "monitor", "--sandbox", box.id),
            "invalid_argument", status=1)
    assert "monitor" in output(root.cubby("token", "ls"))


def test_the_shipped_configuration_is_sound(tmp_path):
    folder = shutil.copytree("/usr/local/share/cubby/prometheus", tmp_path / "prometheus")
    (folder / "cubby.token").write_text("secret\n")
    promtool("check", "config", folder / "prometheus.yml")


def health(gateway):
    return gateway.request("GET", "/healthz")


def test_a_daemon_that_does_not_answer_is_unhealthy(gateway):
    kill(gateway.process.pid, number=signal.SIGSTOP)
    try:
        with concurrent.futures.ThreadPoolExecutor(40) as pool:
            for reply in pool.map(health, [gateway] * 40):
                reply.refused(503, "unavailable", "cannot serve")
    finally:
        kill(gateway.process.pid, number=signal.SIGCONT)
    assert eventually(lambda: health(gateway).status == 200)


def limit_files(pid, size):
    """By the daemon's own user, since root may lack CAP_SYS_RESOURCE."""
    hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    subprocess.run(["prlimit", f"--pid={pid}", f"--fsize={hard if size is None else size}:"],
                   user="cubby", group="cubby", check=True)


def test_a_daemon_that_cannot_store_is_unhealthy(gateway, root):
    token = gateway.token(root, "--role", "monitor")
    assert health(gateway).json() == {"status": "ok"}
    limit_files(gateway.process.pid, 16384)  # The database's log is longer than that already.
    try:
        assert eventually(lambda: health(gateway).status == 503)
        assert health(gateway).json(503) == {
            "code": "unavailable", "message": "Cubby cannot serve now; try again"}
        assert scrape(gateway, token)["cubby_store_failures_total"] > 0
        with Client() as client:
            assert code_of(client.call, health={}) == "unavailable"
    finally:
        limit_files(gateway.process.pid, None)
    assert eventually(lambda: health(gateway).status == 200)
    assert eventually(lambda: re.search("error event=store_failed.*error event=unhealthy.*"
                                        "event=healthy", gateway.log.read_text(), re.S))


def test_a_flood_of_health_checks_stays_in_the_gateway(gateway, root):
    token = gateway.token(root, "--role", "monitor")
    assert {health(gateway).status for _ in range(300)} == {200}
    series = scrape(gateway, token)
    assert 0 < series["cubby_calls_total{tenant=,operation=health,outcome=ok}"] < 150
