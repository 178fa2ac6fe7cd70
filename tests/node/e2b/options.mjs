// The options that many methods share, and those that only spell out a default.
import assert from "node:assert/strict";
import { subscribe } from "node:diagnostics_channel";
import test from "node:test";
import { create, eventually, failure, newest, sdk, sh } from "./sdk.mjs";

const { Sandbox } = sdk;

let requests = 0;
subscribe("undici:request:create", () => requests++);

test("connection options in place of variables", async (t) => {
  const { env } = process, saved = { ...env };
  const options = {
    apiKey: env.E2B_API_KEY, apiUrl: env.E2B_API_URL, sandboxUrl: env.E2B_SANDBOX_URL,
    domain: "localhost", headers: { "X-Mine": "1" }, apiHeaders: { "X-Other": "2" },
    requestTimeoutMs: 0, ...newest && { httpVersion: "2", retries: 0 },
  };
  t.after(() => Object.assign(env, saved));
  env.E2B_API_URL = env.E2B_SANDBOX_URL = "http://127.0.0.1:1";
  delete env.E2B_API_KEY;
  const { sandboxId } = await create(t, options);
  assert.equal(await sh(await Sandbox.connect(sandboxId, options), "echo here"), "here\n");
  assert.equal((await Sandbox.list().nextItems(options))[0].sandboxId, sandboxId);
  assert.deepEqual(await Sandbox.listSnapshots().nextItems(options), []);
});

test("a call that is aborted does nothing", async (t) => {
  const sandbox = await create(t), { commands, pty } = sandbox, size = { cols: 1, rows: 1 };
  const handle = await commands.run("cat", { background: true, stdin: true }), { pid } = handle;
  const before = await sandbox.getInfo(), options = { signal: AbortSignal.abort() };
  for (const [object, method, ...rest] of [
    [Sandbox, "create"], [Sandbox.list(), "nextItems"], [sandbox, "setTimeout", 1000],
    [sandbox, "updateNetwork", { allowInternetAccess: false }],
    ...["connect", "fork", "isRunning", "getInfo", "getMetrics", "pause", "createSnapshot", "kill"]
      .map((name) => [sandbox, name]),
    [commands, "list"], [commands, "run", "true"], [commands, "connect", pid],
    [commands, "sendStdin", pid, "x"], [commands, "closeStdin", pid], [commands, "kill", pid],
    [handle, "sendStdin", "x"], [handle, "closeStdin"], [pty, "connect", pid], [pty, "kill", pid],
    [pty, "sendInput", pid, new Uint8Array(1)], [pty, "resize", pid, size],
  ]) await assert.rejects(object[method](...rest, options), undefined, method);
  await assert.rejects(pty.create({ ...size, ...options, onData() {} }));
  assert.deepEqual(await sandbox.getInfo(), before);
  assert.equal(commands.supportsStdinClose, true);
  await handle.closeStdin({ requestTimeoutMs: 0 });
  assert.equal((await handle.wait()).stdout, "");
});

test("a refusal is not asked for again", async (t) => {
  const sandbox = await create(t), gone = await create(t);
  await gone.kill();
  for (const call of [() => Sandbox.create("none"), () => sandbox.setTimeout(1e9),
    () => sandbox.files.read("none"), () => sandbox.files.write("/opt/x", ""),
    () => sandbox.commands.run("true", { user: "root" }), () => gone.connect(),
    () => gone.files.read("none"), () => gone.files.list("."), () => sdk.Volume.list()]) {
    const before = requests;
    await assert.rejects(call);
    assert.equal(requests - before, 1, String(call));
  }
});

test("a terminal outlives a connect's timeoutMs", async (t) => {
  const { pty } = await create(t), onData = () => {};
  const { pid } = await pty.create({ cols: 80, rows: 24, onData });
  await assert.rejects(pty.connect(pid, { onData, timeoutMs: 200 }).then((it) => it.wait()),
    failure("TimeoutError"));
  assert.equal(await pty.kill(pid), true);
});

test("keeping the memory, in so many words", async (t) => {
  const sandbox = await create(t, { lifecycle: { onTimeout: { action: "kill" } } });
  const { pid } = await sandbox.commands.run("sleep 999", { background: true });
  for (const options of [{ keepMemory: true }, ...newest ? [{ mode: "full" }] : []]) {
    assert.equal(await sandbox.pause(options), true);
    await sandbox.connect(newest ? { onResume: "restore" } : {});
  }
  assert.equal(await sandbox.commands.kill(pid), true);
});

test("there is no MCP gateway", async (t) => {
  const sandbox = await create(t);
  assert.equal(sandbox.getMcpUrl(), `https://${sandbox.getHost(50005)}/mcp`);
  await assert.rejects(sandbox.getMcpToken(), failure("InvalidArgumentError"));
});

if (newest) {
  test("a command outlives its streamInput, and connect need not retain", async (t) => {
    const { commands } = await create(t), controller = new AbortController();
    const { pid } = await commands.run("cat", { background: true, stdin: true });
    let seen = "";
    const handle = await commands.connect(pid,
      { retainOutput: false, onStdout: (text) => void (seen += text) });
    const input = commands.streamInput(pid, { signal: controller.signal });
    await input.send("one");
    await eventually(() => seen === "one");
    controller.abort();
    await assert.rejects(input.close());
    const brief = commands.streamInput(pid, { timeoutMs: 200 });
    await eventually(() => brief.send("").then(() => false, failure("TimeoutError")));
    await handle.sendStdin(" two");
    await handle.closeStdin();
    assert.deepEqual([(await handle.wait()).stdout, seen], [undefined, "one two"]);
  });
}
