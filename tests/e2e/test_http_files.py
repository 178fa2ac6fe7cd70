"""Files and archives over HTTP."""

import hashlib
import io
import random
import tarfile
import urllib.parse
import zipfile

import pytest

from api import Api, form
from harness import eventually, processes, status

LARGE = random.Random(1).randbytes(3 << 20)
PAST_BUFFERS = bytes(36 << 20)  # Once this is sent, the gateway has passed some of it on.
AS_TAR = {"Content-Type": "application/x-tar"}


@pytest.fixture
def api(gateway, limits, member):
    limits("storage: memory, max_transfer: 40MiB, max_export: 8MiB")
    return Api(gateway, gateway.token(member))


def names(api, box):
    return [entry["path"] for entry in api.items("listFiles", box, depth=9)]


def peak_memory():
    pid, = processes("cubby-gateway")
    return int(status(pid)["VmHWM"].split()[0]) << 10


def test_bytes_go_both_ways_in_bounded_memory(api):
    box = api.create()
    before = peak_memory()
    for size in (0, 1, 65536, 65537, 262144, 262145, 36 << 20):
        data = (LARGE * 12)[:size]
        for body in (data, iter([data[:7], data[7:]])):
            entry = api("putFile", box, path="数据 é.txt", body=body).json()
            assert (entry["name"], entry["size"]) == ("数据 é.txt", size)
            assert entry["sha256"] == hashlib.sha256(data).hexdigest()
        assert api("getFile", box, path="数据 é.txt").body == data
    assert peak_memory() - before < 24 << 20
    entry = api("putFile", box, path="run", body=b"a", mode="755", sync="true").json()
    assert entry["mode"] == 0o755
    assert api("putFile", box, path="run", body=b"b", append="true").json()["size"] == 2
    api("putFile", box, path="run", mode="999").refused(400, "invalid_argument", "octal")
    for body in (LARGE * 14, iter([LARGE] * 14)):
        api("putFile", box, path="run", body=body).refused(413, "transfer_too_large")
    api("putFile", box, path="../out", body=LARGE).refused(400, "invalid_path")
    api("getFile", box, path=".").refused(400, "invalid_path")
    assert api("headFile", box, path=".").status == 400
    api("getFile", box, path="none").refused(404, "file_not_found")
    assert api("getFile", box, path="run").body == b"ab"


def test_a_file_cannot_act_in_a_browser(api):
    box, name = api.create(), 'a";\r\nSet-Cookie: é=\\.html'
    api("putFile", box, path=name, body=b"<script>").json()
    for reply in (api("getFile", box, path=name), api("headFile", box, path=name)):
        assert reply.headers["Content-Type"] == "application/octet-stream"
        assert reply.headers.get_all("X-Content-Type-Options") == ["nosniff"]
        assert reply.headers["Content-Security-Policy"].startswith("sandbox;")
        quoted = urllib.parse.quote(name)
        assert reply.headers["Content-Disposition"] == \
            f"attachment; filename=\"{quoted}\"; filename*=UTF-8''{quoted}"


def test_ranges(api):
    box, size = api.create(), len(LARGE)
    api("putFile", box, path="f", body=LARGE).json()
    api.sh(box, "touch empty; truncate -s 5G huge; printf end >>huge")
    for operation in ("getFile", "headFile"):
        def get(wanted, path="f", **headers):
            return api(operation, box, path=path, headers={"Range": wanted, **headers})
        for wanted, first, last in [("0-0", 0, 0), ("5-9", 5, 9), ("7-", 7, size - 1),
                                    ("-3", size - 3, size - 1), ("-" + "9" * 30, 0, size - 1),
                                    (f"{size - 1}-{size * 9}", size - 1, size - 1)]:
            reply = get("bytes=" + wanted)
            assert (reply.status, reply.headers["Content-Range"], reply.headers["Content-Length"]) \
                == (206, f"bytes {first}-{last}/{size}", str(last - first + 1))
            assert operation == "headFile" or reply.body == LARGE[first:last + 1]
        for wanted in (f"{size}-", "-0", "9" * 30 + "-"):
            reply = get("bytes=" + wanted)
            assert (reply.status, reply.headers["Content-Range"]) == (416, f"bytes */{size}")
        for reply in (get("bytes=0-1,5-6"), get("bytes=5-1"), get("lines=1-2"),
                      get("bytes=0-1", **{"If-Range": '"old"'})):
            assert (reply.status, reply.headers["Content-Length"]) == (200, str(size))
        assert (get("bytes=-5", "empty").status, get("bytes=0-", "empty").status) == (200, 416)
    assert api("getFile", box, path="huge", headers={"Range": "bytes=-3"}).body == b"end"
    api("getFile", box, path="huge").refused(413, "transfer_too_large")


