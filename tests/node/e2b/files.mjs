// sandbox.files, but for watches.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import test from "node:test";
import { create, failure, newest, sdk, sh } from "./sdk.mjs";

const HOME = "/home/user";
const LARGE = randomBytes(3 << 20);
const missing = failure("FileNotFoundError");
const invalid = (...words) => failure("InvalidArgumentError", ...words);

const sandbox = await sdk.Sandbox.create();
const { files } = sandbox;
test.after(() => sandbox.kill());

const bytes = async (path) => Buffer.from(await files.read(path, { format: "bytes" }));
const paths = async (...args) =>
  (await files.list(...args)).map((entry) => entry.path.replace(`${HOME}/`, ""));
const stream = (data) => new Blob([data]).stream();

test("reading in each format", async () => {
  for (const data of [Buffer.alloc(0), Buffer.from("grüße\0\r\n"), LARGE]) {
    await files.write("read.bin", new Blob([data]));
    for (const gzip of [false, true]) {
      const read = (format) => files.read("read.bin", { format, gzip });
      assert.equal(await read(), data.toString());
      assert.ok(data.equals(await read("bytes")));
      assert.ok(data.equals(await (await read("blob")).bytes()));
      const whole = await new Response(await read("stream")).arrayBuffer();
      assert.ok(data.equals(Buffer.from(whole)));
    }
  }
  await (await files.read("read.bin", { format: "stream", streamIdleTimeoutMs: 0 })).cancel();
  for (const format of ["text", "bytes", "blob", "stream"]) {
    await assert.rejects(files.read("none", { format }), missing);
  }
  await assert.rejects(files.read(HOME), invalid("a folder"));
});

test("writing each kind of data in each way", async () => {
  for (const data of [Buffer.alloc(0), Buffer.from("--\r\n--"), LARGE]) {
    for (const options of [{}, { useOctetStream: true }, { gzip: true }]) {
      for (const given of [new Uint8Array(data).buffer, new Blob([data]), stream(data)]) {
        assert.deepEqual(await files.write("new/deep/file", given, options),
          { name: "file", type: "file", path: `${HOME}/new/deep/file`, metadata: undefined });
        assert.ok(data.equals(await bytes("new/deep/file")));
      }
    }
  }
  await assert.rejects(files.write("new/deep", "x"), invalid("a folder"));
  await assert.rejects(files.write("new/deep/file/under", "x"), invalid("a file is where"));
});

test("a stream that breaks leaves the old file", async () => {
  await files.write("kept", "old");
  let pieces = 0;
  const broken = new ReadableStream({
    pull: (source) => (pieces++ < 3 ? source.enqueue(LARGE) : source.error(new Error("broke"))),
  });
  await assert.rejects(files.write("kept", broken));
  assert.equal(await files.read("kept"), "old");
});

test("writing many, under any name", async () => {
  const names = ["数据 é.txt", 'a "quoted";name', "back\\slash", "two\\\\slashes", "100%25 %41+&=",
    "line\nbreak", " spaced "];
  const given = names.map((name) => ({ path: `many/${name}`, data: name }));
  for (const options of [{}, { useOctetStream: true }, { gzip: true }]) {
    const written = await files.writeFiles(given, options);
    assert.deepEqual(written.map((entry) => entry.path), names.map((n) => `${HOME}/many/${n}`));
    for (const { path, data } of given) assert.equal(await files.read(path), data);
    await files.remove("many");
  }
  assert.equal((await files.write("a%22b", "")).name, "a%22b");
  assert.deepEqual(await files.write([]), []);
  const [one] = await files.write([{ path: "/tmp/large", data: new Blob([LARGE]) }]);
  assert.ok(LARGE.equals(await bytes(one.path)));
});

