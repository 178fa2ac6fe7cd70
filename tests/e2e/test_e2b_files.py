"""E2B's files and watches: through its SDKs, and on the wire as the Python SDK has them."""

import base64
import gzip
import hashlib
import random
import signal

import pytest

from api import form
from box import Box, kill
from daemon import Client
from e2b import PACKAGES, Control, Remote, refused, run_suite
from harness import eventually, processes, status

LARGE = random.Random(1).randbytes(1 << 20)
RAW = {"Content-Type": "application/octet-stream"}
GZIP = {**RAW, "Content-Encoding": "gzip"}
WATCH = "filesystem.Filesystem/WatchDir"


@pytest.fixture
def make(gateway, limits, member):
    def make_one(spec="", template=""):
        limits(f"disk: 128MiB, {spec}", template)
        return Control(gateway, gateway.token(member)).create(templateID="default")
    return make_one


@pytest.fixture
def remote(make):
    return make()


def rpc(remote, method, **message):
    return remote.unary("filesystem.Filesystem/" + method, message)


def names(remote, path="."):
    return [entry["name"] for entry in rpc(remote, "ListDir", path=path).json(200)["entries"]]


def upload(remote, body, headers=RAW, **query):
    return remote.request("POST", "/files", body, headers, **query)


def files(*contents, **options):
    return form(*[("file", f"f{i}", data) for i, data in enumerate(contents)], **options)


def watcher(remote, **options):
    return rpc(remote, "CreateWatcher", path=".", **options).json(200)["watcherId"]


def poll_until(remote, watcher_id, name):
    events = []
    assert eventually(lambda: events.extend(
        rpc(remote, "GetWatcherEvents", watcherId=watcher_id).json(200)["events"])
        or name in [event["name"] for event in events])
    return events


@pytest.mark.parametrize("package", PACKAGES)
@pytest.mark.parametrize("suite", ["files", "watch"])
def test_through_the_sdk(gateway, member, suite, package):
    run_suite(gateway, member, suite, package)


def test_downloads(remote):
    upload(remote, LARGE, path="page.html").json(200)
    reply = remote.request("GET", "/files", headers={"Accept-Encoding": "gzip"}, path="page.html")
    assert reply.body == LARGE and reply.headers["Content-Length"] == str(len(LARGE))
    assert reply.headers["Content-Type"] == RAW["Content-Type"]
    assert reply.headers["Content-Disposition"].startswith("attachment")
    assert reply.headers["Content-Security-Policy"].startswith("sandbox")
    for wanted, part in (("5-9", LARGE[5:10]), ("-3", LARGE[-3:]), ("1-", LARGE[1:])):
        reply = remote.request("GET", "/files", None, {"Range": f"bytes={wanted}"},
                               path="page.html")
        assert (reply.status, reply.body) == (206, part)
    refused(remote.request("GET", "/files", path="none"), 404, 404)
    refused(remote.request("GET", "/files"), 400, 400)


def test_forms_as_httpx_makes_them(remote):
    written = upload(remote, **form(("note", None, b"passed over"),
                                    ("file", r"d/a\\b %22é%22", b"1"),
                                    ("file", "~/c", b""))).json(200)
    assert written == [{"name": 'a\\b "é"', "path": '/workspace/d/a\\b "é"', "type": "file"},
                       {"name": "c", "path": "/workspace/c", "type": "file"}]
    assert upload(remote, **files(b"x"), path="named").json(200)[0]["name"] == "named"
    packed = files(b"1", LARGE)
    upload(remote, gzip.compress(packed["body"]), {**GZIP, **packed["headers"]}).json(200)
    assert remote.request("GET", "/files", path="f1").body == LARGE


def test_a_malformed_upload_leaves_no_file(remote):
    whole = files(b"first", LARGE)
    for content in (b"small", LARGE):
        for query in ({}, {"path": "d/named"}):
            for end in (b"", b"--edge", b"--edge\r\n", b"--edgeX\r\n", b"--edge\r\nA: b\r\n\r\n"):
                refused(upload(remote, **files(content, end=end), **query), 400, 400, "form")
        refused(upload(remote, **files(content, b""), path="named"), 400, 400, "one file")
    for body in (b"", b"--edge--", whole["body"][:-9], whole["body"][:5000]):
        refused(upload(remote, body, whole["headers"]), 400, 400, "form")
    refused(upload(remote, **form(("file", "a", b""), ("file", None, b""))), 400, 400, "no name")
    refused(upload(remote, **files(*[b""] * 10001)), 400, 400, "10000")
    for stuffed in (bytes(2 << 20) + b"\r\n" + whole["body"], whole["body"] + bytes(2 << 20)):
        refused(upload(remote, gzip.compress(stuffed), {**GZIP, **whole["headers"]}),
                400, 400, "besides its files")
    refused(upload(remote, b"x", {"Content-Type": "multipart/form-data"}), 400, 400, "boundary")
    refused(upload(remote, b"x"), 400, 400, "`path`")
    refused(upload(remote, b"x", {"Content-Type": "text/plain"}, path="a"), 400, 400)
    refused(upload(remote, b"x", {**RAW, "Content-Encoding": "br"}, path="a"), 400, 400, "Encoding")
    for metadata in ({"X-Metadata-": "1"}, {"X-Metadata-a": "1", "x-metadata-A": "2"},
                     {"X-Metadata-" + "k" * 247: ""}, {f"X-Metadata-{i}": "" for i in range(257)}):
        refused(upload(remote, b"x", {**RAW, **metadata}, path="a"), 400, 400, "key")
    assert names(remote) == []


