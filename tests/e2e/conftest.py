"""Fixtures. The tests change users, mounts and the policy, so they run only on a private host."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import tempfile
import types
from pathlib import Path

import pytest

pytest.register_assert_rewrite("daemon", "e2b", "gateway", "harness", "network")
import harness  # noqa: E402
import network  # noqa: E402
import servers  # noqa: E402
from daemon import Daemon  # noqa: E402
from gateway import Gateway  # noqa: E402
from running import running  # noqa: E402

# These need the packages of the group `host`, which the guest lacks.
HOST_ONLY = ["test_completions.py", "test_fuzzing.py", "test_manual.py", "test_browser_*.py"]
collect_ignore_glob = HOST_ONLY if os.environ.get("CUBBY_GUEST") else []


def pytest_configure(config):
    only_hands_out = config.getoption("tx", None) and not hasattr(config, "workerinput")
    if "SCRATCH" not in os.environ and not only_hands_out:
        raise pytest.UsageError("run the tests with `sudo make test-e2e`")
    config.addinivalue_line("markers", "guest: changes the whole machine; for `make test-v2` alone")
    config.addinivalue_line("markers", "alone: cannot bear other rigs, which share its host ids")
    os.umask(0o022)
    # A background job starts with these ignored, and `cubby run` would then not pass them on.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


@pytest.fixture(scope="session", autouse=True)
def users():
    """Two ordinary members of the group cubby, and one user who is not."""
    for name, groups in (("cubby-one", "cubby"), ("cubby-two", "cubby"), ("cubby-none", "")):
        subprocess.run(["useradd", "--no-create-home", "--groups", groups, name], check=True)


@pytest.fixture
def scratch():
    """A folder on a real disk that root owns and anyone may enter."""
    folder = Path(tempfile.mkdtemp(dir=os.environ["SCRATCH"]))
    folder.chmod(0o755)
    yield folder
    subprocess.run(["rm", "-rf", folder], check=True)


@pytest.fixture
def root(scratch):
    return harness.Caller("root", scratch / "root")


@pytest.fixture
def member(scratch):
    return harness.Caller("cubby-one", scratch / "one")


@pytest.fixture
def neighbour(scratch):
    return harness.Caller("cubby-two", scratch / "two")


@pytest.fixture
def outsider(scratch):
    return harness.Caller("cubby-none", scratch / "none")


@pytest.fixture(params=["root", "member"])
def caller(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def policy(root):
    """Applies a policy, given as YAML text, for this test."""
    def apply(text):
        root.write({"policy.yaml": text})
        harness.output(root.cubby("policy", "apply", "policy.yaml"))
    return apply


@pytest.fixture
def limits(policy):
    """Applies a policy whose one template, `default`, has these keys in its parts."""
    def apply(spec="", template="", environment="", top=""):
        policy(f"""
version: 1
specs: {{small: {{{spec}}}}}
environments: {{host: {{image: host, {environment}}}}}
templates: {{default: {{spec: small, environment: host, {template}}}}}
tenants: local
{top}
""")
    return apply


@pytest.fixture(params=["disk", "memory"])
def storage(request):
    return request.param


@pytest.fixture
def mount():
    """Runs mount(8) for this test; the last argument is the target."""
    targets = []

    def run(*args):
        subprocess.run(["mount", *args], check=True)
        targets.append(args[-1])
    yield run
    for target in reversed(targets):
        subprocess.run(["umount", "--lazy", target], check=True)


@pytest.fixture(scope="session")
def installed_policy(tmp_path_factory):
    return shutil.copytree("/etc/cubby", tmp_path_factory.mktemp("policy") / "cubby")


@pytest.fixture(autouse=True)
def clean_host(installed_policy):
    """Every test starts with the shipped policy and an empty audit log, and must leave nothing."""
    yield
    shutil.rmtree("/etc/cubby")
    shutil.copytree(installed_policy, "/etc/cubby")
    harness.assert_nothing_left()
    for log in harness.STATE.glob("audit/*"):
        log.unlink()
    for folder in ("lasting", "images", "stored"):
        shutil.rmtree(harness.STATE / folder, ignore_errors=True)


@pytest.fixture
def daemon(clean_host, scratch):
    """A running cubbyd with no state. Whatever sandboxes the test leaves are destroyed."""
    with contextlib.closing(Daemon(scratch / "cubbyd.log")) as running_daemon:
        running_daemon.start()
        yield running_daemon


@pytest.fixture
def gateway(clean_host, scratch):
    """In place of `daemon`: one with --http."""
    with contextlib.closing(Gateway(scratch / "cubbyd.log")) as running_daemon:
        running_daemon.start()
        yield running_daemon


@pytest.fixture(scope="session")
def closed_network(tmp_path_factory):
    world = network.make_world(network.Namespace())
    return types.SimpleNamespace(world=world, resolver=servers.Resolver(world, network.RESOLVER),
                                 web=servers.Web(world, tmp_path_factory.mktemp("web")),
                                 proxy=servers.Proxy(world))


@pytest.fixture
def host():
    with contextlib.closing(network.Namespace()) as namespace:
        yield namespace


@pytest.fixture
def world(closed_network, resolver):
    with contextlib.closing(network.World(closed_network.world.path)) as namespace:
        yield namespace


@pytest.fixture
def resolver(closed_network):
    """The resolver that the host's resolv.conf names."""
    servers.set_resolv_conf(f"nameserver {network.RESOLVER}\n")
    closed_network.resolver.clear()
    return closed_network.resolver


@pytest.fixture
def web(closed_network):
    closed_network.web.requests.clear()
    return closed_network.web


@pytest.fixture
def proxy(closed_network):
    closed_network.proxy.requests.clear()
    return closed_network.proxy


@pytest.fixture
def rules(limits, world):
    """Applies a policy whose one spec has these keys in its network."""
    def apply(keys, **parts):
        limits(f"storage: memory, network: {{{keys}}}", **parts)
    return apply


@pytest.fixture
def start(rules, world, member):
    """Starts a sandbox with these keys in its network, or else under the policy as it is."""
    with contextlib.ExitStack() as stack:
        def start_one(keys=None, top="", caller=member, **scripts):
            if keys is not None:
                rules(keys, top=top)
            sandbox = network.Sandbox(stack.enter_context(running(caller, **scripts)), world)
            return stack.enter_context(contextlib.closing(sandbox))
        yield start_one


@pytest.fixture
def many_descriptors():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, max(8192, before[1])))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    from browser import Browser  # The guest has no Selenium.
    with contextlib.closing(Browser(tmp_path_factory.mktemp("chromium"))) as browser:
        yield browser


@pytest.fixture
def page(chromium, gateway, scratch):
    """A new tab, in which the test may cause no error and break no rule of the page's policy."""
    chromium.begin(scratch / "downloads")
    yield chromium
    faults = chromium.faults()
    chromium.begin(scratch)
    assert not faults
