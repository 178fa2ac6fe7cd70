"""One sandbox's life, from creation to its end, chosen by the seed and its number alone."""

import contextlib
import hashlib
import io
import random
import tarfile
import time

from clients import ByHttp, BySocket, Missing
from harness import PATIENCE, output
from neighbours import GREETING, PORT

TEMPLATES = ["memory"] * 4 + ["disk"] * 2 + ["memory-online", "disk-online"]
SIZES = [2, 100, 5000, 70_000, 600_000]
HANG_UPS = 0.15


class Tenant:
    def __init__(self, gateway, caller):
        self.caller, self.socket, self.http = caller, BySocket(caller), ByHttp(gateway, caller)


def expect(got, wanted):
    assert got == wanted, f"got {got!r:.300}, wanted {wanted!r:.300}"


class Life:
    def __init__(self, seed, number, tenants):
        self.random, self.name = random.Random(f"{seed} {number}"), f"life-{number}"
        self.tenant, self.template = self.random.choice(tenants), self.random.choice(TEMPLATES)
        self.steps, self.box, self.content = [], None, None

    def __str__(self):
        return f"{self.name} ({self.template}, {self.box}): {', '.join(self.steps)}"

    def live(self):
        self.random.choices([self.run_by_command, self.run_by_http, self.lasting], [4, 1, 5])[0]()

    def pause(self, step):
        """Notes a step. Returns the seconds after which its client hangs up, or None."""
        hangs_up = self.random.random() < HANG_UPS
        self.steps.append(step + " hung up" * hangs_up)
        return 0.05 * self.random.random() ** 3 if hangs_up else None

    def begin(self, step):
        """The same for a step that either client can take, which is returned too."""
        way = self.random.choice(["socket", "http"])
        return getattr(self.tenant, way), self.pause(f"{step} by {way}")

    def command(self, script, printed, hang_up):
        """Its words, and what they print. One whose client will go does not end by itself."""
        if self.template.endswith("online"):
            script += f"; head -n 1 </dev/tcp/host.cubby.internal/{PORT}"
            printed += GREETING
        return ["bash", "-c", script + "; sleep 500" * (hang_up is not None)], printed

    def run_by_command(self):
        hang_up = self.pause("cubby run")
        argv, printed = self.command(f"echo {self.name} | tee file", self.name + "\n", hang_up)
        words = ["run", "-t", self.template, "--", *argv]
        if hang_up is None:
            return expect(output(self.tenant.caller.cubby(*words)), printed)
        with self.tenant.caller.start(*words) as process:
            time.sleep(hang_up)
            process.kill()
            process.wait(PATIENCE)

    def run_by_http(self):
        hang_up = self.pause("run by http")
        argv, printed = self.command(f"echo {self.name} | tee file", self.name + "\n", hang_up)
        if result := self.tenant.http.run(self.template, argv, hang_up):
            expect(result, ("exited", 0, printed))

    def lasting(self):
        client, hang_up = self.begin("create")
        self.box = (client.create(self.template, self.name, hang_up)
                    or client.create(self.template, self.name))
        snapshot = None
        try:
            self.content = self.random.randbytes(self.random.choice(SIZES))
            self.tenant.socket.put(self.box, "file", self.content)
            steps = [self.put, self.exec, self.exec, self.get, self.export, self.stop]
            for step in self.random.sample(steps, self.random.randint(1, 4)):
                step(*self.begin(step.__name__))
            if self.random.random() < 0.1:
                snapshot = self.begin("snapshot")
                snapshot[0].snapshot(self.box, self.name, snapshot[1])
        finally:
            self.destroy(*self.begin("destroy"))
        if snapshot:
            with contextlib.suppress(*[Missing] * (snapshot[1] is not None)):
                snapshot[0].remove_snapshot(self.name)

    def put(self, client, hang_up):
        content = self.random.randbytes(self.random.choice(SIZES))
        client.put(self.box, "file", content, hang_up)
        if hang_up is None:
            self.content = content
        self.get(client, None)

    def exec(self, client, hang_up):
        digest = hashlib.sha256(self.content).hexdigest()
        argv, printed = self.command("sha256sum file", f"{digest}  file\n", hang_up)
        if result := client.exec(self.box, argv, hang_up):
            expect(result, ("exited", 0, printed))

    def get(self, client, hang_up):
        content = client.get(self.box, "file", hang_up)
        if hang_up is None:
            expect(content, self.content)

    def export(self, client, hang_up):
        packed = client.export(self.box, hang_up)
        if hang_up is None:
            with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
                expect([archive.extractfile(entry).read() for entry in archive if entry.isfile()],
                       [self.content])

    def stop(self, client, hang_up):
        client.stop(self.box, hang_up)
        if hang_up is not None:
            client.stop(self.box)  # Or the first might end the next step's command.

    def destroy(self, client, hang_up):
        client.destroy(self.box, hang_up)
        if hang_up is not None:
            with contextlib.suppress(Missing):
                client.destroy(self.box)
