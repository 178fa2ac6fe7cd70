"""How E2B's clients reach a sandbox: access tokens, signed URLs, and ports by their hosts."""

import asyncio

import pytest
import websockets

import served
from box import Box
from daemon import Client
from e2b import PACKAGES, Control, Remote, run_suite
from gateway import PORT
from harness import PATIENCE, output
from test_passes import sign
from test_ports_proxy import OK, WEBSOCKET_SERVER, saying

TRAFFIC = "e2b-traffic-access-token"
NAMES = ("--origin", f"https://cubby.test:{PORT}", "--ports-domain", "ports.test")
POLICY = """
version: 1
specs: {base: {storage: memory}, open: {storage: memory, public_ports: true}}
environments: {base: {image: host, user: user, workdir: /home/user}}
templates:
  base: &base
    spec: base
    environment: base
    concurrency: parallel
    tools: [{tool: open_port, match: {port: 8002}, action: deny}]
    file_rules: [{path: "kept/**", allow: [read]}]
  open: {<<: *base, spec: open}
tenants: local
"""


@pytest.fixture
def control(policy, gateway, member):
    policy(POLICY)
    return Control(gateway, gateway.token(member))


def serving(control, **body):
    remote = control.create(**body)
    served.start(Box(existing=remote.id))
    return remote


def connect(control, remote):
    return Remote(control, control("POST", f"/sandboxes/{remote.id}/connect", {}).json(200))


def visit(remote, headers=None, path="/", port=8000, domain=None):
    host = f"{port}-{remote.id}.{domain or remote.created['domain']}"
    return remote.gateway.request("GET", path, headers={"Host": host, **(headers or {})})


def traffic(remote):
    return {TRAFFIC: remote.created["trafficAccessToken"]}


def identify(secret):
    with Client() as client:
        return client.call(token=secret, whoami={}).token.id


def test_an_access_token_opens_only_its_data_plane(control, gateway, member):
    remote, other = control.create(), control.create()
    secret = remote.created["envdAccessToken"]
    assert connect(control, remote).created == remote.created
    for method, path, body in (("DELETE", "", None), ("POST", "/timeout", {"timeout": 9}),
                               ("PUT", "/network", {}), ("POST", "/connect", {})):
        Control(gateway, secret)(method, f"/sandboxes/{remote.id}{path}", body).refused(403, 403)

    def health(target, token):
        return target.request("GET", "/health", headers={"X-Access-Token": token})
    assert health(remote, secret).status == 204
    health(other, secret).refused(502, 502, "was not found")
    assert control("DELETE", f"/sandboxes/{remote.id}").status == 204
    gateway.restart()
    health(remote, secret).refused(502, 502, "was not found")
    output(member.cubby("token", "rm", identify(control.key)))
    for target, token in ((remote, control.key), (remote, other.created["envdAccessToken"]),
                          (other, other.created["envdAccessToken"]), (other, secret)):
        health(target, token).refused(401, 401)


def test_a_name_with_the_secret_opens_the_ports(control, gateway, member):
    remote, other = serving(control, network={"allowPublicTraffic": True}), control.create()
    link, access = remote.created["trafficAccessToken"], remote.created["envdAccessToken"]
    assert remote.created["domain"] == f"{link[4:]}.localhost:{PORT}"
    assert visit(remote).headers["Referrer-Policy"] == "same-origin"
    assert visit(remote, traffic(remote), domain="localhost").status == 200
    visit(remote, domain="localhost").refused(401, "unauthenticated", TRAFFIC)
    for label in (access[4:], control.key[4:], other.created["trafficAccessToken"][4:], "x"):
        visit(remote, domain=f"{label}.localhost").refused(403, 403, TRAFFIC)
    visit(remote, {"Origin": "http://example.test"}).refused(403, "denied")
    visit(remote, port=8002).refused(403, "denied", "open_port")
    assert (8002, "denied", identify(link)) in {
        (r.port, r.outcome, r.token) for r in Box(existing=remote.id).records()}

    own = {"Authorization": "Bearer mine", "X-Api-Key": "mine", "X-Access-Token": "mine"}
    assert own.items() <= dict(visit(remote, own).json()["headers"]).items()
    for shown in ({}, traffic(remote)):
        seen = visit(remote, {"Authorization": f"Bearer {control.key}", "X-API-Key": control.key,
                              "X-Access-Token": access, **shown}).body
        assert b"GET /" in seen and b"e2b" not in seen.replace(remote.id.encode(), b"").replace(
            link[4:].encode(), b"")

    assert visit(remote, port=8009).json(502).items() >= {
        "sandboxId": remote.id, "port": 8009, "code": 502,
        "message": "The sandbox is running but port is not open"}.items()
    for method, path in (("POST", "/pause"), ("DELETE", "")):
        assert control(method, f"/sandboxes/{remote.id}{path}").status == 204
        for shown in ({}, traffic(remote)):
            visit(remote, shown).refused(502, 502, "The sandbox was not found")
    output(member.cubby("token", "rm", identify(other.created["trafficAccessToken"])))
    visit(other).refused(403, 403)
    visit(connect(control, other)).refused(502, 502, "not open")


def test_a_websocket_by_that_name(control):
    remote = control.create()
    box = Box(existing=remote.id)
    box.put("talk.py", WEBSOCKET_SERVER)
    served.launch(box, "exec python3 talk.py")
    host = f"8001-{remote.id}.{remote.created['domain']}"

    async def talk():
        async with websockets.connect(f"ws://{host}", host="127.0.0.1", port=PORT,
                                      origin=f"http://{host}", open_timeout=None) as peer:
            await peer.recv()
            await peer.send("hello")
            assert await peer.recv() == "hello"
    asyncio.run(asyncio.wait_for(talk(), PATIENCE))


