"""E2B's snapshots."""

import pytest

from daemon import records
from e2b import PACKAGES, Control, refused, run_suite
from harness import TOP

POLICY = """
version: 1
specs: {small: {disk: 32MiB}}
environments: {host: {image: host}}
templates:
  base: {spec: small, environment: host}
  ruled: {spec: small, environment: host, tools: [{tool: create_snapshot, action: deny}]}
tenants:
  acme: {users: [cubby-one], templates: [base, ruled]}
  other: {users: [cubby-two], templates: [base], max_disk: 32MiB}
"""


@pytest.mark.parametrize("package", PACKAGES)
def test_through_the_sdk(policy, gateway, member, package):
    policy((TOP / "policy/default.yaml").read_text().replace("disk: 2GiB", "disk: 64MiB"))
    run_suite(gateway, member, "snapshots", package, TENANT=member.name)


def test_tenants_quotas_tool_rules_and_audit_hold(policy, gateway, member, neighbour):
    policy(POLICY)
    mine, theirs = (Control(gateway, gateway.token(caller)) for caller in (member, neighbour))
    path = f"/sandboxes/{mine.create().id}/snapshots"
    made = mine("POST", path, {"name": "deps"}).json(201)
    assert mine("GET", "/snapshots").json(200) == [made]
    refused(mine("POST", f"/sandboxes/{mine.create(templateID='ruled').id}/snapshots", {}),
            403, 403, "create_snapshot")

    refused(theirs("POST", path, {}), 404, 404)
    assert theirs("GET", "/snapshots").json(200) == []
    for name in ("deps", "acme%2Fdeps", made["snapshotID"]):
        refused(theirs("DELETE", f"/templates/{name}"), 404, 404)
    for name in ("deps", made["snapshotID"]):  # As for any template that is not granted.
        refused(theirs("POST", "/sandboxes", {"templateID": name}), 403, 403, "nor is that")
    refused(theirs("POST", "/sandboxes", {"templateID": "acme/deps"}), 404, 404)
    refused(theirs("POST", f"/sandboxes/{theirs.create().id}/snapshots", {}), 429, 429, "max_disk")

    for query in ({"limit": 1001}, {"order": "asc"}, {"limit": "x"}, {"nextToken": "?"}):
        refused(mine("GET", "/snapshots", **query), 400, 400, *query)
    assert mine("DELETE", "/templates/acme%2Fdeps%3Adefault").status == 204
    assert [(record.operation, record.name) for record in records(member, outcome="ok")
            if record.snapshot == made["snapshotID"] and record.token] == [
        ("snapshot", "deps"), ("remove_snapshot", "")]
