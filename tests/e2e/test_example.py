"""docs/example.md, as it is written."""

import re
import shutil

import images
from harness import TOP, output
from minio import REGION, minio, s3  # noqa: F401


def test_ten_forks_write_their_reports(root, daemon, world, web, s3):  # noqa: F811
    root.write({
        "package/DEBIAN/control": "Package: bzip2\nVersion: 1\nArchitecture: all\n"
                                  "Maintainer: Nobody <nobody@example.com>\nDescription: Packs\n",
        "etc/apt/sources.list": "deb [trusted=yes] http://allowed.test/example ./\n"})
    output(root.host("install", "-D", shutil.which("bzip2"), "package/usr/bin/bzip2"))
    images.make_mirror(root.folder / "package", web.files / "example")
    output(root.host("sh", "-ec", "cp $0 debian.tar; tar -rf debian.tar ./etc/apt/sources.list",
                     images.DEBIAN))
    script = "".join(re.findall(r"```sh\n(.*?)```", (TOP / "docs/example.md").read_text(), re.S))
    said = output(root.host("sh", "-ec", script, env={
        "IMAGE": "debian.tar", "ENDPOINT": s3.server.endpoint, "REGION": REGION, "BUCKET": s3.name,
        "KEY": s3.server.key, "SECRET": s3.server.secret}))
    assert said.splitlines()[-10:] == [f"report {n} matches" for n in range(1, 11)]
    for n in range(1, 11):
        assert re.fullmatch(rb"%d0000 lines, \d{5,} bytes packed\n" % n, s3.get(f"reports/{n}.txt"))
