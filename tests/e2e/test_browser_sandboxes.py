"""The console's main paths: making a sandbox, working in it, and ending it."""

import json
import zipfile

import pytest

from harness import eventually, output

TEMPLATE = "env: {TZ: UTC, REGION: {default: eu, configurable: true}}, concurrency: parallel"
PIXEL = bytes.fromhex("47494638396101000100800000000000ffffff2c00000000010001000002024401003b")


@pytest.fixture
def box(limits, page, member):
    """A sandbox, with its page open."""
    limits("storage: memory, max_transfer: 1MiB, network: {allow: [good.example]}", TEMPLATE)
    made = output(member.cubby("create")).strip()
    page.sign_in(member)
    page.click(made)
    return made


def listed(caller, *command):
    return json.loads(output(caller.cubby(*command, "--json")))


def inside(member, box, script):
    return output(member.cubby("exec", box, "bash", "-c", script))


def test_a_sandbox_is_made_from_a_template_with_its_variables(limits, page, member):
    limits("storage: memory", TEMPLATE)
    page.sign_in(member)
    page.see("No sandboxes yet")
    page.click("New sandbox")
    page.fill("REGION", "us")
    assert "TZ" not in page.text("dialog")
    page.click("More options")
    page.fill("Shared name", "team")
    page.fill("Other variables", "TZ=CET")
    page.click("Create")
    page.see("TZ", within="dialog [role=alert]")
    page.fill("Other variables", "\nEXTRA=a=b c\n")
    page.click("Create")
    page.see("team", within="h1")
    assert inside(member, "team", 'echo "$TZ $REGION $EXTRA"') == "UTC us a=b c\n"


def test_the_list_follows_what_happens_and_can_be_searched(box, page, member):
    page.click("Sandboxes")
    page.see("stopped", within="tbody")
    other = output(member.cubby("create", "--label", "job=Nightly")).strip()
    inside(member, other, "true")
    page.see("running", "%", "of 1 GiB", within="tbody")
    page.click("Stopped")
    page.miss(other)
    page.click("All")
    page.fill("Search by name, agent, template or label", "nightly")
    page.see(other)
    page.miss(box)


def test_the_charts_show_what_it_uses(box, page, member):
    inside(member, box, "head -c 20M /dev/zero >big")
    page.see("Disk 20 MiB of 512 MiB")
    assert page.script("return document.querySelectorAll('.chart canvas').length") == 4


def test_its_life_is_controlled_and_nothing_is_lost_unasked(box, page, member):
    inside(member, box, "echo kept >f")
    for button, state in (("Pause", "paused"), ("Resume", "running")):
        page.click(button)
        page.see(state, within=".heading")
    before = listed(member, "inspect", box)["expires"]
    page.confirm("Extend")
    assert eventually(lambda: listed(member, "inspect", box)["expires"] > before)
    page.miss("Cancel")
    for button in ("Stop", "Reset", "Destroy"):
        page.click(button)
        page.see(f"{button} {box}?", within="dialog")
        page.press("ENTER")  # The focus starts on Cancel.
        page.miss("Cancel")
    assert listed(member, "inspect", box)["state"] == "running"
    page.confirm("Stop")
    page.see("stopped", within=".heading")
    assert inside(member, box, "cat f") == "kept\n"
    page.confirm("Reset")
    page.miss("Cancel")
    assert inside(member, box, "ls") == ""
    page.confirm("Destroy")
    page.see("No sandboxes yet")
    page.visit(f"sandboxes/{box}")
    page.see("no such sandbox now", "destroy")


def test_what_a_tool_rule_holds_is_explained(limits, page, member):
    limits("storage: memory", "tools: [{tool: exec, action: ask}, {tool: list_files, action: ask}]")
    box = output(member.cubby("create")).strip()
    page.sign_in(member)
    page.click(box)
    page.click("Terminal")
    page.see("needs approval, and so can have no terminal")
    page.click("Files")
    page.see("1 call waits for approval")


