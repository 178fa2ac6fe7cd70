// sandbox.files.watchDir().
import assert from "node:assert/strict";
import test from "node:test";
import { create, eventually, failure, newest, sdk, sh } from "./sdk.mjs";

const sandbox = await sdk.Sandbox.create();
const { files } = sandbox;
test.after(() => sandbox.kill());

async function watch(t, path, options = {}, target = files) {
  const events = [], exits = [];
  await target.makeDir(path);
  const handle = await target.watchDir(path, (event) => events.push(event),
    { timeoutMs: 0, onExit: (error) => exits.push(error), ...options });
  t.after(() => handle.stop());
  const names = () => events.map((event) => `${event.type} ${event.name}`);
  return {
    handle, names,
    seen: (name) => eventually(() => events[names().indexOf(name)]),
    exit: async () => (await eventually(() => exits.length), exits[0]),
  };
}

test("each type of event", async (t) => {
  await files.makeDir("flat/inner");
  const { names, seen, handle, exit } = await watch(t, "~/flat", { allowNetworkMounts: true });
  await files.write("flat/inner/unseen", "x");
  await files.write("flat/é", "x");
  await files.rename("flat/é", "flat/b");
  await sh(sandbox, "chmod 600 flat/b; echo more >> flat/b");
  await files.remove("flat/b");
  assert.equal((await seen("write é")).entry, undefined);
  await seen("remove b");
  assert.deepEqual(names(),
    ["create é", "write é", "rename é", "create b", "chmod b", "write b", "remove b"]);
  await handle.stop();
  if (newest) assert.equal(await exit(), undefined);
});

test("recursive, with entries", async (t) => {
  await files.write("/tmp/deep/old/file", "old");
  const { seen } = await watch(t, "/tmp/deep", { recursive: true, includeEntry: true });
  await files.write("/tmp/deep/old/file", "newer", { metadata: { by: "sdk" } });
  await files.write("/tmp/deep/new/er/file", "x");
  assert.deepEqual((await seen("write old/file")).entry, await files.getInfo("/tmp/deep/old/file"));
  assert.deepEqual((await seen("write old/file")).entry.metadata, { by: "sdk" });
  assert.equal((await seen("create new")).entry.type, "dir");
  await seen("write new/er/file");
  await files.remove("/tmp/deep/old/file");
  assert.equal((await seen("remove old/file")).entry, undefined);
});

test("through a link", async (t) => {
  await sh(sandbox, "mkdir real; ln -s real link");
  const names = [];
  const handle = await files.watchDir("link", (event) => names.push(event.name));
  t.after(() => handle.stop());
  await files.makeDir("real/made");
  assert.equal(await eventually(() => names[0]), "made");
});

test("what is no folder", async () => {
  await files.write("file", "");
  await assert.rejects(files.watchDir("none", () => {}), failure("FileNotFoundError"));
  await assert.rejects(files.watchDir("file", () => {}), failure("InvalidArgumentError"));
});

test("it ends with its folder", async (t) => {
  const { names, exit } = await watch(t, "brief");
  await files.remove("brief");
  assert.equal(await exit(), undefined);
  assert.deepEqual(names(), ["remove ."]);
});

test("it ends when its time is up", async () => {
  // On a busy machine that may be before it has begun.
  const error = await new Promise((onExit) =>
    files.watchDir(".", () => {}, { timeoutMs: 300, onExit }).catch(onExit));
  failure("TimeoutError")(error);
});

test("it ends with its sandbox", async (t) => {
  for (const end of [(other) => other.kill(), (other) => other.setTimeout(1000)]) {
    const other = await create(t);
    const { exit } = await watch(t, "folder", {}, other.files);
    await end(other);
    failure(newest ? "SandboxNotRunningError" : "TimeoutError", "was not found")(await exit());
  }
});