def test_a_form_too_long_to_rehearse_keeps_its_whole_files(make):
    remote = make("max_transfer: 100MiB")
    refused(upload(remote, **files(LARGE * 65, LARGE, end=b"")), 400, 400, "cut short")
    assert names(remote) == ["f0"]
    assert remote.request("GET", "/files", path="f0").body == LARGE * 65


def test_gzip(make):
    remote = make("max_transfer: 4MiB")
    for data in (b"small", LARGE):
        packed = gzip.compress(data)
        for body in (b"", data, packed[:-1], packed[:15], packed + b"junk", packed + packed[:9],
                     packed[:-8] + bytes(4) + packed[-4:]):
            refused(upload(remote, body, GZIP, path="d/f"), 400, 400, "gzip")
    refused(upload(remote, gzip.compress(bytes(5 << 20)), GZIP, path="f"), 413, 413, "max_transfer")
    assert names(remote) == []
    upload(remote, iter([packed[:3], packed[3:], gzip.compress(b"!")]), GZIP, path="f").json(200)
    assert remote.request("GET", "/files", path="f").body == LARGE + b"!"


def test_signed_uploads_of_any_size(remote):
    def signed(path, **request):
        text = f"{path}:write::{remote.headers['X-Access-Token']}".encode()
        signature = "v1_" + base64.b64encode(hashlib.sha256(text).digest()).decode().rstrip("=")
        return remote.gateway.request("POST", "/files", **request, signature=signature,
                                      **({"path": path} if path else {}))
    for data in (b"", LARGE[:200000], LARGE):
        signed("raw", body=data, headers=RAW).json(200)
        signed("one", **files(data)).json(200)
        signed("", **files(b"x", data)).json(200)
        for path in ("raw", "one", "f1"):
            assert remote.request("GET", "/files", path=path).body == data
    refused(signed("", **files(*[b""] * 101)), 400, 400, "100 files")


def test_rules_limits_and_records_hold(make, member):
    remote = make("", """file_rules: [{path: '*.key', allow: []}, {path: kept, allow: [read]}],
        tools: [{tool: write_file, match: {path: '*.lock'}, action: deny}]""")
    box, polled = Box(member, remote.id), watcher(remote, includeEntry=True)
    box.sh("touch a.key kept")
    refused(remote.request("GET", "/files", path="a.key"), 403, 403)
    for path in ("kept", "a.lock"):
        refused(upload(remote, b"", path=path), 403, 403)
        refused(upload(remote, **form(("file", path, b""))), 403, 403)
        for method in ("MakeDir", "Remove"):
            refused(rpc(remote, method, path=path), 403, "permission_denied")
    refused(rpc(remote, "Stat", path="a.key"), 403, "permission_denied")
    refused(rpc(remote, "Move", source="a.key", destination="b"), 403, "permission_denied")
    assert names(remote) == ["kept"]
    assert {event["name"] for event in poll_until(remote, polled, "kept")} == {"kept"}
    box.run("fallocate -l 100M filler")
    refused(upload(remote, LARGE * 40, path="more"), 507, 507)
    upload(remote, b"abc", path="new").json(200)
    assert [(record.path, record.sha256) for record in box.records()
            if (record.operation, record.outcome) == ("put", "ok")] == [
        ("new", hashlib.sha256(b"abc").hexdigest())]


def test_an_expired_sandbox_is_gone(remote, member):
    upload(remote, b"", path="f").json(200)
    Box(member, remote.id).call(expire={})
    for path in ("f", "none"):
        refused(remote.request("GET", "/files", path=path), 502, 502, "was not found")
        for method in ("Stat", "ListDir", "CreateWatcher"):
            refused(rpc(remote, method, path=path), 502, 502, "was not found")


