// Network options, with real connections to the closed network's web server and a port of the host.
import assert from "node:assert/strict";
import test from "node:test";
import { create, failure, newest, sdk, sh } from "./sdk.mjs";

const { PUBLIC, PUBLIC6, OTHER, PRIVATE, HOST_PORT } = process.env;
const ALL = sdk.ALL_TRAFFIC;
const HOSTS = {
  public: PUBLIC, public6: `[${PUBLIC6}]`, other: OTHER, private: PRIVATE, name: "allowed.test",
  twin: "twin.test", below: "a.below.test", host: `host.cubby.internal:${HOST_PORT}`,
};
const EVERYTHING = Object.keys(HOSTS).join(" ");

async function reached(sandbox) {
  const tries = Object.entries(HOSTS).map(([key, host]) =>
    `curl -${key === "public6" ? 6 : 4}gsfo /dev/null http://${host}/hello && echo ${key}`);
  return (await sh(sandbox, `${tries.join(";")}; true`)).trim().split("\n").join(" ");
}

async function shown(sandbox) {
  const { network: { allowOut, denyOut }, allowInternetAccess } = await sandbox.getInfo();
  return [allowOut, denyOut, allowInternetAccess];
}

// Each row: the options, and what is then reached.
const ROWS = [
  [{ denyOut: [ALL] }, ""],
  [{ denyOut: [OTHER] }, "public public6 private name twin host"],
  [{ allowOut: [PUBLIC] }, EVERYTHING],
  [{ allowOut: [PUBLIC, PRIVATE], denyOut: [ALL] }, "public private"],
  [{ allowOut: ["allowed.test", "*.below.test"], denyOut: [ALL] }, "name below"],
  [{ allowOut: [PUBLIC], denyOut: ["128.0.0.0/1", "::/0"] }, "public private name twin host"],
  [{ allowOut: [OTHER], denyOut: [OTHER] }, EVERYTHING],
  [{ allowOut: [ALL], denyOut: [ALL] }, EVERYTHING],
  [{}, EVERYTHING],
];

test("rules at creation", async (t) => {
  for (const [network, expected] of ROWS.slice(3, 6)) {
    assert.equal(await reached(await create(t, { network })), expected, JSON.stringify(network));
  }
});

test("each update replaces the last, and info shows it", async (t) => {
  const sandbox = await create(t);
  for (const [network, expected] of ROWS) {
    await sandbox.updateNetwork(network);
    assert.equal(await reached(sandbox), expected, JSON.stringify(network));
    const { allowOut, denyOut } = network;
    const open = !denyOut?.includes(ALL) || Boolean(allowOut?.includes(ALL));
    assert.deepEqual(await shown(sandbox), [allowOut, denyOut, open]);
  }
});

test("allowInternetAccess", async (t) => {
  const sandbox = await create(t, { allowInternetAccess: false });
  assert.equal(await reached(sandbox), "");
  assert.deepEqual(await shown(sandbox), [undefined, [ALL], false]);
  await sdk.Sandbox.updateNetwork(sandbox.sandboxId, { allowInternetAccess: true });
  assert.equal(await reached(sandbox), EVERYTHING);
  await sandbox.updateNetwork({ allowInternetAccess: false, allowOut: [OTHER] });
  assert.equal(await reached(sandbox), "other");
});

test("selectors, and rules that transform nothing", async (t) => {
  const sandbox = await create(t, { network: {
    allowOut: ({ rules }) => [...rules.keys()],
    denyOut: ({ allTraffic }) => [allTraffic],
    rules: { "allowed.test": [{}], "twin.test": [{ transform: { headers: {} } }] },
    maskRequestHost: "",
    ...(newest && { dnsServers: [], httpsPorts: [] }),
  } });
  assert.equal(await reached(sandbox), "name twin");
});

test("the spec is never widened", async (t) => {
  const sandbox = await create(t, "named", { allowInternetAccess: true });
  assert.deepEqual(await shown(sandbox), [["allowed.test"], [ALL], false]);
  for (const network of [{ allowOut: ["twin.test"], denyOut: [ALL] }, { allowOut: [PRIVATE] },
    { allowOut: [ALL] }, { allowOut: [OTHER], denyOut: [OTHER] }]) {
    const beyond = failure("SandboxError", network.allowOut[0], "more than the sandbox's spec");
    await assert.rejects(sandbox.updateNetwork(network), beyond);
    await assert.rejects(sdk.Sandbox.create("named", { network }), beyond);
  }
  await sandbox.updateNetwork({ denyOut: [OTHER] });
  assert.equal(await reached(sandbox), "name");
  assert.equal((await sdk.Sandbox.list().nextItems()).length, 1);
});

test("a spec with no network", async (t) => {
  const sandbox = await create(t, "none", { allowInternetAccess: false });
  await sandbox.updateNetwork({ allowInternetAccess: true });
  assert.deepEqual(await shown(sandbox), [undefined, [ALL], false]);
  await assert.rejects(sandbox.updateNetwork({ allowOut: [PUBLIC] }),
    failure("SandboxError", "more than the sandbox's spec"));
});

test("what cannot be honoured is refused by name, and changes nothing", async (t) => {
  const sandbox = await create(t, { network: { denyOut: [ALL] } });
  const egress = [
    [{ rules: { "allowed.test": [{ transform: { headers: { A: "b" } } }] } }, "network.rules"],
    [{ egressProxy: { address: "proxy.test:1080" } }, "network.egressProxy"],
    [{ denyOut: ["allowed.test"] }, "denyOut takes only addresses"],
    [{ allowOut: ["allowed.test"] }, "ALL_TRAFFIC"],
    [{ denyOut: ["198.51.100.0/33"] }, "198.51.100.0/33"],
    [{ allowOut: ["http://allowed.test"], denyOut: [ALL] }, "is a URL"],
    ...(newest ? [[{ dnsServers: [OTHER] }, "network.dnsServers"]] : []),
  ];
  const ingress = [
    [{ maskRequestHost: "inner:${PORT}" }, "network.maskRequestHost"],
    ...(newest ? [[{ httpsPorts: [3000] }, "network.httpsPorts"]] : []),
  ];
  for (const [network, word] of egress) {
    await assert.rejects(sandbox.updateNetwork(network), failure("SandboxError", word));
  }
  for (const [network, word] of [...egress, ...ingress]) {
    await assert.rejects(sdk.Sandbox.create({ network }), failure("SandboxError", word));
  }
  assert.equal(await reached(sandbox), "");
  assert.equal((await sdk.Sandbox.list().nextItems()).length, 1);
});

test("a sandbox that has gone", async (t) => {
  const sandbox = await create(t);
  await sandbox.kill();
  await assert.rejects(sandbox.updateNetwork({}), failure("SandboxNotFoundError"));
});
