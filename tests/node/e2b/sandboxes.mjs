// A sandbox's life: create, connect, info, list, time-outs, pause, fork and kill.
import assert from "node:assert/strict";
import test from "node:test";
import { create, eventually, failure, newest, sdk, sh } from "./sdk.mjs";

const { Sandbox } = sdk;
const MINUTE = 60_000, HOUR = 60 * MINUTE;
const gone = failure("SandboxNotFoundError");
const notRunning = /paused|not running/;
const state = async (sandbox) => (await sandbox.getInfo()).state;

async function span(sandbox) {
  const info = await sandbox.getInfo();
  return info.endAt - info.startedAt;
}

// Fails unless `action` has the sandbox end `ms` after some moment while it ran.
async function endsIn(ms, sandbox, action) {
  const before = Date.now();
  await action();
  const after = Date.now(), start = (await sandbox.getInfo()).endAt - ms;
  assert.ok(before - 2 <= start && start <= after + 2, `${before} ${start} ${after}`);
}

async function listed(options) {
  const pages = Sandbox.list(options), ids = [];
  while (pages.hasNext) ids.push(...(await pages.nextItems()).map((info) => info.sandboxId));
  return ids;
}

async function sleeps(sandbox) {
  return (await sh(sandbox, "cat /proc/[0-9]*/comm; true")).includes("sleep");
}

async function leaveSleeper(sandbox) {
  await sh(sandbox, "echo kept >note; sleep 1000 >/dev/null 2>&1 &");
  await eventually(() => sleeps(sandbox));
}

test("create and info", async (t) => {
  const metadata = { owner: "zoë", "a b": "x\ny", empty: "" };
  const sandbox = await create(t, { metadata, envs: { GREETING: "a=b c" }, timeoutMs: HOUR });
  const info = await Sandbox.getInfo(sandbox.sandboxId);
  assert.deepEqual(info, await sandbox.getInfo());
  assert.deepEqual(info.metadata, (await Sandbox.getFullInfo(sandbox.sandboxId)).metadata);
  assert.deepEqual([info.sandboxId, info.templateId, info.name, info.state, info.metadata],
    [sandbox.sandboxId, "base", "base", "running", metadata]);
  assert.deepEqual([info.cpuCount, info.memoryMB, info.endAt - info.startedAt], [1, 1024, HOUR]);
  assert.deepEqual(info.lifecycle, { onTimeout: "kill", autoResume: false });
  assert.equal(await sh(sandbox, "echo $GREETING"), "a=b c\n");
  assert.equal(await sandbox.isRunning(), true);
});

test("templates", async (t) => {
  const sandbox = await create(t, "default", { secure: false, allowInternetAccess: true });
  assert.equal((await sandbox.getInfo()).templateId, "default");
  assert.equal((await (await create(t, { template: "online" })).getInfo()).templateId, "online");
  await assert.rejects(Sandbox.create("nonesuch"),
    failure("SandboxError", "404", '"nonesuch"', "base", "docs/e2b.md"));
  await assert.rejects(Sandbox.create("base:v1"), failure("SandboxError", "404", "no tag"));
});

test("options that are refused", async () => {
  for (const [word, options] of Object.entries({
    "support mcp": { mcp: { exa: { apiKey: "k" } } },
    "support iam": { iam: { tokens: { aws: { audience: "a", tokenType: "JWT-SVID" } } } },
    "support volumeMounts": { volumeMounts: { "/data": "data" } },
    "max_lifetime of 1d": { timeoutMs: 25 * HOUR },
    "64 KiB": { metadata: { big: "x".repeat(70_000) } },
    "NAME=value": { envs: { "no name": "x" } },
  })) await assert.rejects(Sandbox.create(options), failure("SandboxError", word));
  assert.deepEqual(await listed(), []);
});

