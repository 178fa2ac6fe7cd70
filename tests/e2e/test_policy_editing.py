"""`cubby policy show`, what `apply` says has changed, and hints at what a mistake meant."""

import json
import os
import random
import subprocess

import pytest
import yaml

from harness import COMPILED_POLICY, SHIPPED_POLICY, output, refused
from policies import Writer, readings
from test_policy import SOURCE, apply, check, compiled, files, marked
from wire import messages

SAME = "No setting has changed.\n"
PROXY = "upstream_proxy: http://builder:%s@proxy.example.com:3128"


def show(caller, text, *flags):
    return caller.cubby("policy", "show", *flags, "-", input=text)


def meaning():
    """The policy in force, less its line numbers and its two ways to hold a default."""
    policy = compiled()[0]
    policy.ClearField("blanks")
    ranges = [*policy.uplink.fetch_cidrs, *policy.uplink.nat64]
    networks = [messages()["Rules"].FromString(network.rules) for network in policy.networks]
    for rules in networks:
        ranges += [*rules.allow, *rules.deny, *rules.allow_cidrs, *rules.deny_cidrs, *rules.nat64]
    for entry in ranges:
        entry.line = 0
    for network in policy.networks:
        network.rules = b""
    for template in policy.templates:
        template.approval_timeout_ms = template.approval_timeout_ms or 300000
        template.file_roots[:] = list(template.file_roots) or ["workspace"]
    return policy, networks


def test_what_is_shown_compiles_to_the_same_policy(root, member):
    writer = Writer(random.Random(5), member.folder)
    for _ in range(12):
        output(apply(root, writer.policy()))
        before, shown = meaning(), output(root.cubby("policy", "show", "--secrets"))
        assert output(apply(root, shown)) == SAME
        assert meaning() == before


def test_every_reader_takes_what_is_shown_alike(member):
    writer = Writer(random.Random(6), member.folder)
    for _ in range(20):
        text = writer.policy()
        shown, as_json = (output(show(member, text, "--secrets", *f)) for f in ([], ["--json"]))
        assert output(show(member, shown, "--secrets")) == shown
        assert yaml.load(shown, yaml.CSafeLoader) == readings(shown)[0] == json.loads(as_json)
        assert not set(shown + as_json) & set("\x1b\x85\x9b\t")


def test_defaults_are_filled_in(outsider):
    text = marked("x", keys="storage: memory, memory: 1.5GB, command_timeout: 2h")
    shown = json.loads(output(show(outsider, text, "--json")))
    assert shown["audit_size"] == "256MiB" and shown["tenants"] == "local"
    assert shown["specs"]["small"].items() >= {
        "cpu": 1, "memory": "1500MB", "disk": "732420KiB", "lifetime": "2h", "retention": "1d",
        "public_ports": False}.items()
    assert shown["environments"]["host"] == {
        "image": "host", "user": "sandbox", "workdir": "/workspace", "writable_root": False}
    assert shown["templates"]["default"].items() >= {
        "env": {"MARK": {"default": "x", "configurable": False}}, "file_roots": ["workspace"],
        "approval_timeout": "5m", "concurrency": "exclusive", "tools": []}.items()


def test_a_file_with_mistakes_is_not_shown(outsider):
    result = show(outsider, "version: 2")
    assert (result.returncode, result.stdout) == (1, "") and result.stderr.startswith("-:1:10: ")


def test_a_folder_whose_name_is_not_text_is_shown(root):
    os.mkdir(bytes(root.folder) + b"/caf\xe9")
    os.symlink(b"caf\xe9", root.folder / "link")
    shown = output(show(root, f"version: 1\nskills: {{k: {root.folder}/link}}", "--json"))
    assert json.loads(shown)["skills"] == {"k": rf"{root.folder}/caf\xe9"}


def test_a_hidden_password_cannot_be_applied(root):
    output(apply(root, marked("x", top=PROXY % "hunter2")))
    for flags in ([], ["--json"]):
        result = root.cubby("policy", "show", *flags)
        assert '"http://???@proxy.example.com:3128"' in output(result)
        assert "--secrets" in result.stderr and "hunter2" not in result.stdout + result.stderr
        again = apply(root, result.stdout)
        assert again.returncode == 1 and "hid the user and password" in again.stderr
    result = root.cubby("policy", "show", "--secrets")
    assert "builder:hunter2@" in output(result) and result.stderr == ""


