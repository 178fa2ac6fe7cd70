// Each line of input names a trial and its arguments. The answer is its time in milliseconds.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { createInterface } from "node:readline";
import { Sandbox } from "e2b";

const TEXT = randomBytes(2048).toString("hex");
const LARGE = new Blob([randomBytes(64 << 20)]);
const sandbox = await Sandbox.create({ timeoutMs: 3600_000 });
const made = [];

async function own(method, path, body) {
  const reply = await fetch(`${process.env.E2B_API_URL}/v1/sandboxes/${sandbox.sandboxId}/${path}`,
    { method, body, headers: { Authorization: `Bearer ${process.env.E2B_API_KEY}` } });
  assert.ok(reply.ok);
  return reply;
}

async function ownCommand(command, more) {
  const body = JSON.stringify({ argv: ["/bin/bash", "-l", "-c", command], ...more });
  assert.equal((await (await own("POST", "exec", body)).json()).exit_code, 0);
}

const trials = {
  async create(template) {
    made.push(await Sandbox.create(template));
    await made.at(-1).commands.run("true");
  },
  tidy: () => Promise.all(made.splice(0).map((one) => one.kill())),

  "sdk command": (command) => sandbox.commands.run(command),
  "own command": (command) => ownCommand(command, { max_output: 8 << 20 }),
  async "sdk small"() {
    await sandbox.files.write("f", TEXT);
    assert.equal(await sandbox.files.read("f"), TEXT);
  },
  async "own small"() {
    await (await own("PUT", "files?path=f", TEXT)).json();
    assert.equal(await (await own("GET", "files?path=f")).text(), TEXT);
  },
  "sdk put": () => sandbox.files.write("large", LARGE),
  "own put": async () => (await own("PUT", "files?path=large", LARGE)).json(),
  "sdk get": () => sandbox.files.read("large", { format: "bytes" }),
  "own get": async () => (await own("GET", "files?path=large")).arrayBuffer(),
  "sdk list": () => sandbox.files.list("many"),
  "own list": async () => (await own("GET", "files/list?path=many&limit=1000")).json(),
};

for await (const line of createInterface(process.stdin)) {
  const [name, ...words] = JSON.parse(line);
  const began = performance.now();
  await trials[name](...words);
  console.log(performance.now() - began);
}
