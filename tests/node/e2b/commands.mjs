// sandbox.commands and its handles, and sandbox.git, which only runs commands.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import test, { after } from "node:test";
import { create, eventually, failure, newest, sdk, sh } from "./sdk.mjs";

const sandbox = await sdk.Sandbox.create();
const { commands } = sandbox;
after(() => sandbox.kill());

const start = (command, options) => commands.run(command, { background: true, ...options });
const isListed = async (pid) => (await commands.list()).some((info) => info.pid === pid);
const GONE = newest ? "SandboxNotRunningError" : "TimeoutError";

function exited(expected) {
  return (error) => {
    failure("CommandExitError")(error);
    for (const [name, value] of Object.entries(expected)) assert.equal(error[name], value);
    return true;
  };
}

test("run gives both streams, and a login shell adds nothing to them", async () => {
  assert.deepEqual(await commands.run("echo out; echo err >&2"),
    { exitCode: 0, error: undefined, stdout: "out\n", stderr: "err\n" });
  assert.equal(await sh(sandbox, ""), "");
  assert.equal(await sh(sandbox, "shopt -q login_shell && echo $USER $HOME $PWD $(whoami)"),
    "user /home/user /home/user user\n");
});

test("a failure is thrown with all that the command said", async () => {
  await assert.rejects(commands.run("echo out; echo err >&2; exit 3"),
    exited({ exitCode: 3, error: "exit status 3", stdout: "out\n", stderr: "err\n" }));
  await assert.rejects(commands.run("no-such-program"), exited({ exitCode: 127 }));
  await assert.rejects(commands.run("kill -TERM $$"),
    exited({ exitCode: -1, error: "signal: terminated" }));
});

test("output comes as it is written", async () => {
  const seen = [];
  const handle = await start("echo one; read; echo two >&2", {
    stdin: true, onStdout: (text) => seen.push(text), onStderr: (text) => seen.push(`! ${text}`) });
  await eventually(() => seen.length);
  assert.deepEqual([handle.stdout, handle.stderr, handle.exitCode], ["one\n", "", undefined]);
  await handle.sendStdin("\n");
  await handle.wait();
  assert.deepEqual(seen, ["one\n", "! two\n"]);
  assert.deepEqual([handle.stderr, handle.exitCode, handle.error], ["two\n", 0, undefined]);
});

test("text stays whole, and other bytes are replaced", async () => {
  assert.equal(await sh(sandbox, "for _ in {1..30000}; do printf 'é😀'; done"), "é😀".repeat(30000));
  assert.equal(await sh(sandbox, "printf 'a\\377\\0b'"), "a\ufffd\0b");
});

test("nothing of a long output is lost", async () => {
  const hash = createHash("sha256");
  const result = await commands.run("seq 1000000",
    { onStdout: (text) => void hash.update(text) });
  assert.equal(result.stdout.length, 6888896);
  assert.equal(await sh(sandbox, "seq 1000000 | sha256sum"), `${hash.digest("hex")}  -\n`);
});

if (newest) {
  test("output need not be retained", async () => {
    let seen = "";
    const result = await commands.run("echo hi",
      { retainOutput: false, onStdout: (text) => void (seen += text) });
    assert.deepEqual([result.stdout, seen], [undefined, "hi\n"]);
  });
}

test("cwd", async () => {
  await sh(sandbox, "mkdir -p 'a b'");
  for (const [cwd, expected] of [["/tmp", "/tmp"], ["a b", "/home/user/a b"], ["~", "/home/user"],
    ["~/a b", "/home/user/a b"]]) {
    assert.equal((await commands.run("pwd", { cwd })).stdout, `${expected}\n`);
  }
  await assert.rejects(commands.run("true", { cwd: "/missing" }),
    failure("InvalidArgumentError", "No such file"));
});

test("envs are the command's alone", async () => {
  const envs = { A: "é 'x'\n=", EMPTY: "", PATH: "/opt/mine:/usr/bin" };
  assert.equal((await commands.run('echo "$A|${EMPTY-unset}|$PATH"', { envs })).stdout,
    "é 'x'\n=||/opt/mine:/usr/bin\n");
  assert.match(await sh(sandbox, "echo ${A-unset} $PATH"), /^unset \S*\/usr\/local\/bin:/);
  for (const name of ["A=B", "A B", ""]) {
    await assert.rejects(commands.run("true", { envs: { [name]: "x" } }),
      failure("InvalidArgumentError", "name"));
  }
});

