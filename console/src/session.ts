/** Who is signed in. The token stays in this tab's storage, and is lent to the console's others. */
import { asFailure, Failure, get, path, post, refusal, scope, secret, send } from "./api/client";
import { pause, RETRY_MS } from "./api/query";
import type { Token } from "./api/types";
import { Store } from "./store";

const KEY = "cubby.token";
const SCOPE_KEY = "cubby.tenant";
const OTHER_TABS_MS = 150;
const ERRANDS_MS = 5000;

export type Session =
  { state: "starting" } | { state: "out"; why?: string } | { state: "in"; token: Token };

export const session = new Store<Session>({ state: "starting" });

/** Calls to make before signing out. If the token ends first, they wait for the next. */
export const errands = new Set<() => Promise<void>>();

const tabs = new BroadcastChannel(KEY);

function runErrands(): Promise<unknown> {
  return Promise.race([Promise.all([...errands].map((run) => run())), pause(ERRANDS_MS)]);
}

/** What to offer. The daemon decides what is allowed. */
export function rights() {
  const token = session.value.state === "in" ? session.value.token : undefined;
  const admin = token?.role === "admin";
  const use = admin || token?.role === "agent";
  const whole = !token?.sandbox;

  return {
    token,
    use,
    whole,
    create: use && whole,
    decide: admin || token?.role === "approver",
    admin,
    manage: admin && whole,
    root: admin && whole && token.tenant === "root",
  };
}

/** Whether lists hold more than one tenant's objects. */
export function seesAll(): boolean {
  return rights().root && !scope.value;
}

/** Tenants may use the same names, so root's questions say whose is meant. */
export function named(name: string, tenant: string): string {
  return seesAll() ? `${name} of ${tenant}` : name;
}

/** Whose anything new will be. */
export function actingFor(): string {
  return scope.value || rights().token!.tenant;
}

export async function signIn(given: string): Promise<void> {
  const token = await get<Token>("whoami", { secret: given, query: { tenant: "" } });

  if (token.role === "link" || token.role === "monitor") {
    throw new Failure("denied", `a ${token.role}'s token cannot use the console; make another`);
  }
  sessionStorage.setItem(KEY, given);
  secret.set(given);
  if (token.id !== rights().token?.id) void runErrands();
  session.value = { state: "in", token };
  scope.set((rights().root && sessionStorage.getItem(SCOPE_KEY)) || "");
  session.set(session.value);
}

function forget(why?: string): void {
  sessionStorage.removeItem(KEY);
  secret.set("");
  session.set({ state: "out", why });
}

/** A token that was pasted may serve others too, so only a link's is revoked. */
export async function signOut(): Promise<void> {
  const { token } = rights();

  await runErrands();
  if (token?.sign_in) await send("DELETE", path`tokens/${token.id}`, { query: { tenant: "" } });
  tabs.postMessage({ leaving: secret.value });
  forget();
}

async function findSecret(ticket: string | undefined): Promise<string | null> {
  if (ticket)
    return (await post<Token>("redeem", { secret: ticket, query: { tenant: "" } })).secret;
  if (!sessionStorage.getItem(KEY)) {
    tabs.postMessage({ asking: true });
    await pause(OTHER_TABS_MS);
  }
  return sessionStorage.getItem(KEY);
}

async function begin(ticket?: string): Promise<void> {
  try {
    const found = await findSecret(ticket);

    return found ? await signIn(found) : forget();
  } catch (thrown) {
    const failure = asFailure(thrown);

    if (failure.passing) return pause(RETRY_MS).then(() => begin(ticket));
    if (failure.code !== "unauthenticated") return forget(failure.message);
    if (!ticket) return refusal.set(failure);
    await begin();
    if (session.value.state === "out") forget("That link has been used, or is too old.");
  }
}

/** The ticket leaves the address before anything else happens. */
function beginWithAddress(): void {
  const ticket = /^#ticket=(\w+)/.exec(location.hash)?.[1];

  if (ticket) location.replace("#/");
  if (ticket || session.value.state === "starting") void begin(ticket);
}

export function startSession(): void {
  tabs.onmessage = ({ data }: MessageEvent<{ asking?: true; lent?: string; leaving?: string }>) => {
    if (data.asking && secret.value) tabs.postMessage({ lent: secret.value });
    if (data.leaving && data.leaving === secret.value) forget();
    if (data.lent && session.value.state !== "in") {
      sessionStorage.setItem(KEY, data.lent);
      if (session.value.state === "out") void begin();
    }
  };
  refusal.watch(() => forget("Your sign-in has expired, or was revoked. Sign in again to go on."));
  scope.watch((tenant) => sessionStorage.setItem(SCOPE_KEY, tenant));
  beginWithAddress();
  addEventListener("hashchange", () => location.hash.startsWith("#ticket=") && beginWithAddress());
}
