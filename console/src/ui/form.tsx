/** Forms, which keep what was typed when they are refused. */
import { useState } from "preact/hooks";
import { asFailure, Failure } from "../api/client";
import { refresh } from "../api/query";
import { filter, setFilter } from "../route";
import { type Parent, Problem } from "./parts";

export type Submit = (fields: Record<string, string>) => Promise<unknown>;

interface Props extends Parent {
  action: string;
  submit: Submit;
  danger?: boolean;
  cancel?: () => void;
}

export function Form({ action, submit, danger, cancel, children }: Props) {
  const [busy, setBusy] = useState(false);
  const [failure, setFailure] = useState<Failure | undefined>(undefined);

  async function send(event: Event): Promise<void> {
    const fields = Object.fromEntries(new FormData(event.currentTarget as HTMLFormElement));

    event.preventDefault();
    if (busy) return;
    setBusy(true);
    setFailure(undefined);
    try {
      await submit(fields as Record<string, string>);
      refresh();
    } catch (thrown) {
      setFailure(asFailure(thrown));
    }
    setBusy(false);
  }

  return (
    <form onSubmit={send} autocomplete="off" spellcheck={false}>
      {children}
      {failure && <Problem failure={failure} />}
      <footer>
        {cancel && (
          <button type="button" autofocus={danger} onClick={cancel}>
            Cancel
          </button>
        )}
        <button class={danger ? "danger" : "primary"} aria-disabled={busy}>
          {action}
        </button>
      </footer>
    </form>
  );
}

export function Field({ label, hint, children }: Parent & { label: string; hint?: string }) {
  return (
    <label class="field">
      <span>{label}</span>
      {children}
      {hint && <small>{hint}</small>}
    </label>
  );
}

export function Options({ of }: { of: readonly string[] }) {
  return (
    <>
      {of.map((name) => (
        <option key={name}>{name}</option>
      ))}
    </>
  );
}

/** A box whose text is one of the page's filters. */
export function Filter({ name, label, list }: { name: string; label: string; list?: string }) {
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={label}
      list={list}
      spellcheck={false}
      value={filter(name)}
      onInput={(event) => setFilter(name, event.currentTarget.value)}
    />
  );
}

/** Lines of NAME=value. */
export function readVariables(text = ""): Record<string, string> {
  const lines = text.split(/\r?\n/).filter((line) => line.trim());

  return Object.fromEntries(
    lines.map((line) => {
      const [, name, value] = /^\s*([^=\s]+)\s*=(.*)/s.exec(line) ?? [];

      if (!name) throw new Failure("invalid_argument", `write "${line}" as NAME=value`);
      return [name, value ?? ""];
    }),
  );
}
