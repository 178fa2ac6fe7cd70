/** A shell in the sandbox: a background command with a terminal, so it survives cubbyd. */
import type { Terminal } from "@xterm/xterm";
import { useEffect, useRef, useState } from "preact/hooks";
import { asFailure, path, post, secret, send } from "../api/client";
import { followOutput, toBase64 } from "../api/output";
import { refresh } from "../api/query";
import type { Command, Sandbox } from "../api/types";
import { words } from "../format";
import { errands } from "../session";
import { tell } from "../ui/action";
import { Message } from "../ui/parts";
import { openScreen, painter } from "../ui/screen";

const SHELL = ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"];
const SIGHUP = 1;
const MOST_INPUT = 32_768;

/** One request at a time keeps keys in order. Those that fail are not sent again, or late. */
function connectKeys(screen: Terminal, route: string, query: { tenant: string }): void {
  let waiting: number[] = [];
  let resized = true;
  let busy = false;

  async function flush(): Promise<void> {
    if (busy) return;
    for (busy = true; waiting.length || resized;) {
      const window = resized ? { rows: screen.rows, columns: screen.cols } : undefined;
      const data = toBase64(waiting.splice(0, MOST_INPUT));

      resized = false;
      await send("POST", route, { query, body: { data, window } }).catch((thrown: unknown) => {
        waiting = [];
        if (data) tell(`What you typed was not sent: ${asFailure(thrown).message}`, "failed");
      });
    }
    busy = false;
  }

  function add(bytes: Iterable<number>): void {
    for (const byte of bytes) waiting.push(byte);
    void flush();
  }

  screen.onData((text) => add(new TextEncoder().encode(text)));
  screen.onBinary((text) => add([...text].map((character) => character.charCodeAt(0))));
  screen.onResize(() => ((resized = true), add([])));
}

/** Says how the shell ended. */
async function converse(
  { id, tenant }: Sandbox,
  screen: Terminal,
  signal: AbortSignal,
): Promise<string> {
  const body = {
    argv: SHELL,
    background: true,
    terminal: { rows: screen.rows, columns: screen.cols },
  };
  const query = { tenant };
  const command = await post<Command>(path`sandboxes/${id}/exec`, { body, query });
  const route = path`sandboxes/${id}/commands/${command.id}`;
  const running = new AbortController();

  async function hangUp(): Promise<void> {
    const options = { query, body: { signal: SIGHUP }, keepalive: true };

    if (secret.value && errands.delete(hangUp))
      await send("POST", `${route}/kill`, options).catch(() => {});
  }

  errands.add(hangUp);
  if (signal.aborted) return hangUp().then(() => "");
  signal.addEventListener("abort", hangUp, { signal: running.signal });
  signal.addEventListener("abort", () => running.abort());
  addEventListener("pagehide", hangUp, { signal: running.signal });
  connectKeys(screen, `${route}/input`, query);
  screen.options.disableStdin = false;
  screen.focus();
  refresh();
  const exit = await followOutput(id, command.id, painter(screen), signal);

  if (!exit) return "";
  running.abort();
  errands.delete(hangUp);
  screen.options.disableStdin = true;
  return exit.reason === "exited"
    ? "The shell has ended."
    : `The shell has ended: ${words(exit.reason)}.`;
}

export function Shell({ sandbox }: { sandbox: Sandbox }) {
  const frame = useRef<HTMLDivElement>(null);
  const [round, setRound] = useState(0);
  const [ending, setEnding] = useState("");

  useEffect(() => {
    const end = new AbortController();
    const screen = openScreen(frame.current!, end.signal, {
      cursorBlink: true,
      disableStdin: true,
    });

    setEnding("");

    void converse(sandbox, screen, end.signal)
      .catch((thrown: unknown) => asFailure(thrown).message)
      .then((said) => end.signal.aborted || setEnding(said));
    return () => end.abort();
  }, [round]);
  return (
    <>
      <div class="screen" tabIndex={-1}>
        <div ref={frame} />
      </div>
      {ending ? (
        <div class="notice" role="status">
          <Message text={ending} />
          <button onClick={() => setRound(round + 1)}>New shell</button>
        </div>
      ) : (
        <p class="quiet">
          The shell ends when you leave this sandbox's page. <kbd>Ctrl</kbd>+<kbd>.</kbd> takes the
          keyboard out of it. <kbd>Ctrl</kbd>+<kbd>C</kbd> copies a selection.
        </p>
      )}
    </>
  );
}
