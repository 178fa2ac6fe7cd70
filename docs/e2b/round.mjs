// An agent's round with E2B's SDK. Nothing here is particular to Cubby.
import { CommandExitError, Sandbox } from "e2b";

const sandbox = await Sandbox.create({
  timeoutMs: 60_000,
  metadata: { task: "report" },
  envs: { TOP: "10" },
});

await sandbox.files.write([
  { path: "/home/user/sum.py", data: "import os; print(sum(range(int(os.environ['TOP']) + 1)))" },
  { path: "/home/user/site/index.html", data: "Hello from the sandbox" },
]);
await sandbox.commands.run("python3 sum.py | tee /tmp/sum", {
  onStdout: (text) => console.log("streamed:", text.trim()),
});
console.log("read:", (await sandbox.files.read("/tmp/sum")).trim());

try {
  await sandbox.commands.run("exit 3");
} catch (error) {
  if (error instanceof CommandExitError) console.log("failed with:", error.exitCode);
}

const server = await sandbox.commands.run("python3 -m http.server 3000", {
  background: true,
  cwd: "/home/user/site",
});
await sandbox.commands.run("until (: </dev/tcp/127.0.0.1/3000); do sleep 0.05; done");

await sandbox.pause();
const [listed] = await Sandbox.list({ query: { metadata: { task: "report" } } }).nextItems();
console.log("listed:", listed.state);
const again = await Sandbox.connect(listed.sandboxId);

console.log("page:", await (await fetch(`http://${again.getHost(3000)}`)).text());
console.log("link:", (await (await fetch(await again.downloadUrl("/tmp/sum"))).text()).trim());
await server.kill();

const [fork] = await again.fork();
console.log("fork:", (await fork.files.list("site")).map((entry) => entry.path).join());
await Promise.all([fork.kill(), again.kill()]);
console.log("running:", await sandbox.isRunning());
