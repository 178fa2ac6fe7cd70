"""Signing in to the console, what each role is shown, and a tenant's own objects."""

import concurrent.futures
import json

import pytest

from harness import output

POLICY = """
version: 1
specs: {small: {storage: memory}, secret: {storage: memory, pids: 77}}
environments: {host: {image: host}}
templates:
  default: {spec: small, environment: host, concurrency: parallel,
            tools: [{tool: exec, match: {program: touch}, action: ask}]}
tenants:
  acme: {users: [cubby-one], specs: [small], environments: [host], templates: [default],
         max_sandboxes: 5}
  globex: {users: [cubby-two], specs: [secret], environments: [host], templates: [default]}
"""


@pytest.fixture(autouse=True)
def tenants(policy):
    policy(POLICY)


def paste(page, text):
    page.fill("Or paste a link or a token", text)
    page.click("Sign in")


def test_a_link_signs_in_once_and_signing_out_revokes_it(page, gateway, member):
    link = page.sign_in(member)
    assert "ticket" not in page.driver.current_url
    page.driver.refresh()
    page.see("No sandboxes yet")
    page.driver.switch_to.new_window("tab")
    page.resize(1280, 800)
    page.driver.get(gateway.url)
    page.see("No sandboxes yet")
    page.click("Sign out")
    page.see("cubby console")
    assert json.loads(output(member.cubby("token", "ls", "--json"))) == []
    page.driver.get(link)
    page.see("That link has been used")


def test_an_expired_token_is_explained_and_the_page_is_kept(page, gateway, member):
    page.sign_in(member)
    page.click("Usage")
    token, = json.loads(output(member.cubby("token", "ls", "--json")))
    output(member.cubby("token", "rm", token["id"]))
    page.see("Your sign-in has expired, or was revoked")
    paste(page, "nonsense")
    page.see("starts with e2b_")
    paste(page, "e2b_" + "0" * 40)
    page.miss("starts with e2b_")
    pasted = gateway.token(member)
    paste(page, f" {pasted} ")
    page.see("Usage", within="h1")
    page.click("Sign out")
    page.see("cubby console")
    assert gateway.request("GET", "/v1/whoami", pasted).status == 200


def test_a_restarted_daemon_is_explained_and_caught_up_with(page, gateway, member):
    box = output(member.cubby("create")).strip()
    page.sign_in(member)
    page.see(box)
    gateway.kill()
    page.see("Cubby is not answering", box)
    page.click("Templates")
    gateway.start()
    page.see("the policy", within="tbody")
    page.miss("Cubby is not answering")


@pytest.mark.parametrize("role, pages", [
    ("agent", "Sandboxes Activity Templates Snapshots Usage Policy"),
    ("approver", "Sandboxes Approvals Activity Templates Usage Policy"),
    ("confined", "Sandboxes Approvals Activity Tokens")])
def test_a_role_is_offered_only_pages_that_work(page, member, role, pages):
    box = output(member.cubby("create")).strip()
    page.sign_in(member, *(("--sandbox", box) if role == "confined" else ("--role", role)))
    assert page.text("aside nav") == pages
    assert ("New sandbox" in page.text()) == (role == "agent")
    for title in pages.split():
        page.click(title)
        page.see(title, within="h1")
        page.miss("Loading")
        assert not page.text("[role=alert]")


def test_root_sees_every_tenant_and_a_tenant_only_itself(page, root, member, neighbour):
    ours, theirs = (output(caller.cubby("create")).strip() for caller in (member, neighbour))
    page.sign_in(root)
    page.see(ours, theirs)
    page.click("Host")
    page.see("acme 1 of 5", "globex", "processor", within="main")
    page.click("Policy")
    page.click("Details", near="secret")
    page.see("Processes 77")
    page.click("Close")
    page.click("Sandboxes")
    page.choose("Tenant", "globex")
    page.miss(ours)
    page.click("New sandbox")
    page.see("New sandbox for globex", "small on host")
    page.click("Create")
    page.see("default · globex")
    page.choose("Tenant", "acme")
    page.see(ours, within="tbody")
    page.click("Sign out")
    page.see("cubby console")
    page.sign_in(member)
    page.see(ours)
    assert theirs not in page.text()
    page.click("Policy")
    page.see("acme", "5 sandboxes", within="main")
    assert "globex" not in page.text() and "secret" not in page.text()


def test_approvals_arrive_and_are_decided(page, gateway, member):
    box, agent = output(member.cubby("create")).strip(), {"CUBBY_TOKEN": gateway.token(member)}
    page.sign_in(member, "--role", "approver")
    page.click("Approvals")
    page.see("Nothing is waiting")
    page.script("""new MutationObserver(() => {
        window.firstLook ??= document.querySelector("section .primary")?.ariaDisabled;
    }).observe(document.body, {subtree: true, childList: true})""")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        good, bad = (pool.submit(member.cubby, "exec", "-e", "WHY=so", box, "touch", name,
                                 env=agent) for name in ("good one", "bad"))
        page.see("touch 'good one'", "touch bad", "WHY=so", "Approvals 2")
        assert page.script("return firstLook") == "true"  # Allow waits, lest a click go astray.
        page.fill("Reason", "not today", near="touch bad")
        page.click("Deny", near="touch bad")
        assert "not today" in bad.result().stderr
        page.miss("touch bad")
        page.click("Allow", near="good one")
        output(good.result())
    page.see("Nothing is waiting")


def test_templates_credentials_and_tokens_are_added_and_removed(page, gateway, member):
    page.sign_in(member)
    page.click("Templates")
    page.click("New template")
    page.fill("Name", "mine")
    page.fill("Configurable variables", "SIZE=3")
    page.see("small", within="dialog select")
    page.click("Add")
    page.see("SIZE", within="tbody")
    box = output(member.cubby("create", "-t", "mine")).strip()
    assert output(member.cubby("exec", box, "printenv", "SIZE")) == "3\n"
    page.click("New template")
    page.fill("Name", "mine")
    page.click("Add")
    page.see("is taken")
    page.click("Cancel")
    output(member.cubby("destroy", box))
    page.confirm("Remove", near="mine")
    page.miss("mine", within="tbody")

    page.click("Credentials")
    page.click("New credential")
    for name, text in {"Name": "store", "Endpoint": "https://s3.example.com", "Access key": "k",
                       "Secret key": "hush"}.items():
        page.fill(name, text)
    page.click("Store")
    page.see("s3.example.com", within="tbody")
    page.confirm("Remove", near="store")
    page.see("No credentials")

    page.click("Tokens")
    secrets = []
    for note in ("stays", "goes"):
        page.click("New token")
        page.fill("What it is for", note)
        page.click("Create")
        secrets.append(page.element("dialog input[readonly]").get_property("value"))
        page.click("Close")
    page.confirm("Revoke", near="goes")
    page.miss("goes")
    page.click("Sign out")
    page.see("cubby console")
    assert [gateway.request("GET", "/v1/whoami", one).status for one in secrets] == [200, 401]


def test_the_keyboard_alone_makes_a_sandbox(page, member):
    def tab_to(name):
        for _ in range(30):
            page.press("TAB")
            if page.driver.switch_to.active_element.text == name:
                return page.press("ENTER")
        pytest.fail(f"Tab never reached {name}")

    page.sign_in(member)
    tab_to("New sandbox")
    page.see("small on host")
    page.press("ESCAPE")
    page.until(lambda: page.driver.switch_to.active_element.text == "New sandbox")
    page.press("ENTER")
    page.see("small on host")
    tab_to("Create")
    page.see("Settings")
    tab_to("Files")
    page.see("This folder is empty")
