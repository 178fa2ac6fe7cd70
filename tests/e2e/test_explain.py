"""`cubby policy explain`. The unit tests cover the verdicts themselves."""

import json
import subprocess

import pytest

from harness import audit, output, refused

POLICY = """version: 1
specs:
  web:
    storage: memory
    network:
      allow: [example.com, "*.example.org", "db.example.net:5432", "db.example.net:22"]
      deny: [ads.example.org, "example.com:25"]
      allow_cidrs: [10.20.0.0/16]
      deny_cidrs: [10.20.9.0/24]
      host_ports: [11434]
  quiet: {storage: memory}
environments: {host: {}}
templates:
  web: {spec: web, environment: host}
  quiet: {spec: quiet, environment: host}
tenants:
  one: {users: [cubby-one], templates: [web, quiet]}
  two: {users: [cubby-two], templates: [quiet]}
"""


@pytest.fixture
def explain(policy, member):
    policy(POLICY)
    return lambda *args: member.cubby("policy", "explain", *args)


def test_verdicts_name_their_rule_or_the_one_to_add(explain):
    for destination, status, words in [
        ("Example.COM.:443", 0, 'example.com:443: allowed by `allow: ["example.com"]` in the '
         "network of spec web, on line 6 of the policy\nIt depends on what the name resolves to"),
        ("a.b.example.org:80", 0, '`allow: ["*.example.org"]`'),
        ("ads.example.org:80", 1, 'refused: denied by `deny: ["ads.example.org"]`'),
        ("example.org:443", 1, 'add `allow: ["example.org:443"]` to the network of spec web'),
        ("example.org", 1, 'add `allow: ["example.org"]`'),
        ("example.com", 0, "It depends on the port: allowed on all but 25."),
        ("db.example.net", 0, "It depends on the port: allowed only on 22, 5432."),
        ("10.20.1.1", 0, '`allow_cidrs: ["10.20.0.0/16"]`'),
        ("10.20.9.1:80", 1, '`deny_cidrs: ["10.20.9.0/24"]`'),
        ("64:ff9b::10.21.0.1", 1, '10.21.0.1 is a private address; add `allow_cidrs: ["10.21.0.1'),
        ("[2001:db8::e]:443", 1, "An allowed name that resolves to this address still reaches it"),
        ("host.cubby.internal", 0, "allowed only on 11434."),
        ("host.cubby.internal:22", 1, "add `host_ports: [22]`"),
        ("localhost:11434", 1, "its own loopback"),
    ]:
        result = explain("web", destination)
        assert (result.returncode, result.stderr) == (status, ""), destination
        assert words in result.stdout, result.stdout
    assert audit() == []


def test_a_url_is_taken_for_its_host_and_port(explain):
    for url, destination in {
        "HTTPS://example.com/a?b=http://other.example/#c": "example.com:443",
        "http://user:secret@example.com?x@y": "example.com:80",
        "http://[2001:db8::1]:8080/": "[2001:db8::1]:8080",
        "postgres://db.example.net/main": "db.example.net",
        "example.com/path": "example.com",
        "git@example.com:team/project.git": "example.com:22",
    }.items():
        assert json.loads(explain("web", url, "--json").stdout)["destination"] == destination


def test_json(explain):
    answer = json.loads(output(explain("--json", "web", "db.example.net")))
    assert answer.pop("explanation").startswith('allowed by `allow: ["db.example.net:22"]`')
    assert answer == {"allowed": True, "destination": "db.example.net", "spec": "web", "line": 6,
                      "reason": "allow", "only_ports": [22, 5432], "depends_on_address": True}
    answer = json.loads(explain("--json", "web", "10.0.0.1:80").stdout)
    assert (answer["allowed"], answer["reason"], answer.get("line")) == (False, "private", None)


def test_a_spec_with_no_network_refuses(explain):
    result = explain("quiet", "example.com:443")
    assert result.returncode == 1
    assert 'add `allow: ["example.com:443"]` to the network of spec quiet' in result.stdout


def test_only_granted_templates_are_explained(explain, neighbour, root):
    ungranted, missing = (neighbour.cubby("policy", "explain", name, "example.com")
                          for name in ("web", "none"))
    assert (ungranted.returncode, ungranted.stdout) == (1, "")
    assert ungranted.stderr.replace("web", "none") == missing.stderr
    for tenant, status in ("one", 0), ("two", 1):
        result = root.cubby("policy", "explain", "--tenant", tenant, "web", "example.com")
        assert result.returncode == status


def test_online_is_any_public_host_but_this_one(member):
    def reason(destination):
        result = member.cubby("policy", "explain", "online", destination, "--json")
        return json.loads(result.stdout)["reason"]

    assert [reason(text) for text in ("example.com", "203.0.113.250", "10.0.0.1", "ff02::1")] == [
        "allow", "allow", "private", "unusable"]
    subprocess.run("ip address add 203.0.113.250/32 dev lo".split(), check=True)
    try:
        assert reason("203.0.113.250") == reason("64:ff9b::203.0.113.250") == "private"
    finally:
        subprocess.run("ip address del 203.0.113.250/32 dev lo".split(), check=True)


def test_the_longest_rules_reach_the_caller(limits, member):
    names = ", ".join(f"{n:05}.{'x' * 23}.example.com" for n in range(20000))
    limits(spec=f"storage: memory, network: {{allow: [{names}]}}")
    name = f"19999.{'x' * 23}.example.com"
    assert name in output(member.cubby("policy", "explain", "default", name))


@pytest.mark.parametrize("destination", [
    [], ["a", "b"], [""], ["*.example.org"], ["example.com:0"], ["10.0.0.0/8"], ["0x7f.1"],
    ["bücher.example"], ["http://user:secret@/"]])
def test_bad_usage(member, destination):
    result = member.cubby("policy", "explain", "online", *destination)
    refused(result, "invalid_argument", "cubby policy explain --help", status=2)
    assert "secret" not in result.stderr


def test_every_help_mentions_it(outsider):
    for words in [], ["policy"], ["policy", "explain"]:
        assert "explain" in output(outsider.cubby(*words, "--help"))