def test_a_stream_is_kept_alive_until_its_deadline(remote):
    events = remote.stream(WATCH, {"path": "."}, {"Keepalive-Ping-Interval": "1"})
    assert [next(events), next(events)] == [{"start": {}}, {"keepalive": {}}]
    events.close()
    *_, last = remote.stream(WATCH, {"path": "."}, {"Connect-Timeout-Ms": "100"})
    assert last["error"]["code"] == "deadline_exceeded"
    last, = remote.stream(WATCH, {"path": ".", "later": True})
    assert "later" in last["error"]["message"]


def test_a_polled_watch(remote):
    polled = watcher(remote, recursive=True, includeEntry=True)
    assert rpc(remote, "GetWatcherEvents", watcherId=polled).json(200) == {"events": []}
    upload(remote, b"abc", path="f").json(200)
    entry = rpc(remote, "Stat", path="f").json(200)["entry"]
    assert (entry["size"], entry["owner"], entry["type"]) == ("3", "sandbox", "FILE_TYPE_FILE")
    assert poll_until(remote, polled, "f") == [
        {"name": "f", "type": f"EVENT_TYPE_{kind}", "entry": entry} for kind in ("CREATE", "WRITE")]
    upload(remote, **files(*[b""] * 800)).json(200)
    assert len(poll_until(remote, polled, "f799")) == 1600
    assert rpc(remote, "RemoveWatcher", watcherId=polled).json(200) == {}
    for method in ("GetWatcherEvents", "RemoveWatcher"):
        refused(rpc(remote, method, watcherId=polled), 404, "not_found", "watcher")
    refused(rpc(remote, "CreateWatcher", path="none"), 404, "not_found")
    rpc(remote, "MakeDir", path="d").json(200)
    polled = rpc(remote, "CreateWatcher", path="d").json(200)["watcherId"]
    rpc(remote, "Remove", path="d").json(200)
    assert poll_until(remote, polled, ".") == [{"name": ".", "type": "EVENT_TYPE_REMOVE"}]
    rpc(remote, "RemoveWatcher", watcherId=polled).json(200)


def test_a_watcher_is_for_one_token_and_sandbox(remote, neighbour):
    def with_token(token, sandbox=remote.id):
        return Remote(remote.control, {"sandboxID": sandbox, "envdAccessToken": token})
    key, other = remote.control.key, remote.control.create(templateID="default")
    polled = watcher(with_token(key))
    for method in ("GetWatcherEvents", "RemoveWatcher"):
        for stranger in (remote, with_token(key, other.id)):
            refused(rpc(stranger, method, watcherId=polled), 404, "not_found")
        refused(rpc(with_token(key), method, watcherId="0" * 32), 404, "not_found")
        refused(rpc(with_token(remote.gateway.token(neighbour)), method, watcherId=polled),
                502, 502)
    rpc(with_token(key), "GetWatcherEvents", watcherId=polled).json(200)
    with Client() as client:
        client.call(remove_token=client.call(token=key, whoami={}).token.id)
    assert rpc(with_token(key), "GetWatcherEvents", watcherId=polled).status == 401


def test_watchers_are_bounded_and_end_with_their_sandbox(remote):
    def threads():
        return int(status(gateway)["Threads"])
    gateway, = processes("cubby-gateway")
    ids = [watcher(remote) for _ in range(32)]
    refused(rpc(remote, "CreateWatcher", path="."), 429, "resource_exhausted", "32")
    rpc(remote, "RemoveWatcher", watcherId=ids[0]).json(200)
    watcher(remote)
    assert threads() > 32
    assert remote.control("DELETE", f"/sandboxes/{remote.id}").status == 204
    assert eventually(lambda: threads() < 10)
    refused(rpc(remote, "GetWatcherEvents", watcherId=ids[1]), 502, 502, "was not found")


def test_lost_events_are_an_error(remote, member):
    box, polled = Box(member, remote.id), watcher(remote)
    events = remote.stream(WATCH, {"path": "."})
    assert next(events) == {"start": {}}
    with open("/proc/sys/fs/inotify/max_queued_events") as setting:
        count = int(setting.read()) + 4096
    box.sh("touch a b")
    workers = box.helpers("cubby-files")
    kill(*workers, number=signal.SIGSTOP)
    try:
        box.sh(f"python3 -c 'import os\nfor i in range({count}): os.utime(\"ab\"[i % 2])'")
    finally:
        kill(*workers, number=signal.SIGCONT)
    *_, last = events
    assert last["error"]["code"] == "data_loss"
    reply = eventually(lambda: (
        reply := rpc(remote, "GetWatcherEvents", watcherId=polled)).status != 200 and reply)
    refused(reply, 500, "data_loss", "lost")
    rpc(remote, "RemoveWatcher", watcherId=polled).json(200)
