"""One seeded sequence: who acts, on what, and whether cubbyd answers as the model does."""

import contextlib
import random

from daemon import Client, Refused, records
from model.state import USERS, Actor, World

STEPS = {}  # {function: weight}


def step(weight):
    def register(function):
        STEPS[function] = weight
        return function
    return register


class Over(Exception):
    """The step was rightly refused, or had nothing to act on. The model stays as it was."""


def when(condition, *codes):
    return set(codes) if condition else set()


def same(got, expected):
    assert got == expected, f"cubbyd has {got!r}, and the model {expected!r}"


def gather(answers, field):
    return [item for answer in answers for item in getattr(answer, field)]


class Sequence:
    def __init__(self, seed, daemon, callers):
        self.seed, self.daemon, self.callers = seed, daemon, callers
        self.random, self.world = random.Random(seed), World()
        self.lines, self.labels, self.reached = [], {}, set()
        self.who = self.name = None
        self.last_record = max((record.id for record in records()), default=0)

    def play(self, count):
        steps = sorted(STEPS, key=lambda function: function.__name__)
        for function in self.random.choices(steps, [STEPS[one] for one in steps], k=count):
            self.take(function, self.pick_actor())

    def take(self, function, who):
        self.who, self.name = who, function.__name__
        with contextlib.suppress(Over):
            function(self)

    def story(self):
        text = "\n".join(f"{number:4} {line}" for number, line in enumerate(self.lines, 1))
        return self.labelled(text)

    def labelled(self, text):
        for real, label in self.labels.items():
            text = text.replace(real, label)
        return text

    def label(self, kind, real):
        assert real and real not in self.labels, f"{real!r} is not a new id"
        self.labels[real] = f"{kind}{len(self.labels)}"
        self.lines[-1] += f" {real}"
        return real

    def chance(self, share):
        return self.random.random() < share

    def pick(self, *choices):
        return self.random.choice(choices)

    def mostly(self, likely, everything):
        """One of `likely`, but now and then one of `everything`."""
        choices = likely if self.chance(0.88) else everything
        if not choices:
            raise Over
        return self.random.choice(choices)

    def pick_actor(self):
        tokens = self.world.tokens
        if tokens and self.chance(0.25):
            return self.mostly([token for token in tokens if token.valid] or tokens, tokens)
        tenant = self.pick("acme", "acme", "beta", "beta", "root")
        if self.chance(0.1):
            return Actor(tenant, names=tenant)
        return Actor(tenant, user=tenant)

    def pick_box(self, wanted=lambda box: box.live):
        reached = [box for box in self.world.boxes if self.who.reaches(box)]
        likely = [box for box in reached if wanted(box)]
        return self.mostly(likely if likely and self.chance(0.85) else reached, self.world.boxes)

    def client_of(self, user):
        return Client(self.callers[user])

    def call(self, refusals=(), roles=USERS, confined=True, **call):
        """
        Makes the call, and returns its answers if the model has no reason to refuse it. The manual
        gives no order among reasons, so any of `refusals` will do; but who is calling comes first.
        """
        who = self.who
        if not who.valid:
            refusals = {"unauthenticated"}
        elif who.role not in roles or (who.box and not confined):
            refusals = {"denied"} | (set(refusals) & {"not_found"})
        outcome, message, answers = "ok", "", None
        self.lines.append(f"{who.id or who.user} {who.names} {repr(call)[:200]}")
        with self.client_of(who.user) as client:
            client.send(token=who.secret, tenant=who.names, **call)
            try:
                answers = client.answers()
            except Refused as refusal:
                outcome, message = refusal.code, refusal.message
        self.lines[-1] += f" -> {outcome}"
        assert outcome in (refusals or {"ok"}), (
            f"cubbyd says {outcome} ({message}), and the model {sorted(refusals) or 'ok'}")
        assert "/var/lib" not in message or who.user == "root", message
        if len(refusals) <= 1:
            self.reached.add((self.name, outcome))
        if refusals:
            raise Over
        return answers

    def call_on(self, box, refusals=(), **call):
        """Whoever may not reach the sandbox learns nothing else of it."""
        by_name = box.shared and box.live and box.tenant == self.who.tenant and self.chance(0.5)
        return self.call(refusals if self.who.reaches(box) else {"not_found"},
                         sandbox=box.shared if by_name else box.id, **call)

    def record(self, tenant, *operations):
        self.world.trail.update((tenant, operation) for operation in operations)
