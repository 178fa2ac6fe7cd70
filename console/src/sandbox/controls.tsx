/** Changing a sandbox's life. */
import { path, post, send } from "../api/client";
import type { Sandbox, Stored } from "../api/types";
import { duration } from "../format";
import { go } from "../route";
import { rights } from "../session";
import { Action, tell } from "../ui/action";
import { Ask, Destructive, open } from "../ui/dialog";
import { Field } from "../ui/form";
import { isLive, isStarted } from "./facts";

const MINUTE_MS = 60_000;

function change({ id }: Sandbox, how: string, body?: object): Promise<unknown> {
  return post(path`sandboxes/${id}/${how}`, { body });
}

function extend(sandbox: Sandbox): void {
  open(
    <Ask
      title="Extend its life"
      action="Extend"
      submit={({ minutes }) => change(sandbox, "extend", { by_ms: Number(minutes) * MINUTE_MS })}
    >
      <Field
        label="By this many minutes"
        hint={`It can live for ${duration(sandbox.spec.max_lifetime_ms)} in all.`}
      >
        <input name="minutes" type="number" min={1} required defaultValue="60" />
      </Field>
    </Ask>,
  );
}

function snapshot(sandbox: Sandbox): void {
  async function submit({ name = "" }: Record<string, string>): Promise<void> {
    const made = (await change(sandbox, "snapshots", { name: name.trim() })) as Stored;

    tell(`Took the snapshot ${made.name || made.id}.`);
  }

  open(
    <Ask title="Take a snapshot" action="Take snapshot" submit={submit}>
      <Field
        label="Name, if you like"
        hint="An older snapshot gives up the name. The sandbox is frozen while its files are copied."
      >
        <input name="name" />
      </Field>
    </Ask>,
  );
}

export function Controls({ sandbox }: { sandbox: Sandbox }) {
  const { id, shared, state, spec } = sandbox;
  const name = shared || id;
  const started = isStarted(sandbox);

  async function destroy(): Promise<void> {
    await send("DELETE", path`sandboxes/${id}`);
    go("sandboxes");
    tell(`Destroyed ${name}.`);
  }

  return (
    <>
      {started && (
        <Action run={() => change(sandbox, state === "paused" ? "resume" : "pause")}>
          {state === "paused" ? "Resume" : "Pause"}
        </Action>
      )}
      {isLive(sandbox) && <button onClick={() => extend(sandbox)}>Extend</button>}
      {isLive(sandbox) && rights().create && (
        <button onClick={() => snapshot(sandbox)}>Snapshot</button>
      )}
      {started && (
        <Destructive title={`Stop ${name}?`} action="Stop" submit={() => change(sandbox, "stop")}>
          Its processes end. Its files stay{spec.in_memory && " in memory"}, and the next command
          starts it again.
        </Destructive>
      )}
      {isLive(sandbox) && (
        <Destructive
          title={`Reset ${name}?`}
          action="Reset"
          submit={() => change(sandbox, "reset")}
        >
          Its processes end, and its files are lost for good. Named workspaces stay.
        </Destructive>
      )}
      <Destructive title={`Destroy ${name}?`} action="Destroy" submit={destroy}>
        Its processes end, and its files are lost for good. To keep them, first download them under
        Files.
      </Destructive>
    </>
  );
}