test("a command is told where it runs", async (t) => {
  const [fork] = await (await create(t)).fork();
  t.after(() => fork.kill());
  for (const one of [sandbox, fork]) {
    assert.equal(await sh(one, "echo $E2B_SANDBOX $E2B_SANDBOX_ID $E2B_TEMPLATE_ID"),
      `true ${one.sandboxId} base\n`);
  }
});

test("user", async () => {
  assert.equal((await commands.run("id -un", { user: "user" })).stdout, "user\n");
  await assert.rejects(commands.run("true", { user: "root" }),
    failure("InvalidArgumentError", '"root"'));
});

test("timeoutMs ends the command, and 0 is none", async () => {
  await assert.rejects(commands.run("sleep 998", { timeoutMs: 500 }), failure("TimeoutError"));
  await eventually(async () => !(await commands.list()).some((info) => info.args[2] === "sleep 998"));
  assert.equal((await commands.run("echo in time", { timeoutMs: 0 })).stdout, "in time\n");
});

test("list, the real pid, and kill", async () => {
  const handle = await start("echo $$; exec sleep 999", { cwd: "/tmp", envs: { KEY: "secret" } });
  const { pid } = handle;
  await eventually(() => handle.stdout === `${pid}\n`);
  assert.deepEqual((await commands.list()).find((info) => info.pid === pid),
    { pid, cmd: "/bin/bash", args: ["-l", "-c", "echo $$; exec sleep 999"], envs: {}, cwd: "/tmp" });
  await commands.run(`kill -0 ${pid}`);
  assert.equal(await commands.kill(pid), true);
  await assert.rejects(handle.wait(), exited({ exitCode: -1, error: "signal: killed" }));
  await assert.rejects(commands.run(`kill -0 ${pid}`), exited({ exitCode: 1 }));
  assert.equal(await isListed(pid), false);
  assert.equal(await handle.kill(), false);
});

test("a pid that is no command's", async () => {
  const ended = await start("true");
  await ended.wait();
  for (const pid of [0, 1, 999999, ended.pid]) {
    assert.equal(await commands.kill(pid), false);
    await assert.rejects(commands.connect(pid), failure("NotFoundError"));
    await assert.rejects(commands.sendStdin(pid, "x"), failure("NotFoundError"));
    await assert.rejects(commands.closeStdin(pid), failure("NotFoundError"));
  }
});

test("stdin takes text and bytes, until it is closed", async () => {
  const handle = await start("od -An -tx1; exec sleep 999", { stdin: true });
  await commands.sendStdin(handle.pid, "é");
  await commands.sendStdin(handle.pid, "");
  await handle.sendStdin(new Uint8Array([0, 255]));
  await handle.closeStdin();
  await eventually(() => handle.stdout === " c3 a9 00 ff\n");
  await commands.closeStdin(handle.pid);
  await assert.rejects(handle.sendStdin("late"), failure("SandboxError", "closed"));
  assert.equal(await handle.kill(), true);
});

test("stdin is empty unless it is asked for", async () => {
  assert.equal(await sh(sandbox, "wc -c"), "0\n");
  const handle = await start("sleep 999");
  await assert.rejects(handle.sendStdin("x"), failure("SandboxError", "never open"));
  await handle.kill();
});

test("a long input", async () => {
  const handle = await start("wc -c", { stdin: true });
  await handle.sendStdin(new Uint8Array(5_000_000));
  await handle.closeStdin();
  assert.equal((await handle.wait()).stdout, "5000000\n");
});

test("a command outlives its handle, and connect hears what is new", async () => {
  const first = await start("echo old; read word; echo $word; echo err >&2; exit 4", { stdin: true });
  await eventually(() => first.stdout);
  await first.disconnect();
  const seen = [];
  const handles = [await commands.connect(first.pid), await commands.connect(first.pid,
    { onStdout: (text) => seen.push(text), onStderr: (text) => seen.push(text), timeoutMs: 0 })];
  assert.equal(handles[0].pid, first.pid);
  await handles[0].sendStdin("new\n");
  for (const handle of handles) {
    await assert.rejects(handle.wait(), exited({ exitCode: 4, stdout: "new\n", stderr: "err\n" }));
  }
  assert.deepEqual(seen.sort(), ["err\n", "new\n"]);
});

