"""What a sandbox writes stays text in the console, and runs nothing on its origin."""

import concurrent.futures

import pytest

from harness import output

MARKUP = "<img src=x id=bad onerror=document.title=1>"
SCRIPT = "<script>sessionStorage.ran = top.ran = 1</script>"
FILES = {"page.html": f"<h1 id=bad>Hello</h1>{SCRIPT}",
         "drawing.svg": '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" '
                        f'onload="sessionStorage.ran = 1">{SCRIPT}</svg>'}
APP = """<p id=said></p><script>
const tried = (act) => { try { act(); return "reached"; } catch { return "refused"; } };
said.textContent = [() => top.sessionStorage.length, () => { top.location = "about:blank"; }]
    .map(tried).join(" ") + " " + sessionStorage.length;
</script>"""


@pytest.fixture
def box(limits, page, member):
    limits("storage: memory, audit_arguments: true", "concurrency: parallel, "
           "app: {port: 8080, command: [python3, -m, http.server, '8080']}, "
           "tools: [{tool: exec, match: {program: touch}, action: ask}]")
    made = output(member.cubby("create", "--agent", MARKUP, "--label", f"note={MARKUP}")).strip()
    page.sign_in(member)
    page.click(made)
    return made


def assert_untouched(page):
    assert page.script("return [document.getElementById('bad'), sessionStorage.ran, window.ran]"
                       ) == [None] * 3


def test_names_output_and_records_stay_text(box, page, member):
    output(member.cubby("exec", "--agent", MARKUP, box, "bash", "-c",
                        r""">"$0"; mkdir "d$0"; ln -s "$0" link; >$'a\u202Etxt.exe'; >$'\xff'""",
                        MARKUP))
    output(member.cubby("exec", "--background", box, "echo", MARKUP))
    member.cubby("get", box, f"missing{MARKUP}")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(member.cubby, "exec", box, "touch", MARKUP, "\u202e")
        for route in ("", "/files", "/commands", "/activity"):
            page.visit(f"sandboxes/{box}{route}")
            page.see(MARKUP, within="main")
            assert_untouched(page)
        for route in ("sandboxes", "activity", "activity?view=failures", "approvals"):
            page.visit(route)
            page.see(MARKUP, within="main")
            assert_untouched(page)
        page.see(r"\u{202e}")
        page.click("Deny")
    page.visit(f"sandboxes/{box}/files")
    page.see(r"a\u{202e}txt.exe", "not UTF-8")
    page.click(f"d{MARKUP}")
    page.see(MARKUP, within=".crumbs")
    page.click("Commands")
    page.click("Output", near="echo")
    page.see(MARKUP, within="dialog .screen")
    assert_untouched(page)


def test_a_preview_runs_no_script(box, page, member):
    for name, content in FILES.items():
        output(member.cubby("put", box, name, input=content))
    page.click("Files")
    page.click("page.html")
    page.see(FILES["page.html"], within="dialog pre")
    page.click("Close")
    page.click("drawing.svg")
    page.until(lambda: page.element("img.picture").get_property("naturalWidth") == 9)
    assert_untouched(page)
    # As by the menu's "Open image".
    page.driver.get(page.element("img.picture").get_property("src"))
    assert page.script("return document.documentElement.tagName") != "svg"


def test_a_link_in_output_does_not_open(box, page, member):
    output(member.cubby("exec", "--background", box, "printf",
                        r"\e]8;;http://localhost:1/\e\\press-here\e]8;;\e\\"))
    page.click("Commands")
    page.click("Output", near="printf")
    page.see("press-here", within="dialog .screen")
    page.script("window.confirm = window.open = () => void (window.ran = 1)")
    page.until(lambda: page.point_at(".xterm-rows span") or page.script(
        "return document.querySelector('.xterm-cursor-pointer')"))
    page.point_at(".xterm-rows span", click=True)
    assert_untouched(page)


def test_the_policy_stops_markup_that_slips_through(box, page):
    assert "TrustedHTML" in page.script(
        "try { document.body.innerHTML = arguments[0]; } catch (e) { return e.message; }", MARKUP)
    page.until(lambda: "TrustedHTML" in str(page.faults()))


def test_an_app_is_shown_and_cannot_reach_the_console(box, page, member):
    output(member.cubby("put", box, "index.html", input=APP))
    output(member.cubby("exec", box, "curl", "--retry", "60", "--retry-connrefused",
                        "--retry-delay", "1", "-sf", "localhost:8080"))
    page.click("App")
    page.driver.switch_to.frame(page.element("iframe"))
    page.see("refused refused 0")
    page.driver.switch_to.default_content()
    page.see(box, within="h1")
    assert all("Unsafe attempt" in fault for fault in page.faults())
