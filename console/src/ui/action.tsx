/** Doing something for the user, and saying how it went. */
import { useState } from "preact/hooks";
import { asFailure } from "../api/client";
import { refresh } from "../api/query";
import { Store, useStore } from "../store";
import { Message, type Parent } from "./parts";

const NOTICE_MS = 4000;

type Kind = "done" | "working" | "failed";

const notice = new Store<{ text: string; kind: Kind } | undefined>(undefined);

/** Only word of something that is done goes away by itself. */
export function tell(text: string, kind: Kind = "done"): void {
  const told = { text, kind };

  notice.set(told);
  if (kind === "done") setTimeout(() => notice.value === told && notice.set(undefined), NOTICE_MS);
}

export function Notice() {
  const told = useStore(notice);

  return (
    <div class="notices" role="status">
      {told && (
        <div class={told.kind === "failed" ? "problem" : "notice"}>
          <Message text={told.text} />
          <button onClick={() => notice.set(undefined)}>Dismiss</button>
        </div>
      )}
    </div>
  );
}

export async function attempt(work: () => Promise<unknown>): Promise<void> {
  notice.set(undefined);
  await work().catch((thrown: unknown) => tell(asFailure(thrown).message, "failed"));
  refresh();
}

/** A button that does its work once at a time. */
export function Action(
  props: Parent & { run: () => Promise<unknown>; class?: string; waiting?: boolean },
) {
  const [running, setRunning] = useState(false);
  const busy = running || !!props.waiting;

  function click(): void {
    if (busy) return;
    setRunning(true);
    void attempt(props.run).then(() => setRunning(false));
  }

  return (
    <button type="button" class={props.class} aria-disabled={busy} onClick={click}>
      {props.children}
    </button>
  );
}