def test_a_private_sandbox_always_needs_the_header(control, gateway, member):
    remote = serving(control, templateID="open", network={"allowPublicTraffic": False})
    gateway.restart()
    forked, = control("POST", f"/sandboxes/{remote.id}/fork", {}).json(201)
    later = connect(Control(gateway, gateway.token(member)), remote)
    with Client() as client:
        client.call(sandbox=remote.id, **{"pass": {"exposure": "EXPOSURE_PUBLIC"}})
    for each in (remote, later, Remote(control, forked["sandbox"])):
        visit(each).refused(403, 403, TRAFFIC)
        link = each.created["trafficAccessToken"]
        visit(each, domain=f"{link[4:]}.localhost").refused(403, 403, TRAFFIC)
        visit(each, domain="localhost").refused(401, "unauthenticated")
        visit(each, path=f"/?cubby_link={link}", domain="localhost").refused(403, "denied")
        visit(each, {TRAFFIC: "wrong"}).refused(403, 403, TRAFFIC)
    assert visit(remote, traffic(remote)).status == visit(later, traffic(later)).status == 200


def test_under_tls_only_the_spec_opens_a_bare_name(control, gateway, member):
    gateway.serve_tls(*NAMES)
    closed = serving(control)
    public = serving(control, templateID="open", network={"allowPublicTraffic": True})
    assert closed.created["domain"] == f"localhost:{PORT}"
    visit(closed).refused(401, "unauthenticated", TRAFFIC)
    assert visit(closed, traffic(closed)).status == 200
    assert ["Accept", "x"] in visit(public, {"Accept": "x"}).json()["headers"]
    visit(public, port=8002).refused(403, "denied", "open_port")
    visit(public, port=8009).refused(502, 502, "not open")
    link = identify(public.created["trafficAccessToken"])
    assert {r.token for r in Box(existing=public.id).records(operation="connect_port")} == {link}
    public.request("GET", "/health", headers={"X-Access-Token": ""}).refused(401, 401)
    output(member.cubby("token", "rm", link))
    visit(public).refused(401, "unauthenticated")

    # A connect opens nothing that was not created so.
    box = Box(member, template="open")
    visit(connect(control, box)).refused(401, "unauthenticated")
    control("POST", "/sandboxes", {"templateID": "base", "network": {"allowPublicTraffic": True}}
            ).refused(400, 400, "allowPublicTraffic", "public_ports")
    assert len(control("GET", "/v2/sandboxes").json()) == 3


def test_the_domain_follows_the_name_that_was_used(control, gateway):
    def create(host, **body):
        return control("POST", "/sandboxes", {"templateID": "base", **body}, {"Host": host})
    gateway.serve("--origin", "http://cubby.test")
    assert create("cubby.test").json(201)["domain"].endswith(".invalid")
    create("cubby.test", network={"allowPublicTraffic": True}).refused(
        400, 400, "allowPublicTraffic", "--ports-domain")
    gateway.serve("--ports-domain", "ports.test")
    remote = Remote(control, create("cubby.test").json(201))
    assert remote.created["domain"] == remote.created["trafficAccessToken"][4:] + ".ports.test"
    visit(remote).refused(502, 502, "not open")
    visit(remote, domain="a." + remote.created["domain"]).refused(403, "denied", "--origin")


def test_headers_can_name_a_port_and_a_host_the_data_plane(control, gateway):
    remote = serving(control)
    access = {"X-Access-Token": remote.created["envdAccessToken"]}
    assert visit(remote, access, "/health", 49983).status == 204
    visit(remote, {}, "/health", 49983).refused(401, 401)
    visit(remote, {**access, "Origin": "http://example.test"}, "/health", 49983).refused(
        403, "denied")
    visit(remote, port=49983).refused(502, 502, "not open")

    def send(path="/files", **headers):
        return remote.request("POST", path, b"code", {"E2b-Sandbox-Port": "8000", **headers})
    seen = send().json()
    assert (seen["line"], seen["size"]) == ("POST /files HTTP/1.1", 4)
    assert "X-Access-Token" not in dict(seen["headers"])
    page = remote.request("GET", saying(OK + "\r\n<p>"), headers={"E2b-Sandbox-Port": "8000"})
    assert (page.headers["Content-Security-Policy"], page.headers["Cache-Control"]) == (
        "sandbox", "no-store")
    send(Origin="http://example.test").refused(403, "denied")
    send(**{"X-Access-Token": ""}).refused(403, 403)
    send(**{"E2b-Sandbox-Port": "8002"}).refused(403, "denied", "open_port")
    for port in ("", "0", "65536", "80x"):
        send(**{"E2b-Sandbox-Port": port}).refused(400, "invalid_argument", "E2b-Sandbox-Port")


def test_a_signed_url_outlasts_a_restart(control, gateway):
    remote = control.create()
    Box(existing=remote.id).put("a b+c", b"text")
    signature = next(signature for expires in range(1 << 32, 1 << 33) if "+" in (
        signature := sign(remote.created["envdAccessToken"], "a b+c", "read", "user", expires)
    )["value"])
    gateway.restart()
    assert gateway.request("GET", "/files", path="a b+c", username="user",
                           signature=signature["value"],
                           signature_expiration=signature["expires"]).body == b"text"


@pytest.mark.parametrize("package", PACKAGES)
@pytest.mark.parametrize("tls", [False, True])
def test_urls_and_hosts_through_the_sdk(control, gateway, member, package, tls):
    env = {"E2B_API_URL": f"https://cubby.test:{PORT}", "E2B_SANDBOX_URL": "",
           "NODE_EXTRA_CA_CERTS": str(gateway.serve_tls(*NAMES))} if tls else {}
    run_suite(gateway, member, "access", package, **env)
