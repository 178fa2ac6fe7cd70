"""Who may use what, and how much."""

import subprocess

import pytest

from harness import audit, output, refused

TENANTS = """
version: 1
host_folders: {{models: {top}/models}}
skills: {{pdf: {top}/pdf, xls: {top}/xls}}
specs:
  small: {{disk: 16MiB}}
  large: {{disk: 64MiB}}
environments: {{host: {{image: host}}, admin: {{image: host, user: root}}}}
templates:
  default: {{spec: small, environment: host}}
  reports: {{spec: large, environment: host, skills: [pdf],
            mounts: [{{folder: models, target: /models}}]}}
  hidden: {{spec: large, environment: admin}}
tenants:
  acme: {{users: [cubby-one], specs: [small], environments: [host], templates: [default, reports],
         skills: [pdf], {quota}}}
  everyone: {{groups: [cubby], templates: [default]}}
"""


@pytest.fixture
def tenants(policy, root):
    root.write({"models/m": "model\n", "pdf/SKILL.md": "pdf\n", "xls/SKILL.md": "xls\n"})
    return lambda quota="": policy(TENANTS.format(top=root.folder, quota=quota))


def hold(caller, *flags):
    return caller.start_sh("echo up; read", *flags, stdin=subprocess.PIPE)


def test_a_user_outside_the_group_is_told_how_to_join(outsider):
    refused(outsider.sh("true"), "denied", "usermod -aG cubby")


def test_without_tenants_only_root_may_run(policy, root, member):
    policy("version: 1\nspecs: {s: {}}\nenvironments: {e: {}}\n"
           "templates: {default: {spec: s, environment: e}}\n")
    assert output(root.sh("echo ok")) == "ok\n"
    refused(member.sh("true"), "denied", "no tenant")


def test_each_local_member_is_a_tenant_of_its_own(member, neighbour, root):
    output(member.sh("true"))
    output(root.sh("true", "--tenant", neighbour.name))
    assert [(entry["tenant"], entry["uid"]) for entry in audit() if entry["operation"] == "exec"
            ] == [(member.name, member.uid), (neighbour.name, 0)]
    for other in (neighbour.name, "root", str(neighbour.uid)):
        refused(member.sh("true", "--tenant", other), "denied")
    refused(root.sh("true", "--tenant", "no-such-user"), "not_found")
    refused(root.sh("true", "--tenant", "../x"), "invalid_argument")


def test_what_is_granted_works(tenants, member):
    tenants()
    assert output(member.sh("cat /models/m /skills/*/SKILL.md", "-t", "reports", "--skill", "pdf")
                  ) == "model\npdf\n"
    result = member.sh("cat /skills/pdf/SKILL.md; touch /skills/pdf/x", "--spec", "small",
                       "--environment", "host", "--skill", "pdf")
    assert result.stdout == "pdf\n" and "Read-only" in result.stderr


@pytest.mark.parametrize("flags", [
    ["-t", "{}"], ["--spec", "{}", "--environment", "host"],
    ["--spec", "small", "--environment", "{}"], ["--skill", "{}"]])
def test_an_ungranted_name_looks_like_a_missing_one(tenants, member, flags):
    tenants()
    real = {"-t": "hidden", "--spec": "large", "--environment": "admin", "--skill": "xls"}[
        flags[flags.index("{}") - 1]]
    ungranted, missing = (member.sh("true", *(flag.format(name) for flag in flags))
                          for name in (real, "absent"))
    refused(ungranted, "denied", real)
    assert ungranted.stderr.replace(real, "absent") == missing.stderr
    assert [entry["outcome"] for entry in audit()] == ["denied", "denied"]


def test_an_unknown_template_lists_the_choices(member):
    refused(member.sh("true", "-t", "defualt"), "not_found", "default")


def test_being_named_outranks_a_group_and_root_is_held_to_the_tenants_grants(
        tenants, member, neighbour, root):
    tenants()
    output(member.sh("true", "--tenant", "everyone"))
    refused(member.sh("true", "--tenant", "everyone", "-t", "reports"), "denied")
    refused(neighbour.sh("true", "-t", "reports"), "denied", "everyone")
    refused(neighbour.sh("true", "--tenant", "acme"), "denied")
    refused(root.sh("true", "--tenant", "acme", "-t", "hidden"), "denied")
    assert output(root.sh("whoami", "-t", "hidden")) == "root\n"


@pytest.mark.parametrize("quota", ["max_sandboxes: 2", "max_disk: 40MiB"])
def test_a_quota_binds_its_tenant_alone(tenants, member, neighbour, quota):
    tenants(quota)
    with hold(member), hold(member):
        refused(member.sh("true"), "limit_reached", quota.split(":")[0])
        output(neighbour.sh("true"))
    output(member.sh("true"))


def test_a_quota_holds_against_a_race(tenants, member):
    tenants("max_sandboxes: 3")
    jobs = [member.start("run", "sh", "-c", "echo up; cat", stdin=subprocess.PIPE)
            for _ in range(12)]
    started = [job.stdout.readline() for job in jobs]
    for job in jobs:
        job.communicate()
    assert started.count("up\n") == 3


def test_a_run_that_has_returned_no_longer_counts(tenants, member):
    tenants("max_sandboxes: 1")
    output(member.host("sh", "-ec", "for i in $(seq 25); do cubby run true; done"))


def test_a_missing_host_folder_is_named_without_its_path(tenants, member, root):
    tenants()
    (root.folder / "models").rename(root.folder / "moved")
    result = member.sh("echo ran", "-t", "reports")
    refused(result, "unavailable", "models", "missing")
    assert str(root.folder) not in result.stderr and result.stdout == ""
