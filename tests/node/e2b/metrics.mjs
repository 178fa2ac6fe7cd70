// A sandbox's metrics. Its spec has half a core, 256 MiB of memory and 64 MiB of disk.
import assert from "node:assert/strict";
import test from "node:test";
import { create, eventually, failure, sdk, sh } from "./sdk.mjs";

const MIB = 1 << 20;

function measured(sandbox, condition) {
  return eventually(async () => {
    const latest = (await sandbox.getMetrics()).at(-1);
    return condition(latest) && latest;
  });
}

test("the first call has a sample", async (t) => {
  const sandbox = await create(t);
  const [first, ...rest] = await sdk.Sandbox.getMetrics(sandbox.sandboxId);
  assert.deepEqual([first.cpuCount, first.memTotal, first.diskTotal, rest],
    [1, 256 * MIB, 64 * MIB, []]);
  const { startedAt } = await sandbox.getInfo();
  assert.ok(startedAt <= first.timestamp && first.timestamp <= Date.now());
});

test("the figures follow what the sandbox does", async (t) => {
  const sandbox = await create(t);
  await sh(sandbox, "head -c 20M /dev/urandom >file; sync file");
  const written = await measured(sandbox, ({ diskUsed }) => diskUsed >= 20 * MIB);
  assert.ok(written.memCache > 0 && written.memUsed > 0 && written.memUsed < 60 * MIB);

  const busy = await sandbox.commands.run(`exec python3 -c 'x = b"x" * (80 << 20)\nwhile 1: pass'`,
    { background: true });
  await measured(sandbox, ({ memUsed, cpuUsedPct }) => memUsed >= 80 * MIB && cpuUsedPct > 1);
  await busy.kill();
  await measured(sandbox, ({ memUsed, cpuUsedPct }) => memUsed < 60 * MIB && cpuUsedPct === 0);
  assert.ok((await sandbox.getMetrics()).every(({ cpuUsedPct }) => cpuUsedPct <= 100));
});

test("start and end", async (t) => {
  const sandbox = await create(t);
  const [first] = await sandbox.getMetrics();
  const second = (offset) => new Date((Math.floor(first.timestamp / 1000) + offset) * 1000);
  assert.deepEqual((await sandbox.getMetrics({ start: second(0), end: second(0) }))[0], first);
  assert.deepEqual(await sandbox.getMetrics({ end: second(-1) }), []);
  assert.deepEqual((await sandbox.getMetrics({ start: first.timestamp }))[0], first);
  assert.deepEqual(await sandbox.getMetrics({ start: second(3600) }), []);
  await assert.rejects(sandbox.getMetrics({ start: second(1), end: second(0) }),
    failure("SandboxError", "start"));
});

test("paused, and gone", async (t) => {
  const sandbox = await create(t);
  await sandbox.pause();
  assert.equal((await sandbox.getMetrics()).length, 1);
  assert.equal((await sandbox.getInfo()).state, "paused");
  await sandbox.kill();
  await assert.rejects(sandbox.getMetrics(), failure("SandboxNotFoundError"));
});
