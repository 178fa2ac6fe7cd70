/** Following a background command's output, across restarts of cubbyd. */
import { asFailure, events, Failure, path } from "./client";
import { pause, shown } from "./query";
import type { Exit } from "./types";

const RETRY_MS = 500;

export function fromBase64(text: string): Uint8Array<ArrayBuffer> {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);

  for (let i = 0; i < bytes.length; i++) bytes[i] = characters.charCodeAt(i);
  return bytes;
}

export function toBase64(bytes: number[]): string {
  return btoa(bytes.map((byte) => String.fromCharCode(byte)).join(""));
}

/**
 * `show` is told how many bytes were lost before each piece. Gives nothing if it is aborted.
 * A browser makes six connections to a host for all its tabs, so a hidden one gives up its own.
 */
export async function followOutput(
  sandbox: string,
  command: string,
  show: (bytes: Uint8Array, lost: number) => void,
  signal: AbortSignal,
): Promise<Exit | undefined> {
  const route = path`sandboxes/${sandbox}/commands/${command}/logs`;

  for (let offset = 0; !signal.aborted; await pause(RETRY_MS).then(shown)) {
    if (document.hidden) continue;
    const round = new AbortController();

    signal.addEventListener("abort", () => round.abort(), { signal: round.signal });
    document.addEventListener("visibilitychange", () => round.abort(), { signal: round.signal });
    try {
      const query = { follow: true, encoding: "base64", offset };

      for await (const [name, data] of events(route, { query, signal: round.signal })) {
        if (name === "exit") return data as Exit;
        if (name === "error") throw new Failure((data as Failure).code, (data as Failure).message);
        if (name !== "stdout" && name !== "stderr") continue;
        const piece = data as { data: string; offset: number };
        const bytes = fromBase64(piece.data);

        show(bytes, piece.offset - offset);
        offset = piece.offset + bytes.length;
      }
    } catch (thrown) {
      if (!asFailure(thrown).passing) throw thrown;
    } finally {
      round.abort();
    }
  }
  return undefined;
}
