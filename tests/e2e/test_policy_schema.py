"""The JSON Schemas: they pass all that the compiler does, and catch what they can."""

import json
import random
import re
from pathlib import Path

import jsonschema
import pytest

from harness import LIBEXEC, SHIPPED_POLICY, TOP, output
from policies import Writer, readings


def validator(caller, *flags):
    schema = json.loads(output(caller.cubby("policy", "schema", *flags)))
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


@pytest.fixture
def schema(outsider):
    return validator(outsider)


def complaints(schema, text):
    return [error.message for reading in readings(text) for error in schema.iter_errors(reading)]


def parts(value):
    """Each map or list in a document, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], (dict, list)):
            yield from parts(value[key])


def properties(schema):
    return [item for owner, key in parts(schema.schema) if key == "properties"
            for item in owner[key].items()]


def test_the_shipped_policy_names_the_installed_schema(root, outsider):
    path = Path(re.match(r"# yaml-language-server: \$schema=(/.+)\n", SHIPPED_POLICY)[1])
    installed = {path: [], path.with_name("template.schema.json"): ["--template"]}
    for file in installed:
        file.unlink(missing_ok=True)
    output(root.host(LIBEXEC / "setup", "--policy", umask=0o077))
    for file, flags in installed.items():
        printed = output(outsider.cubby("policy", "schema", *flags))
        assert output(outsider.host("cat", file)) == printed


def test_every_key_is_described_here_and_in_the_manual(schema):
    manual = (TOP / "docs/policy.md").read_text()
    for name, key in properties(schema):
        assert re.match(r"[A-Z].{10,}\. (It|Each) is ", key["description"]), name
        assert re.search(rf"[`{{ ]{name}[`:]", manual), name
        assert "default" not in key or schema.evolve(schema=key).is_valid(key["default"]), name
    keys = schema.schema["properties"]["specs"]["additionalProperties"]["properties"]
    assert (keys["pids"]["default"], keys["memory"]["default"]) == (512, "1GiB")
    assert keys["storage"]["enum"] == ["disk", "memory"]
    assert "from 16 MiB to 16 TiB" in keys["memory"]["description"]


def test_random_policies_pass(schema, outsider):
    writer, seen = Writer(random.Random(1), outsider.folder), set()
    for _ in range(40):
        text = writer.policy()
        output(outsider.cubby("policy", "check", "-", input=text))
        assert complaints(schema, text) == [], text
        seen.update(key for _, key in parts(readings(text)[1]))
    assert {name for name, _ in properties(schema)} <= seen


def test_random_templates_pass(outsider):
    schema, writer = validator(outsider, "--template"), Writer(random.Random(2), None)
    for _ in range(30):
        text = writer.template(["a", "10"])
        output(outsider.cubby("policy", "template", "t", "-", input=text.encode(), binary=True))
        assert complaints(schema, text) == [], text
    for text in ("spec: s", "{spec: s, environment: e, memory: 1GiB}", SHIPPED_POLICY):
        assert complaints(schema, text)


NUMBERS = ["", "0", "1", "9", "30", "007", "1.5", ".5", "20.", "1e3", "-1", "0x10", "1_0"]


@pytest.mark.parametrize("key, words", [
    ("max_import: %s", ["k", "M", "g", "T", "i", "I", "b", "B", "iB"]),
    ("retention: %s", ["d", "H", "m", "S", "ms", "Min", "sEc", "h1m", "m 2s", "5"]),
    ("network: {bandwidth: %s}", ["M", "Mi", "B", "Mbit", "MBITS", "Mbps", "MB/s", "bit", "/S"]),
    ("cpu: %s", ["0", "."]),
    ("warm: %s", ["0", "1"]),
    ("public_ports: %s", ["true", "FALSE", "yEs", "No", "oN", "ofF", "y"]),
], ids=["size", "duration", "rate", "cores", "count", "boolean"])
def test_no_spelling_that_compiles_is_rejected(schema, outsider, key, words):
    dice = random.Random(3)
    texts = sorted({*words, *(dice.choice(["", " "]) + dice.choice(NUMBERS) + "".join(
        dice.choices([*words, " "], k=dice.randint(0, 3))) for _ in range(600))})
    values = [form % text for text in texts for form in ('"%s"', "%s")]
    text = "version: 1\nspecs:\n" + "".join(
        f"  s{line}: {{{key % value}}}\n" for line, value in enumerate(values, 3))
    result = outsider.cubby("policy", "check", "-", input=text)
    wrong = {f"s{line}" for line in re.findall(r"^-:(\d+):", result.stderr, re.M)}
    caught = {error.path[1] for error in schema.iter_errors(readings(text)[0])}
    assert caught <= wrong and len(wrong) / 2 < len(caught) and len(values) - len(wrong) > 10


def test_unknown_keys_and_wrong_types_are_caught(schema, outsider):
    dice = random.Random(4)
    writer = Writer(dice, outsider.folder)
    for _ in range(120):
        document = readings(writer.policy())[1]
        owner, key = dice.choice([part for part in parts(document) if part[0][part[1]] is not None])
        if isinstance(owner, dict) and dice.choice([0, 1]):
            owner["no such key"] = owner[key]
        else:
            owner[key] = {"colour": "red"} if isinstance(owner[key], list) else [owner[key]]
        assert not schema.is_valid(document), (owner, key)


@pytest.mark.parametrize("keys", [
    "specs: {s: {memory: lots}}", "specs: {s: {pids: 0}}", "specs: {s: {pids: 1.5}}",
    "specs: {s: {storage: tape}}", "specs: {s: {memory: }}", "specs: {s: {memroy: 1GiB}}",
    "specs: {s: {network: {bandwidth: 100M}}}", "templates: {t: {spec: s}}", "tenants: all",
    "skills: {k: relative}"])
def test_what_both_refuse(schema, outsider, keys):
    text = f"version: 1\n{keys}"
    assert outsider.cubby("policy", "check", "-", input=text).returncode == 1
    assert complaints(schema, text)


def test_the_projects_own_policies_pass(schema, outsider):
    texts = [SHIPPED_POLICY, (TOP / "docs/mcp/policy.yaml").read_text(),
             re.sub("CORES|WARM", "1", (TOP / "tests/bench/policy.yaml").read_text())
             .replace("MORE_ENVIRONMENTS", ""),
             *((TOP / f"fuzz/seeds/policy_yaml/{name}.yaml").read_text()
               for name in ("network", "storage", "whole"))]
    for page in [TOP / "README.md", *TOP.glob("docs/*.md")]:
        texts += re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)
    template, count = validator(outsider, "--template"), 0
    for text in texts:
        keys = set(readings(text)[0])
        if keys & set(schema.schema["properties"]):
            assert complaints(schema, "version: 1\n" * ("version" not in keys) + text) == [], text
            count += 1
        elif keys & set(template.schema["properties"]):
            assert complaints(template, "<<: {spec: s, environment: e}\n" + text) == [], text
    assert count > 12