test("writing hundreds at once", async () => {
  const given = Array.from({ length: 300 }, (_, i) => ({ path: `hundreds/${i}`, data: `${i}` }));
  assert.equal((await files.writeFiles(given)).length, 300);
  assert.equal((await files.writeFiles(given.slice(0, 60), { gzip: true })).length, 60);
  assert.equal((await files.list("hundreds")).length, 300);
});

test("paths", async () => {
  await files.write("~/tilde", "t");
  for (const path of ["tilde", "./tilde", "~/tilde", `${HOME}//tilde`]) {
    assert.equal(await files.read(path), "t");
    assert.equal((await files.getInfo(path)).path, `${HOME}/tilde`);
  }
  for (const path of ["", ".", "~", HOME]) assert.equal((await files.getInfo(path)).path, HOME);
  await assert.rejects(files.read("/etc/passwd"), invalid("out of the workspace"));
  await assert.rejects(files.write("/opt/x", ""), invalid("out of the workspace"));
  await assert.rejects(files.exists("../user/tilde"), invalid("'..'"));
});

test("entries", async () => {
  await files.write("info/file", "four");
  await sh(sandbox, `cd info; touch -d @1000000000.25 file; mkdir -m 1750 dir; mkfifo fifo
    ln -s ../file dir/up; ln -s /none dangling; ln -s dir folder`);
  assert.deepEqual(await files.getInfo("info/file"), {
    name: "file", type: "file", path: `${HOME}/info/file`, size: 4, mode: 0o644,
    permissions: "-rw-r--r--", owner: "user", group: "user", symlinkTarget: undefined,
    modifiedTime: new Date(1000000000250), metadata: undefined,
  });
  const shown = (await files.list("info", { depth: 2 }))
    .map((entry) => [entry.name, entry.type, entry.permissions, entry.symlinkTarget]);
  assert.deepEqual(shown, [
    ["dangling", "symlink", "Lrwxrwxrwx", "/none"],
    ["dir", "dir", "dtrwxr-x---", undefined],
    ["up", "symlink", "Lrwxrwxrwx", `${HOME}/info/file`],
    ["file", "file", "-rw-r--r--", undefined],
    ["folder", "symlink", "Lrwxrwxrwx", `${HOME}/info/dir`],
  ]);
  const folder = await files.getInfo("info/dir");
  assert.ok(folder.mode === 0o750 && folder.size > 0);
  assert.deepEqual(await paths("info/folder"), ["info/dir/up"]);
  await files.write("info/dir/up", "through");
  assert.deepEqual([await files.read("info/dir/up"), await files.read("info/file")],
    ["through", "through"]);
  await assert.rejects(files.read("info/dangling"), invalid("out of the workspace; use a command"));
  await assert.rejects(files.getInfo("info/none"), missing);
  for (const [path, exists] of Object.entries({ file: true, fifo: true, dangling: true,
    none: false, "file/under": false })) {
    assert.equal(await files.exists(`info/${path}`), exists);
  }
});

test("listing to a depth", async () => {
  await files.write([{ path: "tree/b/c/d", data: "" }, { path: "tree/b.txt", data: "" }]);
  await files.makeDir("tree/a");
  assert.deepEqual(await paths("tree"), ["tree/a", "tree/b", "tree/b.txt"]);
  assert.deepEqual(await paths("tree", { depth: 2 }),
    ["tree/a", "tree/b", "tree/b/c", "tree/b.txt"]);
  assert.equal((await paths("tree", { depth: 1e6 })).length, 5);
  assert.deepEqual(await paths("tree/a"), []);
  await assert.rejects(files.list("tree/none"), missing);
  await assert.rejects(files.list("tree/b.txt"), invalid("not a folder"));
  await assert.rejects(files.list("tree", { depth: 0 }), invalid("depth"));
  await files.makeDir(`tree/${"d/".repeat(256)}`);
  assert.equal((await paths("tree/d", { depth: 257 })).length, 255);
  await assert.rejects(files.list("tree", { depth: 257 }), invalid("256"));
});

