"""An agent's round on docs/demo/project. Usage: example.py PROJECT.tar RESULT.tar.gz"""

import io
import sys

from cubby import Cubby


def main(project: str, result: str) -> int:
    """Adds a test to the project, runs them all, and brings the workspace back."""
    cubby = Cubby(agent="example")
    with open(project, "rb") as archive:
        box = cubby.create(archive=archive)

    check = cubby.get(box, "check").replace(b'expect "" ""', b'expect "" ""\nexpect "a a" "2 a"')
    cubby.put(box, "check", io.BytesIO(check))
    tests = cubby.follow(box, cubby.start(box, ["make", "-s", "test"]))
    counts = cubby.run(box, ["./wordcount"], stdin=io.BytesIO(b"to be or not to be"))
    sys.stdout.buffer.write(tests.stdout + tests.stderr + counts.stdout)

    cubby.extend(box, seconds=600)
    with open(result, "wb") as out:
        cubby.destroy(box, out)
    return tests.exit.exit_code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
