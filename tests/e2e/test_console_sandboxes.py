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


def open_terminal(page):
    page.click("Terminal")
    page.see("$", within=".screen")
    page.until(lambda: page.script("return !!document.activeElement.closest('.xterm')"))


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


def test_the_terminal_is_a_shell_that_follows_its_window_and_ends_with_the_page(box, page, member):
    def shells():
        return [command for command in listed(member, "ps", box) if not command["exit"]]

    open_terminal(page)
    page.type("echo é$((6 * 7)) >typed; "
              "printf '\\e[38;2;1;2;3mtinted\\e[31mred\\e[0m'; cat typed\n")
    page.see("tintedredé42", within=".screen")
    assert page.script("""return ["tinted", "red"].map((word) => getComputedStyle(
        [...document.querySelectorAll(".screen span")].find((e) => e.textContent === word)).color)
        """) == ["rgb(1, 2, 3)", "rgb(204, 0, 0)"]
    page.type("tty >name; echo $COLUMNS >wide; echo do''ne\n")
    page.see("done", within=".screen")
    page.resize(900, 600)
    narrower = "test $(stty -F $(cat name) size | cut -d' ' -f2) -lt $(cat wide)"
    assert eventually(lambda: member.cubby("exec", box, "sh", "-c", narrower).returncode == 0)
    page.press("CONTROL", ".")
    assert not page.script("return document.activeElement.closest('.xterm')")
    page.click("Files")
    page.see("typed", within="table")
    page.click("Terminal")
    page.see("done", within=".screen")
    assert len(shells()) == 1
    page.click("Sandboxes")
    assert eventually(lambda: not shells())


def test_a_shell_outlives_the_daemon_and_can_be_started_again(box, page, gateway):
    open_terminal(page)
    page.type("word=sur''vived; echo re''ady\n")
    page.see("ready", within=".screen")
    gateway.kill()
    page.see("Cubby is not answering")
    gateway.start()
    page.miss("Cubby is not answering")
    page.type("echo $word; exit\n")
    page.see("survived", "The shell has ended")
    assert page.text(".screen").count("ready") == 1
    page.click("New shell")
    page.miss("survived")
    page.see("$", within=".screen")


def test_ctrl_c_copies_a_selection_and_otherwise_interrupts(box, page):
    open_terminal(page)
    page.script("""document.addEventListener("copy", (event) => {
        window.copied = event.clipboardData.getData("text/plain");
    })""")
    page.type("clear; sh -c \"echo sel''ected; exec sleep 600\"\n")
    page.see("selected", within=".screen")
    page.select_word(".xterm-rows span")
    page.press("CONTROL", "c")
    assert page.script("return window.copied") == "selected"
    page.press("CONTROL", "c")
    page.see("^C", "$", within=".screen")


def test_hidden_terminals_leave_connections_for_the_tab_that_is_shown(box, page, gateway):
    open_terminal(page)
    page.type("mkfifo go; echo wai''ting; cat go\n")
    page.see("waiting", within=".screen")
    first = page.driver.current_window_handle
    for _ in range(5):  # With the first, as many as a browser has connections to one host.
        page.driver.switch_to.new_window("tab")
        page.driver.get(f"{gateway.url}/console/#/sandboxes/{box}/terminal")
        page.see("$", within=".screen")
    page.type("echo mean''while >go; echo se''nt\n")
    page.see("sent", within=".screen")
    page.driver.switch_to.window(first)
    page.see("waiting meanwhile", within=".screen")


def test_no_shell_is_left_behind_when_a_sign_in_ends(box, page, member):
    def shells():
        return sum(not command["exit"] for command in listed(member, "ps", box))

    open_terminal(page)
    token, = listed(member, "token", "ls")
    output(member.cubby("token", "rm", token["id"]))
    page.see("Your sign-in has expired")
    page.sign_in(member)
    assert eventually(lambda: shells() == 0)
    page.click(box)
    open_terminal(page)
    page.click("Sign out")
    page.see("cubby console")
    assert eventually(lambda: shells() == 0)
    assert "expired" not in page.text()


def test_a_poll_that_fails_leaves_the_terminal_open(box, page):
    open_terminal(page)
    page.type("word=ke''pt\n")
    page.script("""const real = fetch, end = arguments[0];
        window.fetch = async (url, options) =>
          window.reply && url.includes(end) ? reply() : real(url, options);
        window.reply = () => Response.json({code: "internal", message: "Oops"}, {status: 500})""",
                f"{box}?")
    page.see("Oops")
    page.script("""new MutationObserver(() => window.told ||= !!document.querySelector(".banner"))
        .observe(document.body, {childList: true});
        reply = () => new Response("from a proxy", {status: 502})""")
    page.until(lambda: page.script("return window.told"))
    page.script("reply = null")
    page.miss("Oops")
    page.type("echo $word\n")
    page.see("kept", within=".screen")


def test_what_a_tool_rule_holds_is_explained(limits, page, member):
    limits("storage: memory", "tools: [{tool: exec, action: ask}, {tool: list_files, action: ask}]")
    box = output(member.cubby("create")).strip()
    page.sign_in(member)
    page.click(box)
    page.click("Terminal")
    page.see("needs approval, and so can have no terminal")
    page.click("Files")
    page.see("1 call waits for approval")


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


def test_runs_output_and_blocked_destinations_are_shown(box, page, member, world):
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
