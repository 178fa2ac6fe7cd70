// Snapshots of the shipped template `base`.
import assert from "node:assert/strict";
import test from "node:test";
import { create, failure, newest, sdk, sh } from "./sdk.mjs";

const { Sandbox } = sdk;

async function take(t, sandbox, options) {
  const snapshot = await sandbox.createSnapshot(options);
  t.after(() => Sandbox.deleteSnapshot(snapshot.snapshotId));
  return snapshot;
}

const listed = (options) => Sandbox.listSnapshots(options).nextItems();

test("a snapshot has the home folder, and outlives its sandbox", async (t) => {
  const sandbox = await create(t, { envs: { KEPT: "no" } });
  await sh(sandbox, "echo one >~/.file; touch /tmp/gone");
  const running = await sandbox.commands.run("sleep 600", { background: true });
  const snapshot = await take(t, sandbox);
  assert.deepEqual(snapshot.names, []);
  assert.deepEqual((await sandbox.commands.list()).map(({ pid }) => pid), [running.pid]);
  await running.disconnect();
  await sandbox.kill();

  const first = await create(t, snapshot.snapshotId), second = await create(t, snapshot.snapshotId);
  assert.equal(await sh(first, "echo $KEPT $(ls /tmp) $(cat ~/.file); echo two >.file"), "one\n");
  assert.deepEqual(await first.commands.list(), []);
  assert.equal(await Sandbox.deleteSnapshot(snapshot.snapshotId), true);
  assert.equal(await Sandbox.deleteSnapshot(snapshot.snapshotId), false);
  assert.equal(await sh(second, "cat /home/user/.file"), "one\n");
  await assert.rejects(Sandbox.create(snapshot.snapshotId), /404/);
});

test("a name stands for the latest, and the earlier keeps its id", async (t) => {
  const sandbox = await create(t);
  const earlier = await take(t, sandbox, { name: "deps" });
  await sh(sandbox, "touch later");
  const later = await take(t, sandbox, { name: `${process.env.TENANT}/deps:default` });
  assert.deepEqual([earlier.names, later.names], [["deps"], ["deps"]]);
  assert.deepEqual(await listed(), [later, { ...earlier, names: [] }]);
  assert.equal(await sh(await create(t, "deps"), "ls"), "later\n");

  assert.equal(await Sandbox.deleteSnapshot(`${process.env.TENANT}/deps`), true);
  assert.equal(await Sandbox.deleteSnapshot("deps"), false);
  assert.equal(await Sandbox.deleteSnapshot("another-team/deps"), false);
  assert.equal(await Sandbox.deleteSnapshot(earlier.snapshotId), true);
});

test("lists, by sandbox, by name and in pages", async (t) => {
  const one = await create(t), two = await create(t);
  const all = [await take(t, one, { name: "apple" }), await take(t, two, { name: "app:v2" }),
    await take(t, one, { name: "app" })].reverse();
  assert.deepEqual(await one.listSnapshots().nextItems(), [all[0], all[2]]);
  assert.deepEqual(await listed({ sandboxId: two.sandboxId }), [all[1]]);
  for (const [name, expected] of [["app", [0, 1]], ["app:v2", [1]], ["app:default", [0]],
    [`${process.env.TENANT}/apple`, [2]], [all[1].snapshotId, [1]], ["ap", []], ["a b", []]]) {
    assert.deepEqual(await listed({ name }), expected.map((index) => all[index]), name);
  }
  assert.deepEqual(await one.listSnapshots({ name: "app" }).nextItems(), [all[0]]);
  await create(t, "app:v2");

  const pages = Sandbox.listSnapshots({ limit: 2 });
  assert.deepEqual(await pages.nextItems(), all.slice(0, 2));
  await Sandbox.deleteSnapshot(all[1].snapshotId);
  assert.deepEqual(await listed({ nextToken: pages.nextToken }), [all[2]]);
  assert.deepEqual([await pages.nextItems(), pages.hasNext], [[all[2]], false]);
});

test("what is refused makes no snapshot", async (t) => {
  const sandbox = await create(t);
  for (const [name, word] of [["base", "is a template"], ["base:default", "is a template"],
    ["a b", "NAME:TAG"], ["another-team/deps", process.env.TENANT], [sandbox.sandboxId, "an id"]]) {
    await assert.rejects(sandbox.createSnapshot({ name }), failure("SandboxError", word));
  }
  await sandbox.kill();
  await assert.rejects(Sandbox.createSnapshot(sandbox.sandboxId), failure("SandboxNotFoundError"));
  assert.deepEqual(await listed(), []);
  await assert.rejects(sdk.Template.removeTags("mine", "v1"), /tagging templates/);
});

if (newest) {
  test("the mode", async (t) => {
    const sandbox = await create(t);
    await assert.rejects(sandbox.createSnapshot({ mode: "full" }),
      failure("SandboxError", "snapshot of memory"));
    await sandbox.pause();
    assert.deepEqual([await take(t, sandbox, { mode: "filesystem" })], await listed());
    assert.equal((await sandbox.getInfo()).state, "paused");
  });
}