if (newest) test("an idempotency key", async (t) => {
  const options = { idempotencyKey: "once", metadata: { a: "1", b: "2" } };
  const sandbox = await create(t, options);
  const again = await Sandbox.create({ ...options, metadata: { b: "2", a: "1" } });
  assert.equal(again.sandboxId, sandbox.sandboxId);
  await assert.rejects(Sandbox.create({ ...options, metadata: { a: "2" } }),
    failure("SandboxError", "another request"));
  await assert.rejects(Sandbox.create({ ...options, network: { allowPublicTraffic: false } }),
    failure("SandboxError", "another request"));
  assert.equal(await sandbox.isRunning(), true);
});

test("setTimeout and connect", async (t) => {
  const sandbox = await create(t), id = sandbox.sandboxId;
  assert.equal(await span(sandbox), 5 * MINUTE);
  await endsIn(HOUR, sandbox, () => sandbox.setTimeout(HOUR));
  await endsIn(2 * MINUTE, sandbox, () => Sandbox.setTimeout(id, 2 * MINUTE));
  await endsIn(5 * MINUTE, sandbox, () => sandbox.connect());
  await endsIn(2 * HOUR, sandbox, () => Sandbox.connect(id, { timeoutMs: 2 * HOUR }));
  const before = await span(sandbox), again = await Sandbox.connect(id, { timeoutMs: MINUTE });
  assert.equal(await sh(again, "echo here"), "here\n");
  await assert.rejects(sandbox.setTimeout(25 * HOUR), failure("SandboxError", "max_lifetime"));
  await assert.rejects(sandbox.connect({ timeoutMs: 25 * HOUR }),
    failure("SandboxError", "max_lifetime"));
  assert.equal(await span(sandbox), before);
});

for (const [how, end] of Object.entries({
  killed: async (sandbox) => assert.equal(await Sandbox.kill(sandbox.sandboxId), true),
  "timed out": (sandbox) => sandbox.setTimeout(1000),
})) test(`a sandbox that was ${how}`, async (t) => {
  const sandbox = await create(t);
  await end(sandbox);
  await eventually(async () => !await sandbox.isRunning());
  for (const method of ["getInfo", "connect", "pause", "fork"]) {
    await assert.rejects(sandbox[method](), gone);
  }
  await assert.rejects(sandbox.setTimeout(MINUTE), gone);
  assert.deepEqual(await listed(), []);
  assert.equal(await sandbox.kill(), false);
});

test("pause and resume", async (t) => {
  const sandbox = await create(t);
  await leaveSleeper(sandbox);
  assert.equal(await sandbox.pause(), true);
  assert.equal(await Sandbox.betaPause(sandbox.sandboxId), false);
  assert.deepEqual([await state(sandbox), await sandbox.isRunning(), await span(sandbox)],
    ["paused", false, 24 * HOUR]);
  await assert.rejects(sh(sandbox, "true"), notRunning);
  await assert.rejects(sandbox.setTimeout(MINUTE), failure("SandboxError", "paused"));
  await endsIn(10 * MINUTE, sandbox, () => sandbox.connect({ timeoutMs: 10 * MINUTE }));
  assert.deepEqual([await state(sandbox), await sleeps(sandbox)], ["running", true]);
  assert.equal(await sandbox.betaPause(), true);
  assert.equal(await sandbox.kill(), true);
});

const noMemory = newest ? { mode: "filesystem" } : { keepMemory: false };

for (const [name, [pause, resume]] of Object.entries({
  "a pause without memory": [noMemory, {}],
  ...newest && { "a resume by reboot": [{}, { onResume: "reboot" }] },
})) test(name, async (t) => {
  const sandbox = await create(t);
  await leaveSleeper(sandbox);
  assert.equal(await sleeps(await sandbox.connect(resume)), true);
  await Sandbox.pause(sandbox.sandboxId, pause);
  assert.equal(await state(sandbox), "paused");
  await sandbox.connect(resume);
  assert.deepEqual([await sleeps(sandbox), await sh(sandbox, "cat note")], [false, "kept\n"]);
});

