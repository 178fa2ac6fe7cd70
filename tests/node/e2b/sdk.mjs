// The published SDK that E2B_PACKAGE names, and what the suites beside this file share.
import { setTimeout as sleep } from "node:timers/promises";

export const sdk = await import(process.env.E2B_PACKAGE);
export const newest = process.env.E2B_PACKAGE === "e2b";

// A sandbox that is killed when the test ends.
export async function create(t, ...options) {
  const sandbox = await sdk.Sandbox.create(...options);
  t.after(() => sandbox.kill());
  return sandbox;
}

export async function sh(sandbox, command) {
  return (await sandbox.commands.run(command)).stdout;
}

// The first value of `condition` that is true.
export async function eventually(condition) {
  for (const deadline = Date.now() + 1000 * process.env.PATIENCE; ; await sleep(20)) {
    const value = await condition();
    if (value) return value;
    if (Date.now() > deadline) throw new Error(`never true: ${condition}`);
  }
}

// For assert.rejects(): exactly this class, and a message with each of these words.
export function failure(name, ...words) {
  return (error) => {
    if (error.constructor !== sdk[name] || !words.every((word) => error.message.includes(word))) {
      throw error;
    }
    return true;
  };
}
