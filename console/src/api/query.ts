/** Keeping what a page shows up to date. */
import { useEffect, useState } from "preact/hooks";
import { Store, useStore } from "../store";
import { asFailure, type Failure, get, getAll, type Query, reachable, scope } from "./client";
import type { Page } from "./types";

export const LIVE_MS = 2000;
export const RETRY_MS = 1000;
const HUNG_MS = 8000;
const PAGE_SIZE = 50;

export interface Result<Data> {
  data?: Data;
  failure?: Failure;
}

export interface Pages<Item> extends Result<Item[]> {
  number?: number;
  back?: () => void;
  forward?: () => void;
}

const changes = new Store(0);

/** Has everything on the page read again. */
export function refresh(): void {
  changes.set(changes.value + 1);
}

export function pause(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/** A hidden page gets no frames. */
export function shown(): Promise<unknown> {
  return document.hidden ? new Promise(requestAnimationFrame) : Promise.resolve();
}

/**
 * Loads whenever `key` changes, and then every `everyMs`, if that is given. While Cubby is away,
 * it keeps what it had and tries again. So does a poll that fails, lest it close a terminal.
 */
export function useLoad<Data>(
  key: unknown,
  load: (signal: AbortSignal) => Promise<Data>,
  everyMs = 0,
): Result<Data> {
  const name = JSON.stringify([useStore(scope), key]);
  const change = useStore(changes);
  const [result, setResult] = useState<Result<Data> & { name?: string }>({});

  async function keepLoading(signal: AbortSignal): Promise<void> {
    for (let wait = 1; wait && !signal.aborted; await pause(wait).then(shown)) {
      const hung = everyMs && setTimeout(() => reachable.set(false), HUNG_MS);

      try {
        const data = await load(signal);

        if (!signal.aborted) setResult({ name, data });
        wait = everyMs;
      } catch (thrown) {
        const failure = asFailure(thrown);

        if (signal.aborted) return;
        setResult((old) => {
          if (old.name !== name) return { name, failure };
          return failure.passing ? old : { name, failure, data: everyMs ? old.data : undefined };
        });
        wait = failure.passing ? RETRY_MS : everyMs;
      } finally {
        clearTimeout(hung);
      }
    }
  }

  useEffect(() => {
    const end = new AbortController();

    void keepLoading(end.signal);
    return () => end.abort();
  }, [name, change]);
  return result.name === name ? result : {};
}

export function useGet<Data>(route: string, query: Query = {}, everyMs = 0): Result<Data> {
  return useLoad([route, query], (signal) => get<Data>(route, { query, signal }), everyMs);
}

export function useAll<Item>(route: string, query: Query = {}, everyMs = 0): Result<Item[]> {
  return useLoad([route, query], (signal) => getAll<Item>(route, { query, signal }), everyMs);
}

/** One page at a time, so that a list's length costs the browser nothing. */
export function usePages<Item>(route: string, query: Query = {}, everyMs = 0): Pages<Item> {
  const name = JSON.stringify([useStore(scope), route, query]);
  const [trail, setTrail] = useState({ name, cursors: [] as string[] });
  const cursors = trail.name === name ? trail.cursors : [];
  const paged = { ...query, limit: PAGE_SIZE, cursor: cursors.at(-1) };
  const { data, failure } = useGet<Page<Item>>(route, paged, everyMs);
  const next = data?.next;

  return {
    data: data?.items,
    failure,
    number: cursors.length + 1,
    back: cursors.length ? () => setTrail({ name, cursors: cursors.slice(0, -1) }) : undefined,
    forward: next ? () => setTrail({ name, cursors: [...cursors, next] }) : undefined,
  };
}

/** The same, for a list that is here whole. */
export function useSlices<Item>({ data, failure }: Result<Item[]>): Pages<Item> {
  const [wanted, setWanted] = useState(1);
  const last = Math.max(1, Math.ceil((data?.length ?? 0) / PAGE_SIZE));
  const number = Math.min(wanted, last);

  return {
    data: data?.slice((number - 1) * PAGE_SIZE, number * PAGE_SIZE),
    failure,
    number,
    back: number > 1 ? () => setWanted(number - 1) : undefined,
    forward: number < last ? () => setWanted(number + 1) : undefined,
  };
}
