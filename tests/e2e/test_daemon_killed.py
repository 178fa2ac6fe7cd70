"""cubbyd is killed again and again at random moments, while clients work."""

import collections
import concurrent.futures
import itertools
import os
import random
import threading
import time

from box import Box, code_of, is_alive, shell
from daemon import Client, Refused
from harness import PATIENCE, STATE, eventually

SEED = int(os.environ.get("SEED", 1))
KILLS = int(os.environ.get("KILLS", 40))
BLOCK = 300_000


class Unanswered(Exception):
    pass


def attempt(function, *args, **keywords):
    try:
        return function(*args, **keywords)
    except (OSError, AssertionError) as error:
        if isinstance(error, TimeoutError):
            raise
        time.sleep(0.005)
        raise Unanswered from error


def insist(function, *args, **keywords):
    """For a call that does no harm if it is repeated."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return attempt(function, *args, **keywords)
        except Unanswered:
            assert time.monotonic() < deadline


def block(number):
    return number.to_bytes(4, "big") * (BLOCK // 4)


def upload(box, path, number, append):
    data = block(number)
    if number % 2:
        return box.put(path, data, append=append)
    with box.begin(put={"path": path, "data": data[:8], "more": True, "append": append}) as client:
        client.send(chunk={"data": data[8:BLOCK // 2]})
        return client.call(chunk={"data": data[BLOCK // 2:], "end": True})


class Worker:
    """Works on a sandbox of its own, and checks after each step that no promise is broken."""

    def __init__(self, name, over):
        self.name, self.over, self.random = name, over, random.Random(f"{SEED} {name}")
        self.numbers, self.answered, self.unanswered = itertools.count(1), 0, 0
        self.recorded = collections.Counter()  # (sandbox, operation) that were acknowledged.
        self.create()

    def create(self):
        self.box = Box(existing=insist(Box(existing="none").call, agent=self.name,
                                       create={}).sandbox.id)
        self.recorded[self.box.id, "create"] += 1
        self.files, self.statuses = {}, {}

    def write(self, path, append):
        number = next(self.numbers)
        old = self.files.get(path)
        new = (old or b"" if append else b"") + block(number)
        try:
            attempt(upload, self.box, path, number, append)
            self.recorded[self.box.id, "append" if append else "put"] += 1
            self.files[path] = new
        except Unanswered:
            self.files[path] = insist(self.read, path)
            assert self.files[path] in (old, new)
            raise

    def read(self, path):
        try:
            return self.box.get(path)
        except Refused as refusal:
            assert refusal.code == "file_not_found"

    def put(self):
        self.write("file", False)

    def append(self):
        self.write("log", len(self.files.get("log") or b"") < 8 * BLOCK)

    def command(self):
        status, background = next(self.numbers) % 100, self.random.random() < 0.5
        script = f"echo {status}; sleep 0.01; exit {status}"
        try:
            with attempt(self.box.begin, exec=shell(script, background=background)) as client:
                command = attempt(client.receive).command.id
                self.recorded.update([(self.box.id, "exec"), (self.box.id, "exit")])
                self.statuses[command] = status
                if background:
                    assert insist(self.box.logs, command, follow=True).stdout == b"%d\n" % status
                else:
                    assert attempt(client.answers)[-1].command.exit.exit_code == status
        finally:
            for listed in insist(self.box.commands).values():
                if not listed.HasField("exit"):
                    insist(self.box.wait, listed.id)

    def stop(self):
        attempt(self.box.call, stop={})
        self.recorded[self.box.id, "stop"] += 1

    def check(self):
        assert insist(self.box.export) == {path: data for path, data in self.files.items() if data}
        for command in list(self.statuses)[-16:]:
            assert insist(self.box.wait, command).status == self.statuses[command]

    def replace(self):
        self.check()
        if insist(code_of, self.box.call, destroy={}) == "ok":
            self.recorded[self.box.id, "destroy"] += 1
        assert insist(code_of, self.box.view) == "not_found"
        self.create()

    def work(self):
        while not self.over.is_set():
            try:
                self.random.choice([self.put, self.append, self.command] * 2 +
                                   [self.stop, self.replace])()
                self.answered += 1
            except Unanswered:
                self.unanswered += 1
        self.check()


def test_nothing_that_was_acknowledged_is_lost(limits, storage, daemon):
    limits(f"storage: {storage}, disk: 32MiB")
    witness = Box()
    command = witness.start("sleep 999; exit 9")
    pid, = eventually(lambda: witness.named("sleep"))
    moments, over = random.Random(SEED), threading.Event()
    workers = [Worker(f"agent-{number}", over) for number in range(3)]

    def progress():
        return sum(worker.answered for worker in workers)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        futures = [pool.submit(worker.work) for worker in workers]
        try:
            for _ in range(KILLS):
                # However slow the machine is, some work gets done under each daemon.
                before = progress()
                assert eventually(lambda: progress() > before or any(f.done() for f in futures))
                time.sleep(moments.uniform(0, 0.1))
                assert daemon.kill() == -9
                daemon.start()
        finally:
            over.set()
        for future in futures:
            future.result()
    assert sum(worker.unanswered for worker in workers) > KILLS / 4
    assert is_alive(pid) and not witness.commands()[command].HasField("exit")
    os.kill(pid, 9)
    assert witness.wait(command).status == 9
    with Client() as client:
        client.send(audit={})
        records = [record for answer in client.answers() for record in answer.records]
        living = {witness.id, *(worker.box.id for worker in workers)}
        assert {sandbox.id for sandbox in client.sandboxes()} == living
    found = collections.Counter((record.sandbox, record.operation) for record in records
                                if record.outcome in ("ok", "exited"))
    assert not sum((worker.recorded for worker in workers), collections.Counter()) - found
    ends = [(record.sandbox, record.command) for record in records if record.operation == "exit"]
    assert len(ends) == len(set(ends))
    assert eventually(lambda: {path.name for path in STATE.glob("lasting/*")} == living)