for (const [name, lifecycle] of Object.entries({
  "pause": { onTimeout: "pause" },
  "pause without memory": { onTimeout: { action: "pause", ...noMemory } },
  "pause until it is used": { onTimeout: "pause", autoResume: true },
})) test(`on timeout, ${name}`, async (t) => {
  const sandbox = await create(t, { lifecycle }), autoResume = !!lifecycle.autoResume;
  assert.deepEqual((await sandbox.getInfo()).lifecycle, { onTimeout: "pause", autoResume });
  await leaveSleeper(sandbox);
  await sandbox.setTimeout(0);
  await eventually(async () => await state(sandbox) === "paused");
  await endsIn(5 * MINUTE, sandbox, async () => {
    if (autoResume) return assert.equal(await sh(sandbox, "cat note"), "kept\n");
    await assert.rejects(sh(sandbox, "true"), notRunning);
    await sandbox.connect();
  });
  assert.equal(await sleeps(sandbox), lifecycle.onTimeout === "pause");
});

test("list", async (t) => {
  const odd = { "k &=%+é": "v &=%20+/é" };
  const made = [await create(t, { metadata: { ...odd, team: "a" } }),
    await create(t, "default", { metadata: { team: "a" } }), await create(t)];
  const [a, b, c] = made.map((sandbox) => sandbox.sandboxId);
  await made[1].pause();
  const [info] = await Sandbox.list({ query: { metadata: odd } }).nextItems();
  const whole = await made[0].getInfo();
  for (const key of Object.keys(info)) assert.deepEqual(info[key], whole[key], key);
  assert.deepEqual(await listed({ limit: 1 }), [c, b, a]);
  assert.deepEqual(await listed({ limit: 2, order: "asc" }), [a, b, c]);
  for (const [query, ids] of [
    [{ state: ["paused"] }, [b]], [{ state: ["running"] }, [c, a]],
    [{ state: ["running", "paused"], metadata: { team: "a" } }, [b, a]],
    [{ metadata: { ...odd, team: "b" } }, []], [{ metadata: {} }, [c, b, a]],
    [{ template: "default" }, [b]],
    [{ startedAfter: (await made[1].getInfo()).startedAt }, [c, b]],
  ]) assert.deepEqual(await listed({ query }), ids, JSON.stringify(query));

  const pages = Sandbox.list({ limit: 1 });
  await pages.nextItems();
  await made[2].kill();
  await create(t);
  assert.deepEqual(await listed({ nextToken: pages.nextToken }), [b, a]);
});

test("fork", async (t) => {
  const source = await create(t, { metadata: { a: "1" }, envs: { SECRET: "s" },
    lifecycle: { onTimeout: "pause" }, allowInternetAccess: false,
    network: { allowPublicTraffic: false } });
  await sh(source, "echo one >note");
  const before = await source.getInfo();
  const forks = [...await source.fork({ count: 2, timeoutMs: HOUR }),
    ...await Sandbox.fork(source.sandboxId)];
  forks.forEach((fork) => t.after(() => fork.kill()));
  assert.deepEqual(await Promise.all(forks.map(span)), [HOUR, HOUR, 5 * MINUTE]);
  for (const fork of forks) {
    const info = await fork.getInfo();
    assert.equal(await sh(fork, "echo $SECRET >>note; cat note"), "one\ns\n");
    for (const key of ["templateId", "metadata", "network", "allowInternetAccess", "lifecycle"]) {
      assert.deepEqual(info[key], before[key], key);
    }
  }
  assert.deepEqual([await source.getInfo(), await sh(source, "cat note")], [before, "one\n"]);
  const [tooLong] = await source.fork({ timeoutMs: 25 * HOUR });
  failure("SandboxError", "max_lifetime")(tooLong);
});
