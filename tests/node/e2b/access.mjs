// URLs that are handed to others. Under TLS, the data plane is reached by its host's name too.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import test from "node:test";
import { create, eventually, sh } from "./sdk.mjs";
import "./wildcard.mjs";

const scheme = new URL(process.env.E2B_API_URL).protocol;
const tls = scheme === "https:";

async function status(url, options) {
  const response = await fetch(url, options);
  await response.arrayBuffer();
  return response.status;
}

function form(files) {
  const body = new FormData();
  for (const [name, data] of Object.entries(files)) body.append("file", new Blob([data]), name);
  return { method: "POST", body };
}

function altered(text, parameters) {
  const url = new URL(text);
  for (const [name, value] of Object.entries(parameters)) {
    value === null ? url.searchParams.delete(name) : url.searchParams.set(name, value);
  }
  return url;
}

async function serve(t, template, options) {
  const sandbox = await create(t, template, options);
  await sandbox.files.write("index.html", "hello");
  await sandbox.commands.run("python3 -m http.server 8000 --bind 127.0.0.1", { background: true });
  const url = `${scheme}//${sandbox.getHost(8000)}`;
  const shown = { headers: { "e2b-traffic-access-token": sandbox.trafficAccessToken } };
  await eventually(async () => await status(url, shown) === 200);
  return { sandbox, url };
}

test("large files go up and down", async (t) => {
  const sandbox = await create(t), data = randomBytes(12 << 20);
  for (const [path, options] of [["a b/ü+&.bin", undefined], ["~/b", { user: "user" }],
    ["/home/user/c", { useSignatureExpiration: 3600 }]]) {
    const stored = await fetch(await sandbox.uploadUrl(path, options), form({ ignored: data }));
    assert.deepEqual((await stored.json()).map((entry) => entry.path),
      [`/home/user/${path.replace(/^(~|\/home\/user)\//, "")}`]);
    const response = await fetch(await sandbox.downloadUrl(path, options));
    assert.ok(data.equals(Buffer.from(await response.arrayBuffer())));
  }
});

test("an upload with no path is for any, within the file rules", async (t) => {
  const sandbox = await create(t), url = await sandbox.uploadUrl();
  assert.equal(await status(url, form({ one: "1", "in/two": "2" })), 200);
  assert.equal(await sh(sandbox, "cat one in/two"), "12");
  assert.equal(await status(url, form({ "kept/three": "3" })), 403);
  assert.equal(await status(url), 401);
});

test("a URL serves nothing else", async (t) => {
  const sandbox = await create(t);
  await sandbox.files.write([{ path: "a", data: "1" }, { path: "b", data: "2" }]);
  const down = await sandbox.downloadUrl("a", { useSignatureExpiration: 3600 });
  const up = await sandbox.uploadUrl("a");
  for (const change of [{ path: "b" }, { username: "user" }, { signature_expiration: null },
    { signature_expiration: "9999999999" }, { signature: null }, { signature: "v1_" }]) {
    assert.equal(await status(altered(down, change)), 401, JSON.stringify(change));
  }
  assert.equal(await status(up), 401);
  for (const url of [down, altered(up, { path: "b" }), altered(up, { path: null }),
    await sandbox.uploadUrl("a", { useSignatureExpiration: -5 })]) {
    assert.equal(await status(url, form({ b: "changed" })), 401, String(url));
  }
  const late = await fetch(await sandbox.downloadUrl("a", { useSignatureExpiration: -5 }));
  assert.equal(late.status, 401);
  assert.match((await late.json()).message, /has expired/);
  assert.equal(await status(await sandbox.downloadUrl("a", { user: "root" })), 400);
  assert.equal(await status(await sandbox.downloadUrl("missing")), 404);
  assert.equal(await sh(sandbox, "cat a b"), "12");
  assert.equal(await status(down), 200);
  await sandbox.kill();
  assert.equal(await status(down), 401);
});

test("a host needs no credential", async (t) => {
  const { sandbox, url } = await serve(t, tls ? "open" : "base");
  assert.equal(await (await fetch(url)).text(), "hello");
  assert.equal((await sandbox.connect()).getHost(8000), sandbox.getHost(8000));
  assert.equal(await status(`${scheme}//${sandbox.getHost(8001)}`), 502);
  await sandbox.kill();
  assert.equal(await status(url), tls ? 401 : 502);
  assert.equal(await sandbox.isRunning(), false);
});

test("unless public traffic is not allowed", async (t) => {
  const { url } = await serve(t, "open", { network: { allowPublicTraffic: false } });
  assert.equal(await status(url), tls ? 401 : 403);
});
