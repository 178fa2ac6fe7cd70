"""The installed manual pages: well formed, and in agreement with the programs."""

import functools
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import CUBBY, TOP, output

PAGES = ["cubby.1", "cubby-policy.5", "cubbyd.8"]
DOCS = Path("/usr/local/share/doc/cubby")


def run(*argv, width=80):
    environment = {"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8", "MANWIDTH": str(width)}
    return subprocess.run(argv, capture_output=True, text=True, env=environment)


def path_of(page):
    return Path(f"/usr/local/share/man/man{page[-1]}/{page}")


@functools.cache
def rendered(page):
    return output(run("man", page, width=2000))


def words(text):
    return " ".join(text.replace("`", "").split())


def commands():
    return re.findall(r"^  ([a-z]+(?: [a-z]+)?)  ", output(run(CUBBY, "--help")), re.M)


@pytest.mark.parametrize("page", PAGES)
def test_a_page_is_well_formed(page):
    linted = run("mandoc", "-Tlint", "-Wwarning", path_of(page))
    assert (linted.returncode, linted.stdout) == (0, "")
    shown = run("man", "--warnings", "-l", path_of(page))
    assert (shown.returncode, shown.stderr) == (0, "")
    assert max(map(len, shown.stdout.splitlines())) <= 80
    assert f'"{page[:-2]} - ' in output(run("lexgrog", path_of(page)))
    assert not re.search(r"\]\(|```|\|---|\*\*\w+\*\*|@include|@help|PREFIX/", rendered(page))


@pytest.mark.parametrize("page", PAGES)
def test_what_a_page_refers_to_is_installed(page):
    files = re.findall(r"[\w-]+\.md\b", rendered(page))
    assert files and [name for name in files if not (DOCS / name).is_file()] == []
    assert all(f"{other[:-2]}({other[-1]})" in rendered(page) for other in set(PAGES) - {page})


def assert_has_help(text, help_text):
    for line in help_text.splitlines():
        if common := re.match(r" +(?:-h, )?(--(?:help|json|tenant|agent)) ", line):
            assert common[1] in text or common[1] == "--help"
        elif line != "Options:":
            assert words(line.removeprefix("Usage:")) in words(text)


def test_each_commands_help_is_in_its_section():
    parts = re.split(r"^   cubby ([a-z ]+)$", rendered("cubby.1"), flags=re.M)
    sections = dict(zip(parts[1::2], parts[2::2]))
    assert len(sections) > 30 and set(sections) <= set(commands())
    for name in commands():
        help_text = output(run(CUBBY, *name.split(), "--help"))
        first = help_text.split()[2]  # Two commands may share a program, and so a section.
        assert_has_help(sections.get(name) or sections[first], help_text)


def test_the_daemons_help_is_in_its_page():
    assert_has_help(rendered("cubbyd.8"), output(run("cubbyd", "--help")))


def test_every_error_code_is_explained():
    codes = re.findall(r'= "([a-z_]+)"', (TOP / "common/error.c").read_text())
    errors = re.search(r"^ERRORS$(.*?)^\S", rendered("cubby.1"), re.M | re.S)[1]
    assert len(codes) > 10 and set(codes) <= set(re.findall(r"\w+", errors))


def keys_of(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", {}).items()
        for part in schema.values():
            yield from keys_of(part)
    elif isinstance(schema, list):
        for part in schema:
            yield from keys_of(part)


def test_every_key_of_the_policy_is_there_with_the_compilers_default():
    page, compared = rendered("cubby-policy.5"), 0
    for name, key in keys_of(json.loads(output(run(CUBBY, "policy", "schema")))):
        assert re.search(rf"\b{name}\b", page), name
        stated = re.findall(rf"^ {{7}}{name}\s+(?:.*\n {{14}})?Default: (.*)", page, re.M)
        is_prose = name in ("version", "configurable")
        if key.get("default") not in (None, "", [], {}) and not is_prose:
            default = json.dumps(key["default"]).replace('"', "")
            assert any(re.match(rf"{re.escape(default)}[.,;]", text) for text in stated), name
            compared += 1
    assert compared > 15


def test_the_policy_pages_example_is_a_policy(scratch):
    examples = re.findall(r"^ {9}version: 1\n(?: {9}.*\n)+", rendered("cubby-policy.5"), re.M)
    (scratch / "last.yaml").write_text(examples[-1])
    assert output(run(CUBBY, "policy", "check", scratch / "last.yaml")) == ""


def test_a_section_that_has_gone_stops_the_build(scratch):
    (scratch / "outline.md").write_text("@include commands.md No such heading\n")
    scripts = [word for path in (TOP / "docs/man").glob("*.awk") for word in ("-f", path)]
    result = subprocess.run(["awk", *scripts, scratch / "outline.md"], cwd=TOP, text=True,
                            capture_output=True)
    assert result.returncode == 1 and "No such heading" in result.stderr
