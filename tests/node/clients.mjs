// Every tool through both official clients, on both transports, in each revision that they speak.
// The clients check each result against the tool's output schema. Prints a line for each round.
import assert from "node:assert/strict";
import * as next from "@modelcontextprotocol/client";
import * as nextStdio from "@modelcontextprotocol/client/stdio";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const { CUBBY_URL, CUBBY_TOKEN } = process.env;
const PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";
const PATIENT = { timeout: 600000 };

const sdk = {
  Client, StdioClientTransport, StreamableHTTPClientTransport,
  call: (client, params, options) => client.callTool(params, undefined, options),
};
const client = { ...next, ...nextStdio, call: (client, params, options) => client.callTool(params, options) };
const kinds = [
  ["sdk", sdk, {}],
  ["client", client, { versionNegotiation: { mode: "legacy" } }],
  ["client", client, { versionNegotiation: { mode: "auto", probe: { timeoutMs: PATIENT.timeout } } }],
];
const transports = {
  stdio: (library) => new library.StdioClientTransport({ command: "cubby", args: ["mcp"] }),
  http: (library) => new library.StreamableHTTPClientTransport(new URL("/mcp", CUBBY_URL), {
    requestInit: { headers: { Authorization: `Bearer ${CUBBY_TOKEN}` } },
  }),
};

async function until(condition) {
  while (!(await condition())) await new Promise((wake) => setTimeout(wake, 10));
}

async function round(library, session) {
  const unused = new Set((await session.listTools()).tools.map((tool) => tool.name));
  let sandbox;
  const attempt = (name, args, options) => {
    unused.delete(name);
    return library.call(session, { name, arguments: { sandbox, ...args } }, { ...PATIENT, ...options });
  };
  const use = async (name, args) => {
    const result = await attempt(name, args);
    assert(!result.isError, JSON.stringify(result));
    return result;
  };
  const data = async (name, args) => (await use(name, args)).structuredContent;

  sandbox = (await data("create_sandbox")).id;
  await use("write_file", { path: "a/b.txt", content: "one é\n" });
  assert.equal((await data("edit_file", { path: "a/b.txt", old_text: "one", new_text: "two" })).replaced, 1);
  assert.equal((await data("exec", { command: "cat a/b.txt" })).stdout, "two é\n");
  assert.equal((await use("read_file", { path: "a/b.txt" })).content[0].text, "two é\n");
  assert.deepEqual((await data("list_files", { path: "a" })).entries, [{ path: "a/b.txt", type: "file", size: 7 }]);
  await use("write_file", { path: "p", content: PNG, encoding: "base64" });
  assert.deepEqual((await use("read_file", { path: "p" })).content, [{ type: "image", mimeType: "image/png", data: PNG }]);
  await use("write_file", { path: "z", content: "\0" });
  assert.equal((await use("read_file", { path: "z" })).content[0].resource.blob, "AA==");
  assert.match((await attempt("read_file", { path: "none" })).content[0].text, /^file_not_found: /);

  // The longest reply there is must fit the clients' buffers.
  await use("exec", { command: "head -c 1048576 /dev/zero | tr '\\0' '\\1' >long" });
  assert.equal((await use("read_file", { path: "long" })).content[0].text.length, 1048576);

  const { command_id } = await data("exec", { command: "sleep 600", background: true });
  assert.equal((await data("command_output", { command_id })).reason, "running");
  await use("kill_command", { command_id });
  assert.equal((await data("command_output", { command_id, wait_seconds: 600 })).exit_code, 137);

  const isBusy = async () => (await attempt("list_files")).isError;
  const stop = new AbortController();
  const running = attempt("exec", { command: "sleep 600" }, { signal: stop.signal });
  await until(isBusy);
  stop.abort();
  await assert.rejects(running);
  await until(async () => !(await isBusy()));

  if (unused.has("create_link")) assert.match((await data("create_link", { download: "." })).url, /^http:/);
  await use("extend_sandbox", { seconds: 60 });
  await use("destroy_sandbox");
  assert.deepEqual([...unused], []);
}

for (const [name, library, options] of kinds) {
  for (const [way, open] of Object.entries(transports)) {
    const session = new library.Client({ name: "test", version: "1" }, options);
    const transport = open(library);
    const inform = transport.setProtocolVersion?.bind(transport);
    let revision;
    transport.setProtocolVersion = (version) => {
      revision = version;
      inform?.(version);
    };
    await session.connect(transport, PATIENT);
    await round(library, session);
    console.log(name, way, session.getNegotiatedProtocolVersion?.() ?? revision);
    await session.close();
  }
}