test("making, renaming and removing", async () => {
  assert.equal(await files.makeDir("made/a/b"), true);
  assert.equal(await files.makeDir("made/a/b"), false);
  await files.write([{ path: "made/one", data: "1" }, { path: "made/two", data: "22" }]);
  await assert.rejects(files.makeDir("made/one"), invalid("not a folder"));
  assert.equal((await files.rename("made/one", "made/two")).size, 1);
  assert.equal((await files.rename("made/two", "/tmp/new/place")).path, "/tmp/new/place");
  assert.equal((await files.rename("/tmp/new", "~/made/a/back")).type, "dir");
  assert.deepEqual(await paths("made", { depth: 9 }),
    ["made/a", "made/a/b", "made/a/back", "made/a/back/place"]);
  await assert.rejects(files.rename("made/one", "made/three"), missing);
  await assert.rejects(files.rename("made/a/b", "made/a/back"), invalid("not empty"));
  await sh(sandbox, "ln -s made link");
  await files.remove("link");
  assert.equal(await files.exists("made/a"), true);
  await files.remove("made");
  await files.remove("made");
  assert.equal(await files.exists("made"), false);
  await assert.rejects(files.remove("~"), failure("SandboxError", "must stay"));
});

test("metadata", async () => {
  const given = { Author: 'a "b" \\', empty: "", "x.y_z": "1" };
  const metadata = { author: given.Author, empty: "", "x.y_z": "1" };
  for (const options of [{}, { useOctetStream: true }, { gzip: true }]) {
    const written = await files.writeFiles(
      [{ path: "meta/a", data: "a" }, { path: "meta/b", data: new Blob([LARGE]) }],
      { ...options, metadata: given });
    for (const entry of [...written, ...await files.list("meta"), await files.getInfo("meta/a")]) {
      assert.deepEqual(entry.metadata, metadata);
    }
  }
  assert.deepEqual((await files.rename("meta/a", "meta/c")).metadata, metadata);
  await files.write("meta/c", "anew");
  assert.equal((await files.getInfo("meta/c")).metadata, undefined);
  await sh(sandbox, `python3 -c 'import os
os.setxattr("meta/c", "user.e2b.by", b"command"); os.setxattr("meta/c", "user.other", b"")'`);
  assert.deepEqual((await files.getInfo("meta/c")).metadata, { by: "command" });
  await files.write("meta/d", "", { metadata: { long: "x".repeat(3900) } });
  await assert.rejects(files.write("meta/e", "", { metadata: { long: "x".repeat(4000) } }),
    invalid("4000"));
  assert.equal(await files.exists("meta/e"), false);
});

const everyCall = (target, options) => [
  () => target.write("own", "x", options), () => target.read("own", options),
  () => target.writeFiles([{ path: "own", data: "" }], options),
  () => target.exists("none", options), () => target.getInfo("own", options),
  () => target.list(".", options), () => target.makeDir("folder", options),
  () => target.rename("own", "other", options), () => target.remove("other", options),
  async () => (await target.watchDir(".", () => {}, options)).stop(),
];

test("as a user, and with a signal", async () => {
  for (const call of everyCall(files, { user: "user", requestTimeoutMs: 0 })) await call();
  for (const call of everyCall(files, { user: "root" })) await assert.rejects(call, /root/);
  for (const call of everyCall(files, { signal: AbortSignal.abort() })) await assert.rejects(call);
  assert.equal(await files.exists("own"), false);
});

test("a sandbox that is paused, or has been killed", async (t) => {
  const other = await create(t);
  await other.files.write("own", new Blob([LARGE]));
  for (const end of ["pause", "kill"]) {
    await other[end]();
    for (const call of everyCall(other.files)) {
      await assert.rejects(call, newest ? failure("SandboxNotRunningError")
        : /^TimeoutError.*was not found|^SandboxNotFoundError/);
    }
  }
});