def test_show_tells_of_edits_that_are_not_in_force(root):
    before = root.cubby("policy", "show")
    assert (output(before), before.stderr) == (output(show(root, SHIPPED_POLICY)), "")
    SOURCE.write_text(marked("edited"))
    after = root.cubby("policy", "show")
    assert output(after) == before.stdout and "edits that are not in force" in after.stderr


def test_show_fails_without_a_policy_or_room(root):
    with open("/dev/full", "w") as full:
        refused(root.cubby("policy", "show", stdout=full), "unavailable", "write", status=1)
    COMPILED_POLICY.unlink()
    refused(root.cubby("policy", "show"), "unavailable", "cubby policy apply", status=1)


BEFORE = """
version: 1
resolvers: [10.0.0.53]
skills: {pdf: /usr/share}
specs:
  small: {storage: memory, network: {allow: [a.example, b.example]}}
  closed: {storage: memory}
  old: {storage: memory}
environments: {host: {}}
templates:
  default:
    spec: small
    environment: host
    env: {KEPT: secret1, GONE: secret2, TOKEN: secret3}
    app: {port: 80, command: [serve, secret4]}
    tools: [{tool: exec, action: ask}, {tool: "*", action: deny}]
tenants: {acme: {users: [nobody], max_disk: 1GB}}
""" + PROXY % "secret5"

AFTER = """
version: 1
audit_retention: 36h
skills: {pdf: /usr/lib}
specs:
  small: {storage: memory, cpu: .5, network: {allow: [B.example, "*.c.example"], bandwidth: 1MB/s}}
  closed: {storage: memory, network: {host_ports: [80]}}
  new: {storage: memory}
environments: {host: {user: root}}
templates:
  default:
    description: "\\e[2J"
    spec: new
    environment: host
    env: {KEPT: {default: secret1, configurable: yes}, NEW: secret6, TOKEN: secret7}
    app: {port: 80, command: [serve, secret8]}
    tools: [{tool: "*", action: deny}, {tool: open_port, action: ask}, {tool: exec, action: ask}]
  added: {spec: new, environment: host, env: {TOKEN: secret9}}
tenants: {acme: {users: [54321], templates: [added]}}
""" + PROXY % "secret0"

CHANGES = r"""Changed resolvers: removed "10.0.0.53"
Changed upstream_proxy: the user or password (not shown)
Changed audit_retention: 90d -> 1d12h
Changed skill pdf: /usr/share -> /usr/lib
Removed spec old
Changed spec closed
  network.host_ports: added 80
Added spec new
Changed spec small
  cpu: 1 -> 0.5
  network.allow: removed a.example
  network.allow: added "*.c.example"
  network.bandwidth: (not set) -> 8Mbit
Changed environment host
  user: sandbox -> root
Added template added
Changed template default
  description: "" -> "\u001b[2J"
  spec: small -> new
  env: removed GONE
  env.KEPT.configurable: false -> true
  env: added NEW
  env.TOKEN.default: changed (not shown)
  app.command: changed (not shown)
  tools: added entry 2, {tool: open_port, action: ask}
  tools: reordered
Changed tenant acme
  users: removed nobody
  users: added 54321
  templates: added added
  max_disk: 1GB -> (not set)
"""


def test_apply_says_what_changed_and_a_dry_run_only_says_it(root):
    first = output(apply(root, BEFORE))
    assert 'Changed upstream_proxy: (not set) -> "http://...@proxy.example.com:3128"\n' in first
    assert "Changed tenants: local -> by name\nAdded tenant acme\n" in first
    assert "secret" not in first
    before = files()
    assert output(root.cubby("policy", "apply", "--dry-run", "-", input=AFTER)) == \
        CHANGES + "This was a dry run: nothing was applied.\n"
    assert files() == before
    assert output(apply(root, AFTER)) == CHANGES


def test_another_spelling_is_no_change_but_is_kept(root):
    text = SHIPPED_POLICY.replace("1GiB", "1024 mib") + "# A note.\n"
    assert output(apply(root, text)) == SAME and SOURCE.read_text() == text


