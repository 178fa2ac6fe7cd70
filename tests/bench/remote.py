"""Imports by URL beside curl and tar, and buckets beside a plain s3fs, all from a local MinIO."""

import contextlib
import json
import os
import subprocess
import time
from pathlib import Path
from typing import Iterator

import daemon
from storage import cubby
from timing import CUBBY, SCRATCH, heading, interleave, row, timed
from transfer import TAR, fresh_filesystem, make_tree

ENDPOINT, KEY, SECRET = "http://127.0.0.1:9000", "bench-key", "bench-secret"
JOBS = {"write 256 MiB": "head -c 256M /dev/zero >large",
        "read 256 MiB": "cat large >/dev/null",
        "write 100 small files": "for n in $(seq 100); do echo $n >small.$n; done"}


def put(path: str, *options: object) -> bool:
    return subprocess.run(["curl", "-fs", "-X", "PUT", "--aws-sigv4", "aws:amz:us-east-1:s3", "-u",
                           f"{KEY}:{SECRET}", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD",
                           *map(str, options), f"{ENDPOINT}/{path}"]).returncode == 0


@contextlib.contextmanager
def serving(*argv: object, **environment: str) -> Iterator[None]:
    with subprocess.Popen(list(map(str, argv)), env={"HOME": str(SCRATCH), **environment},
                          stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            yield
        finally:
            server.terminate()


def compare_imports() -> None:
    archive, url = SCRATCH / "remote.tar.gz", f"{ENDPOINT}/bench/tree.tar.gz"
    timed(TAR, "-czf", archive, "-C", make_tree(SCRATCH / "remote", 10_000, 4000), ".")
    public = {"Version": "2012-10-17", "Statement": [{
        "Effect": "Allow", "Principal": "*", "Action": "s3:GetObject",
        "Resource": "arn:aws:s3:::bench/tree.tar.gz"}]}
    assert put("bench/tree.tar.gz", "-T", archive)
    assert put("bench?policy=", "-d", json.dumps(public))

    def with_curl() -> float:
        with fresh_filesystem("disk") as place:
            return timed("/bin/sh", "-c", f"curl -fs {url} | tar --no-same-owner -xz -C {place}")

    times = interleave({"curl": with_curl, "cubby": lambda: timed(
        CUBBY, "run", "-t", "wide-disk", "--in", url, "--", "true")}, 7)
    row("import 10,000 files by URL", "`curl` into `tar xz`", times["curl"], times["cubby"])


def compare_buckets() -> None:
    place, template = SCRATCH / "s3fs", SCRATCH / "template.yaml"
    place.mkdir()
    subprocess.run([CUBBY, "credential", "add", "store", "--endpoint", ENDPOINT], check=True,
                   input=f"{KEY}:{SECRET}", text=True, stdout=subprocess.DEVNULL)
    template.write_text("{spec: wide-disk, environment: host, mounts: ["
                        "{credential: store, bucket: bench, target: /data, writable: true}]}")
    cubby("template", "add", "bucket", template)
    box = cubby("create", "-t", "bucket")
    with serving("/usr/bin/s3fs", "bench", place, "-f", "-o",
                 f"url={ENDPOINT},use_path_request_style,tmpdir={SCRATCH}",
                 AWSACCESSKEYID=KEY, AWSSECRETACCESSKEY=SECRET):
        while not os.path.ismount(place):
            time.sleep(0.05)
        for name, job in JOBS.items():
            times = interleave({
                "s3fs": lambda: timed("/bin/sh", "-ec", f"cd {place}; {job}"),
                "cubby": lambda: timed(CUBBY, "exec", box, "--", "sh", "-ec", f"cd /data; {job}"),
            }, 3)
            row(f"bucket: {name}", "s3fs, unconfined", times["s3fs"], times["cubby"])


def run() -> None:
    program = Path(os.environ.get("BUILD", "build")) / "minio"
    with daemon.running(), serving(
            program, "server", "--quiet", "--address", "127.0.0.1:9000", SCRATCH / "objects",
            MINIO_ROOT_USER=KEY, MINIO_ROOT_PASSWORD=SECRET, MINIO_UPDATE="off",
            MINIO_BROWSER="off", MINIO_CALLHOME_ENABLE="off"):
        assert put("bench", "--retry", 20, "--retry-delay", 1, "--retry-all-errors")
        heading("From a server on loopback")
        compare_imports()
        compare_buckets()
