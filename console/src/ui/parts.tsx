/** Small pieces that every page uses. */
import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Failure } from "../api/client";
import { refresh, type Result } from "../api/query";
import { relative, visible, words } from "../format";
import { link } from "../route";

export interface Parent {
  children?: ComponentChildren;
}

export function Heading({
  title,
  about,
  children,
}: Parent & { title: string; about?: ComponentChildren }) {
  useEffect(() => void (document.title = `${title} · Cubby`), [title]);
  return (
    <header class="heading">
      <div>
        <h1>{title}</h1>
        {about && <p>{about}</p>}
      </div>
      <div class="actions">{children}</div>
    </header>
  );
}

export function Card({
  title,
  aside,
  children,
}: Parent & { title: string; aside?: ComponentChildren }) {
  return (
    <section class="card">
      <header>
        <h2>{title}</h2>
        {aside}
      </header>
      {children}
    </section>
  );
}

export function Empty({ title, children }: Parent & { title: string }) {
  return (
    <div class="empty">
      <strong>{title}</strong>
      <p>{children}</p>
    </div>
  );
}

/** The API writes commands between backquotes. */
export function Message({ text }: { text: string }) {
  const pieces = visible(text.charAt(0).toUpperCase() + text.slice(1)).split("`");

  return <span>{pieces.map((piece, i) => (i % 2 ? <code>{piece}</code> : piece))}</span>;
}

export function Problem({ failure, children }: Parent & { failure: Failure }) {
  return (
    <div class="problem" role="alert">
      <Message text={failure.message} />
      {children}
    </div>
  );
}

export function Loaded<Data>(props: {
  result: Result<Data>;
  children: (data: Data) => ComponentChildren;
}) {
  const { data, failure } = props.result;

  if (data === undefined && !failure) return <p class="loading">Loading…</p>;
  return (
    <>
      {failure && (
        <Problem failure={failure}>
          <button onClick={refresh}>Try again</button>
        </Problem>
      )}
      {data !== undefined && props.children(data)}
    </>
  );
}

const TONES: Record<string, string> = {
  running: "good",
  ok: "good",
  exited: "good",
  allowed: "good",
  paused: "wary",
  stopped: "calm",
  expired: "calm",
};

export function Badge({ word, tone = TONES[word] ?? "bad" }: { word: string; tone?: string }) {
  return <span class={`badge ${tone}`}>{words(word)}</span>;
}

export function Ending({ reason, code }: { reason: string; code: number }) {
  const word = reason === "exited" ? `exit ${code}` : reason;

  return <Badge word={word} tone={word === "exit 0" ? "good" : "bad"} />;
}

export function When({ time }: { time: string | null }) {
  if (!time) return <>never</>;
  return (
    <time dateTime={time} title={new Date(time).toLocaleString()}>
      {relative(time)}
    </time>
  );
}

export function SandboxLink({ id }: { id: string }) {
  return id ? (
    <a class="id" href={link(`sandboxes/${id}`)}>
      {id}
    </a>
  ) : null;
}

/** Past `most`, the rest are a click away. */
export function Tags({ list, most = 50 }: { list: (string | number)[]; most?: number }) {
  const [whole, setWhole] = useState(false);

  return list.length ? (
    <span class="tags">
      {list.slice(0, whole ? undefined : most).map((item) => (
        <code>{visible(String(item))}</code>
      ))}
      {!whole && list.length > most && (
        <button class="plain" onClick={() => setWhole(true)}>
          and {list.length - most} more
        </button>
      )}
    </span>
  ) : null;
}

/** Leaves out those with no value. A list becomes tags. */
export function Facts({ of }: { of: Record<string, ComponentChildren | string[]> }) {
  const known = Object.entries(of).filter(([, value]) =>
    Array.isArray(value) ? value.length : value,
  );

  return (
    <dl class="facts">
      {known.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{Array.isArray(value) ? <Tags list={value as string[]} /> : value}</dd>
        </div>
      ))}
    </dl>
  );
}

/** With no limit, only the amount. */
export function Meter(props: { used: number; limit: number; show: (amount: number) => string }) {
  const { used, limit, show } = props;

  if (!limit) return <>{show(used)}</>;
  return (
    <label class="meter">
      <span>
        {show(used)} <small>of {show(limit)}</small>
      </span>
      <progress class={used > 0.9 * limit ? "full" : ""} value={used} max={limit} />
    </label>
  );
}

export function Tabs(props: { label: string; tabs: [string, string, boolean][] }) {
  return (
    <nav class="tabs" aria-label={props.label}>
      {props.tabs.map(([title, href, chosen]) => (
        <a key={title} href={href} aria-current={chosen ? "page" : undefined}>
          {title}
        </a>
      ))}
    </nav>
  );
}
