// What Cubby does not have, and keys that it does not know.
import assert from "node:assert/strict";
import test from "node:test";
import { create, failure, sdk } from "./sdk.mjs";

test("a key that is not known", async () => {
  await assert.rejects(sdk.Sandbox.create({ apiKey: `e2b_${"0".repeat(40)}` }),
    failure("AuthenticationError", "unknown, revoked or expired"));
});

test("building a template", async () => {
  await assert.rejects(sdk.Template.build(sdk.Template().fromBaseImage(), "mine"),
    failure("BuildError", "building templates"));
  await assert.rejects(sdk.Template.exists("base"), /looking up templates/);
});

test("volumes", async () => {
  await assert.rejects(sdk.Volume.create("data"), failure("VolumeError", "support volumes"));
});

test("a sandbox that has been killed", async (t) => {
  const sandbox = await create(t);
  assert.equal(await sandbox.kill(), true);
  assert.equal(await sandbox.kill(), false);
});
