/** Calls to the public HTTP API, which is all that the console uses. */
import { Store } from "../store";
import type { Page } from "./types";

export type Query = Record<string, string | number | boolean | string[] | undefined>;

export interface Options {
  query?: Query;
  body?: object;
  headers?: Record<string, string>;
  signal?: AbortSignal;
  /** In place of the signed-in one. */
  secret?: string;
  /** It is sent even if the page closes. */
  keepalive?: boolean;
}

export class Failure extends Error {
  constructor(
    readonly code: string,
    message: string,
  ) {
    super(message);
  }

  /** Whether the same call may well succeed in a moment. */
  get passing(): boolean {
    return this.code === "unreachable" || this.code === "unavailable";
  }
}

/* Where the API advises a call, such as resume, the console has a button of that name. */
const ADVISED_CALL = /POST \/v1\/sandboxes\/\{id\}\/(\w+)/;

export const secret = new Store("");
/** The tenant that root has chosen to act for. Empty for one's own, which for root is all. */
export const scope = new Store("");
export const reachable = new Store(true);
/** Set when the signed-in token stops working. */
export const refusal = new Store<Failure | undefined>(undefined);

export function asFailure(thrown: unknown): Failure {
  return thrown instanceof Failure
    ? thrown
    : new Failure("unreachable", "Cubby is not answering; check that cubbyd is running");
}

/** A path under /v1, whose substitutions stay single segments. */
export function path(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

function address(route: string, query: Query = {}): string {
  const fields = new URLSearchParams();

  for (const [name, value] of Object.entries({ tenant: scope.value, ...query })) {
    for (const item of [value].flat()) if (item) fields.append(name, String(item));
  }
  return `/v1/${route}?${fields}`;
}

async function failureOf(reply: Response): Promise<Failure> {
  if (reply.headers.get("Content-Type") !== "application/json") {
    return new Failure("unreachable", `the server answered ${reply.status}; try again`);
  }
  const { code, message } = (await reply.json()) as { code: string; message: string };
  return new Failure(code, message.replace(ADVISED_CALL, "$1"));
}

export async function send(
  method: string,
  route: string,
  options: Options = {},
): Promise<Response> {
  const { body, signal, keepalive } = options;
  const bearer = options.secret ?? secret.value;
  const reply = await fetch(address(route, options.query), {
    method,
    signal,
    keepalive,
    headers: { Authorization: `Bearer ${bearer}`, ...options.headers },
    body: body instanceof Blob ? body : JSON.stringify(body),
  }).catch((thrown: unknown) => {
    if (!signal?.aborted && method === "GET") reachable.set(false);
    throw asFailure(thrown);
  });

  const failure = reply.ok ? undefined : await failureOf(reply);

  reachable.set(failure?.code !== "unreachable"); // A proxy may answer in Cubby's place.
  if (!failure) return reply;
  if (failure.code === "unauthenticated" && bearer && bearer === secret.value) refusal.set(failure);
  throw failure;
}

export async function get<Reply>(route: string, options?: Options): Promise<Reply> {
  return (await send("GET", route, options)).json() as Promise<Reply>;
}

export async function post<Reply>(route: string, options?: Options): Promise<Reply> {
  return (await send("POST", route, options)).json() as Promise<Reply>;
}

/** Every page of a list that is known to be short. */
export async function getAll<Item>(route: string, options: Options = {}): Promise<Item[]> {
  const items: Item[] = [];

  for (let cursor: string | null = ""; cursor !== null;) {
    const query: Query = { ...options.query, limit: 1000, cursor };
    const page: Page<Item> = await get(route, { ...options, query });

    items.push(...page.items);
    cursor = page.next;
  }
  return items;
}

/** Server-sent events. The browser's own reader of them cannot send a token. */
export async function* events(route: string, options: Options): AsyncGenerator<[string, unknown]> {
  const reply = await send("GET", route, { ...options, headers: { Accept: "text/event-stream" } });
  const reader = reply.body!.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";

  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const blocks = (rest + piece.value).split("\n\n");

    rest = blocks.pop()!;
    for (const block of blocks) {
      const [, name, data] = /^event: (\w+)\ndata: ([^\n]*)/.exec(block) ?? [];

      if (name && data) yield [name, JSON.parse(data)];
    }
  }
}
