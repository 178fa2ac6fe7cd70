// An agent's round over MCP. See ../mcp.md.
import { once } from "node:events";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const client = new Client({ name: "round", version: "1" }, { versionNegotiation: { mode: "auto" } });
await client.connect(new StreamableHTTPClientTransport(new URL("http://127.0.0.1:7080/mcp"), {
  requestInit: { headers: { Authorization: `Bearer ${process.env.CUBBY_TOKEN}` } },
}));

async function use(name, args) {
  const result = await client.callTool({ name, arguments: args }, {
    onprogress: ({ message }) => console.log(message),
    resetTimeoutOnProgress: true,
  });
  if (result.isError) throw new Error(result.content[0].text);
  return result.structuredContent ?? result.content[0].text;
}

const { id: sandbox } = await use("create_sandbox", { template: "site" });
try {
  await use("write_file", { sandbox, path: "page.py", content: "print('<h1>Hello</h1>')\n" });
  await use("edit_file", { sandbox, path: "page.py", old_text: "Hello", new_text: "Hello, web" });
  const { stdout } = await use("exec", { sandbox, command: "python3 page.py" });

  // The template's rule holds this call until somebody allows it.
  await use("write_file", { sandbox, path: "public/index.html", content: stdout });
  console.log("published", (await use("read_file", { sandbox, path: "public/index.html" })).trim());

  console.log("open", (await use("create_link", { sandbox })).url, "and then press Enter");
  await once(process.stdin, "data");
} finally {
  await use("destroy_sandbox", { sandbox });
  await client.close();
  process.stdin.destroy();
}