def test_a_port_that_is_closed_or_paused_is_explained(box, page, member):
    inside(member, box, "true")
    page.click("App")
    page.fill("Port", "8000")
    page.click("Show")
    page.driver.switch_to.frame(page.element("iframe"))
    page.until(lambda: page.text().startswith("nothing listens on port 8000"))
    page.driver.switch_to.default_content()
    page.click("Pause")
    page.see("Resume it to see its app")
    page.click("Terminal")
    page.see("is paused; resume first")


def test_files_go_up_and_come_down(box, page, member):
    def upload(files):
        member.write(files)
        page.element("input[type=file]").send_keys("\n".join(str(member.folder / name)
                                                             for name in files))

    page.click("Files")
    page.click("New folder")
    page.fill("Name", "a b#%?")
    page.click("Make folder")
    page.click("a b#%?")
    page.see("a b#%?", within=".crumbs")
    upload({"one+.txt": "first\n", "dot.gif": PIXEL})
    page.see("Uploaded 2 files")
    upload({"one+.txt": "second\n"})
    page.see("Replace 1 file?")
    assert inside(member, box, "cat a*/one+.txt") == "first\n"
    page.click("Replace")
    page.see("Uploaded 1 file.")
    upload({"huge": bytes(2**20 + 1)})
    page.see("Nothing was uploaded: huge is over")
    page.click("Dismiss")
    page.click("dot.gif")
    page.until(lambda: page.element("img.picture").get_property("naturalWidth") == 1)
    page.click("Close")
    page.click("one+.txt")
    page.see("second", within="dialog pre")
    page.click("Download")
    assert page.downloaded("one+.txt").read_text() == "second\n"
    page.click("Close")
    page.confirm("Delete", near="dot.gif")
    page.miss("dot.gif")
    inside(member, box, "head -c 3M /dev/zero >large")
    page.click("/workspace")
    page.click("Download", near="large")
    assert zipfile.ZipFile(page.downloaded("*.zip")).read("large") == bytes(3 * 2**20)


def test_runs_output_and_blocked_destinations_are_shown(box, page, member):
    member.cubby("exec", box, "curl", "-s", "bad.example")
    member.sh("exit 7")
    output(member.cubby("exec", "--background", box, "bash", "-c", "echo wor''king; sleep 600"))
    page.click("Network")
    page.see("good.example", "bad.example", "Not allowed")
    page.click("Commands")
    page.click("Output", near="sleep")
    page.see("working", within="dialog .screen")
    page.click("Close")
    page.confirm("Kill", near="sleep")
    page.see("signaled", within="tbody")
    page.visit("activity")
    page.see("curl exit 6", "bash exit 7")
    page.fill("Filter by sandbox", box)
    page.miss("exit 7")
    page.click("Blocked")
    page.click("Details", near="bad.example")
    page.see("Operation resolve", within="dialog")


def test_those_who_share_it_are_shown_and_can_be_detached(page, member):
    output(member.cubby("create", "--shared", "team"))
    for agent in ("first", "second"):
        output(member.cubby("attach", "team", "--agent", agent))
    page.sign_in(member)
    page.click("team")
    page.see("Shared by 2 agents")
    page.confirm("Destroy")
    page.see("attached", within="dialog [role=alert]")
    page.click("Cancel")
    page.confirm("Detach", near="first")
    page.see("Shared by 1 agent")
    assert listed(member, "inspect", "team")["attached"] == ["second"]


def test_a_snapshot_is_taken_forked_downloaded_and_removed(box, page, member):
    inside(member, box, "echo kept >f")
    page.click("Snapshot")
    page.fill("Name, if you like", "base")
    page.click("Take snapshot")
    page.see("Took the snapshot base")
    page.click("Snapshots")
    page.click("Download", near="base")
    assert zipfile.ZipFile(page.downloaded("base.zip")).read("f") == b"kept\n"
    page.click("Fork", near="base")
    page.see("Forked from")
    assert inside(member, page.text("h1"), "cat f") == "kept\n"
    page.click("Snapshots")
    page.confirm("Remove", near="base")
    page.see("No snapshots")