test("connect's timeoutMs and an abort leave the command running", async () => {
  const controller = new AbortController();
  const handle = await start("sleep 999", { signal: controller.signal });
  controller.abort();
  await assert.rejects(handle.wait(), failure("TimeoutError"));
  await assert.rejects(commands.connect(handle.pid, { timeoutMs: 200 }).then((it) => it.wait()),
    failure("TimeoutError"));
  assert.equal(await handle.kill(), true);
});

if (newest) {
  test("streamInput is acted on as it comes, and in order", async () => {
    const handle = await start("cat", { stdin: true });
    const input = commands.streamInput(handle.pid, { timeoutMs: 0 });
    await input.send("first\n");
    await eventually(() => handle.stdout === "first\n");
    const lines = Array.from({ length: 200 }, (_, i) => `${i}\n`);
    for (const line of lines) void input.send(new TextEncoder().encode(line));
    await input.close();
    await assert.rejects(input.send("late"), failure("SandboxError", "closed"));
    await handle.closeStdin();
    assert.equal((await handle.wait()).stdout, `first\n${lines.join("")}`);
    await assert.rejects(commands.streamInput(handle.pid).close(), failure("NotFoundError"));
  });
}

test("many at once", async () => {
  const numbers = Array.from({ length: 40 }, (_, i) => `${i}\n`);
  assert.deepEqual(await Promise.all(numbers.map((i) => sh(sandbox, `echo ${i}`))), numbers);
});

test("what a command leaves in the background lives on", async () => {
  const pid = await sh(sandbox, "sleep 999 & echo $!");
  await commands.run(`kill ${pid}`);
});

test("a sandbox that is killed under its commands", async (t) => {
  const doomed = await create(t);
  const handle = await doomed.commands.run("sleep 999", { background: true });
  const other = await doomed.commands.connect(handle.pid);
  await doomed.kill();
  for (const call of [() => handle.wait(), () => other.wait(), () => doomed.commands.list(),
    () => doomed.commands.kill(handle.pid)]) {
    await assert.rejects(call, failure(GONE));
  }
  await assert.rejects(doomed.commands.run("true"), failure(newest ? GONE : "SandboxNotFoundError"));
});

test("a sandbox whose time is up under a command", async (t) => {
  const doomed = await create(t);
  const handle = await doomed.commands.run("sleep 999", { background: true });
  await doomed.setTimeout(1000);
  await assert.rejects(handle.wait(), failure(GONE));
});

test("a sandbox's variables, and a command's over them", async (t) => {
  const other = await create(t, { envs: { A: "sandbox", B: "sandbox" } });
  assert.equal((await other.commands.run("echo $A $B", { envs: { B: "command" } })).stdout,
    "sandbox command\n");
});

test("a command goes on after a pause", async (t) => {
  const other = await create(t);
  const { pid } = await other.commands.run("head -c 2", { background: true, stdin: true });
  await other.pause();
  await assert.rejects(other.commands.sendStdin(pid, "no"), failure(GONE, "paused"));
  await other.connect();
  const handle = await other.commands.connect(pid);
  await handle.sendStdin("on");
  assert.equal((await handle.wait()).stdout, "on");
});

test("git", async () => {
  const { git } = sandbox, path = "/home/user/repository";
  await git.init(path, { initialBranch: "main" });
  await git.configureUser("A User", "user@example.com");
  await sh(sandbox, `echo text >${path}/file`);
  assert.equal((await git.status(path)).hasUntracked, true);
  await git.add(path, { all: true });
  await git.commit(path, "It's a start");
  await git.createBranch(path, "side");
  await git.clone(path, { path: "/home/user/copy" });
  assert.deepEqual(await git.branches(path), { branches: ["main", "side"], currentBranch: "side" });
  assert.equal(await sh(sandbox, "git -C copy log --format='%an: %s'"), "A User: It's a start\n");
});
