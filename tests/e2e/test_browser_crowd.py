"""Among 2,000 sandboxes and a million records, the console asks for and holds one page."""

import crowd
import wire
from harness import output

LARGEST_REPLY = """return Math.max(...performance.getEntriesByType("resource").filter(
    (entry) => entry.name.includes("/v1/")).map((entry) => entry.decodedBodySize))"""


def rows(page):
    return page.script("return [...document.querySelectorAll('tbody tr')].map((e) => e.innerText)")


def test_lists_are_paged_and_searched_by_the_server(limits, gateway, page, member):
    limits("storage: memory", top="audit_size: 16GiB")
    output(member.cubby("create"))
    with crowd.crowded(gateway, wire.messages(), [member.name], sandboxes=1999,
                       records=1_000_000) as made:
        page.sign_in(member)
        page.see("All 2,000", "Page 1")
        first = {row.split()[0] for row in rows(page)}
        page.click("Next")
        page.see("Page 2", "agent-")
        second = {row.split()[0] for row in rows(page)}
        assert len(first) == len(second) == 50 and not first & second
        page.fill("Search by name, agent, template or label", "agent-1998")
        page.see(made[-1][1])
        page.miss("Page")
        page.click("Activity")
        page.see("python3 exit 0 420 ms")
        page.click("Blocked")
        page.see("rare example.com")
        page.click("Next")
        page.see("Page 2", "rare example.com")
        assert len(rows(page)) == 50
        page.click("Usage")
        page.see("Peak memory", "No sandbox is running")
        assert 10_000 < page.script(LARGEST_REPLY) < 100_000