def test_forms_and_broken_transfers(api, gateway, member):
    box = api.create()
    tricky = b"\r\n--edg\r\n--" + LARGE + b"\r"
    assert api("uploadFiles", box, path="f", **form(("file", "x", tricky))).json()["path"] == "f"
    two = form(("a", "1;%22", b""), ("b", "2", LARGE))
    page = api("uploadFiles", box, path="in/", **two).json()
    assert [(one["path"], one["size"]) for one in page["items"]] == [('in/1;"', 0),
                                                                     ("in/2", len(LARGE))]
    member.write({"é.txt": "by curl"})
    member.host("curl", "-H", f"Authorization: Bearer {api.token}", "-F", "file=@é.txt",
                f"{gateway.url}/v1/sandboxes/{box}/files")
    assert api("getFile", box, path="é.txt").body == b"by curl"
    before = names(api, box)
    for content in (b"new", LARGE):
        one = ("file", "f", content)
        for path in ("", "f"):
            api("uploadFiles", box, path=path, **form(one, end=b"--ed")).refused(
                400, "invalid_argument", "cut short")
        api("uploadFiles", box, path="f", **form(one, one)).refused(400, "invalid_argument", "'/'")
    for content in (b"new", PAST_BUFFERS):
        with api.begin("putFile", box, path="f", body=content,
                       headers={"Content-Length": str(len(content) + 1)}):
            pass
    assert eventually(lambda: api.items("listAudit", operation="put", outcome="unavailable")[3:])
    api("uploadFiles", box, **form(("f", "../out", b""))).refused(400, "invalid_path")
    api("uploadFiles", box, **form(("path", None, b"f"))).refused(400, "invalid_argument", "query")
    api("uploadFiles", box, **form()).refused(400, "invalid_argument", "no file")
    api("uploadFiles", box, path="f", body=b"raw").refused(400, "invalid_argument", "PUT")
    with api.begin("getFile", box, path="f") as connection:
        assert connection.getresponse().read(2) == b"\r\n"
    assert api.sh(box, "true")["exit_code"] == 0
    assert names(api, box) == before and api("getFile", box, path="f").body == tricky


def test_archives_in_and_out(api):
    box = api.create()
    api("putFile", box, path="large", body=LARGE).json()
    api.sh(box, "printf '#!/bin/sh\\necho ran' >go; chmod 755 go; ln -s go link; git init -q; "
                "git add go link; git -c user.name=a -c user.email=a@b commit -qm a; "
                "mkdir sub; touch sub/{a,b.log}; mkfifo pipe")
    exported = api("exportSandbox", box, format="tar", excludes=["sub"])
    assert "pipe" in exported.headers["Cubby-Notice"]
    packed = exported.body
    for upload in ({"body": packed + bytes(2 << 20), "headers": AS_TAR, "shared": "copy"},
                   form(("request", None, b'{"shared": "copy"}'), ("archive", "a", packed))):
        copy = api("createSandbox", **upload).json(201)["id"]
        assert api.sh("copy", "./link; git status --porcelain")["stdout"] == "ran\n?? large\n"
        again = api("createSandbox", **upload)
        assert again.json()["id"] == copy
        assert "nothing was imported" in again.headers["Cubby-Notice"]
        api("destroySandbox", copy)
    part = api("exportSandbox", box, format="zip", path="sub", excludes=["*.log"]).body
    assert [name for name in zipfile.ZipFile(io.BytesIO(part)).namelist() if name[-1] != "/"] == [
        "sub/a"]
    for upload in ({"body": b"junk" * 999999, "headers": AS_TAR},
                   {"body": packed[:1 << 20], "headers": AS_TAR},
                   form(("archive", "a", packed), end=b""),
                   form(("archive", "a", packed), ("request", None, b"{}"))):
        api("createSandbox", **upload).refused(400, "invalid_argument")
    with api.begin("createSandbox", body=packed + PAST_BUFFERS,
                   headers={**AS_TAR, "Content-Length": str(1 << 30)}):
        pass
    assert eventually(lambda: api.items("listAudit", operation="create")[7:])
    assert [one["id"] for one in api.items("listSandboxes")] == [box]

    api.sh(box, "cat large large large >larger")
    api("collectSandbox", box).refused(413, "export_too_large")
    api.sh(box, "rm larger")
    with api.begin("collectSandbox", box) as connection:
        assert connection.getresponse().status == 200
    assert api("getSandbox", box).json()["state"] == "expired"
    with tarfile.open(fileobj=io.BytesIO(api("collectSandbox", box).body)) as archive:
        assert archive.extractfile("large").read() == LARGE
