// sandbox.pty.
import assert from "node:assert/strict";
import test, { after } from "node:test";
import { eventually, failure, newest, sdk } from "./sdk.mjs";

const sandbox = await sdk.Sandbox.create();
const { pty } = sandbox;
after(() => sandbox.kill());

const type = (handle, text) => pty.sendInput(handle.pid, new TextEncoder().encode(text));

function screen() {
  const pieces = [], text = () => Buffer.concat(pieces).toString();
  return { onData: (data) => void pieces.push(data), text,
    shows: (words) => eventually(() => text().includes(words)) };
}

async function open(options) {
  const seen = screen();
  return [await pty.create({ cols: 80, rows: 24, onData: seen.onData, ...options }), seen];
}

test("a shell with a prompt, a size, variables and a folder", async () => {
  const [handle, seen] = await open({ envs: { WORD: "é" }, cwd: "/tmp", user: "user", timeoutMs: 0 });
  await seen.shows("$ ");
  assert.match(seen.text(), /^(\x1b\[\?2004h)?[^\n]*\$ $/);
  await type(handle, "echo $(stty size) $WORD $PWD $TERM $LANG $LC_ALL $$; exit\n");
  assert.equal((await handle.wait()).exitCode, 0);
  await seen.shows(`24 80 é /tmp xterm-256color C.UTF-8 C.UTF-8 ${handle.pid}\r\n`);
});

test("a terminal of another kind, and an exit code", async () => {
  const [handle, seen] = await open({ envs: { TERM: "vt100" } });
  await type(handle, "echo is $TERM; exit 5\n");
  await assert.rejects(handle.wait(), failure("CommandExitError", "exit status 5"));
  await seen.shows("is vt100");
});

test("resize, Ctrl-C and Ctrl-D", async () => {
  const [handle, seen] = await open();
  await seen.shows("$ ");
  await type(handle, "sh -c 'trap \"stty size\" WINCH; echo $((6 * 7))nd; while sleep 0.02; do :; done'\n");
  await seen.shows("42nd");
  await pty.resize(handle.pid, { cols: 100, rows: 30 });
  await seen.shows("30 100");
  await type(handle, "\x03");
  await eventually(() => seen.text().endsWith("$ "));
  await type(handle, "\x04");
  await assert.rejects(handle.wait(), failure("CommandExitError", "130"));
});

test("connect after a disconnect, list and kill", async () => {
  const [first, before] = await open();
  await type(first, "KEPT=$((6 * 7)); echo was $KEPT\n");
  await before.shows("was 42");
  await first.disconnect();
  const seen = screen(), handle = await pty.connect(first.pid, { onData: seen.onData });
  await type(handle, "echo still $KEPT\n");
  await seen.shows("still 42");
  assert.doesNotMatch(seen.text(), /was 42/);
  assert.deepEqual((await sandbox.commands.list()).find((info) => info.pid === first.pid).args,
    ["-i", "-l"]);
  assert.equal(await pty.kill(handle.pid), true);
  await assert.rejects(handle.wait(), failure("CommandExitError", "killed"));
  assert.equal(await handle.kill(), false);
  for (const call of [() => pty.connect(handle.pid), () => type(handle, "x"),
    () => pty.resize(handle.pid, { cols: 1, rows: 1 })]) {
    await assert.rejects(call, failure("NotFoundError"));
  }
});

test("what cannot be done", async () => {
  await assert.rejects(open({ cwd: "/missing" }), failure("InvalidArgumentError"));
  await assert.rejects(open({ user: "root" }), failure("InvalidArgumentError", '"root"'));
  await assert.rejects(open({ cols: 65536 }), failure("InvalidArgumentError", "cols"));
  await assert.rejects(open({ timeoutMs: 300 }).then(([handle]) => handle.wait()),
    failure("TimeoutError"));
  const plain = await sandbox.commands.run("sleep 999", { background: true });
  await assert.rejects(pty.resize(plain.pid, { cols: 1, rows: 1 }),
    failure("InvalidArgumentError", "terminal"));
  await plain.kill();
});

if (newest) {
  test("streamInput", async () => {
    const [handle, seen] = await open();
    const input = pty.streamInput(handle.pid);
    for (const key of "echo $((6 * 7))nd\n") await input.send(key);
    await seen.shows("42nd");
    await input.send("exit\n");
    await handle.wait();
    await input.close();
  });
}
