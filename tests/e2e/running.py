"""A sandbox that stays up while a test looks at it from the host."""

import contextlib
import subprocess
import types

from harness import PATIENCE, children, processes, status


@contextlib.contextmanager
def running(caller, *flags, before="true", after="true", **overrides):
    """Pauses between two scripts. Gives the pids, and `finish()` for the second one's result."""
    others = set(processes("cubby-init"))
    with caller.start_sh(f"{before}\necho up; read; {after}", *flags, stdin=subprocess.PIPE,
                         **overrides) as cli:
        def finish():
            streams = cli.communicate("\n", timeout=PATIENCE)
            return subprocess.CompletedProcess(cli.args, cli.returncode, *streams)
        try:
            assert cli.first_line == "up"
            init, = set(processes("cubby-init")) - others
            yield types.SimpleNamespace(cli=cli, keeper=int(status(init)["PPid"]), init=init,
                                        command=children(init)[0], finish=finish)
        finally:
            cli.kill()