def test_apply_succeeds_though_nobody_reads_it(root):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as closed:
        assert apply(root, marked("new"), stdout=closed).returncode == 0
    assert SOURCE.read_text() == marked("new")


def test_sandboxes_are_mentioned_where_they_matter(root, member):
    note = "Sandboxes keep the settings that they were created with; 1 exists now.\n"
    assert "Sandboxes" not in output(apply(root, marked("x")))
    with member.start_sh("echo started; cat", stdin=subprocess.PIPE) as running:
        assert output(apply(root, marked("x", top="audit_size: 1GiB\nskills: {k: /usr/share}"))) \
            == "Changed audit_size: 256MiB -> 1GiB\nAdded skill k\n"
        assert output(apply(root, marked("x", keys="pids: 99"))).endswith(note)
        result = root.cubby("policy", "apply", "-", "--dry-run", input=marked("x", spec="other"))
        refused(result, "in_use", "spec 'small'", status=1)
        assert result.stdout == ""
        running.communicate()


def template(keys):
    return f"templates: {{t: {{<<: {{spec: small, environment: host}}, {keys}}}}}"


@pytest.mark.parametrize("keys, ending", [
    ("tempaltes: {}", "unknown key 'tempaltes'; did you mean 'templates'?"),
    ("specs: {small: {MAX-IMPORT: 1}}", "did you mean 'max_import'?"),
    ("specs: {small: {mem: 1GiB}}", "did you mean 'memory'?"),
    ("specs: {small: {network: {alow: []}}}", "did you mean 'allow'?"),
    ("specs: {small: {allow: []}}", "unknown key 'allow'; it belongs under a spec's 'network'"),
    ("specs: {small: {network: {warm: 1}}}", "it belongs in a spec"),
    ("specs: {small: {templates: {}}}", "it belongs at the top level of the policy"),
    ("specs: {small: {}, memory: 1GiB}", "it belongs in a spec, so put a name above it"),
    ("spec: small", "did you mean 'specs'? If not, it belongs in a template"),
    (template("tools: [{tool: exec, action: ask, path: a}]"), "under a tool rule's 'match'"),
    (template("mounts: [{folder: models, target: /m, writeable: no}]"), "mean 'writable'?"),
    (template("spec: smal"), "'smal' is not in 'specs'; did you mean 'small'?"),
    (template("spec: large"), "define it there, or use one of: small"),
    (template("environment: hots"), "did you mean 'host'?"),
    (template("skills: [PDF]"), "did you mean 'pdf'?"),
    (template("mounts: [{folder: model, target: /m}]"), "did you mean 'models'?"),
    (template("concurrency: paralel"), "not 'paralel'; did you mean 'parallel'?"),
    (template("file_roots: tmp"), "must be a list, as in [one, two], not 'tmp'"),
    (template("file_rules: [{path: a, allow: [wirte]}]"), "did you mean 'write'?"),
    (template("tools: [{tool: readfile, action: ask}]"), "did you mean 'read_file'?"),
    (template("tools: [{tool: exec, action: Deny}]"), "did you mean 'deny'?"),
    ("tenants: locl", "did you mean 'local'?"),
    ("tenants: {a: {specs: [%s]}}" % ("small" * 20), "or use one of: small"),
])
def test_hints(outsider, keys, ending):
    result = check(outsider, "<<: {version: 1, specs: {small: {}}, environments: {host: {}}, "
                   "skills: {pdf: /usr/share}, host_folders: {models: /usr/share}}\n" + keys)
    assert result.returncode == 1 and result.stderr.count("\n") == 1
    assert result.stderr.endswith(ending + "\n")


def test_the_search_for_names_ends_but_every_mistake_is_reported(outsider):
    names = [f"spec-{n:04}" for n in range(2000)]
    lines = check(outsider, f"version: 1\nspecs: {{{', '.join(names)}}}\n"
                  f"tenants: {{a: {{specs: [{'x, '.join(names)}x]}}}}").stderr.splitlines()
    assert len(lines) == len(names)
    assert lines[0].endswith("did you mean 'spec-0000'?") and lines[-1].endswith("define it there")
