"""The console's terminal."""

import pytest

from harness import eventually, output
from test_browser_sandboxes import listed


@pytest.fixture
def box(limits, page, member):
    limits("storage: memory")
    made = output(member.cubby("create")).strip()
    page.sign_in(member)
    page.click(made)
    return made


def open_terminal(page):
    page.click("Terminal")
    page.see("$", within=".screen")
    page.until(lambda: page.script("return !!document.activeElement.closest('.xterm')"))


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
