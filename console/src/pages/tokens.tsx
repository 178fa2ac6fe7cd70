import { path, post, send } from "../api/client";
import { usePages } from "../api/query";
import type { Token } from "../api/types";
import { relative, visible } from "../format";
import { actingFor, rights } from "../session";
import { Ask, Destructive, open, Sheet } from "../ui/dialog";
import { Field } from "../ui/form";
import { Empty, Heading, SandboxLink, When } from "../ui/parts";
import { actionsColumn, Table, tenantColumn } from "../ui/table";

const DAY_MS = 86_400_000;

async function add({ role, note, days, sandbox = "" }: Record<string, string>): Promise<void> {
  const body = { role, note, sandbox: sandbox.trim(), lifetime_ms: Number(days) * DAY_MS };
  const { secret } = await post<Token>("tokens", { body });

  open(
    <Sheet title="Your new token">
      <Field label="Copy it now" hint="It is never shown again.">
        <input
          class="id"
          readOnly
          autofocus
          value={secret}
          onFocus={(event) => event.currentTarget.select()}
        />
      </Field>
    </Sheet>,
  );
}

function Addition() {
  const { sign_in, expires } = rights().token!;

  return (
    <Ask title={`New token for ${actingFor()}`} action="Create" submit={add}>
      <Field label="What it is for">
        <input name="note" />
      </Field>
      <Field label="Role">
        <select name="role">
          <option value="agent">Agent: uses sandboxes</option>
          <option value="approver">Approver: looks, and decides approvals</option>
          <option value="monitor">Monitor: reads metrics</option>
          <option value="admin">Admin: everything</option>
        </select>
      </Field>
      <div class="pair">
        <Field label="Lasts">
          <select name="days">
            <option value="1">A day</option>
            <option value="30" selected>
              30 days
            </option>
            <option value="365">A year</option>
            <option value="0">Until it is revoked</option>
          </select>
        </Field>
        <Field label="Only this sandbox">
          <input name="sandbox" placeholder="Any" />
        </Field>
      </div>
      {!sign_in && (
        <p class="caution">
          It ends when the token that you signed in with does{expires && `, ${relative(expires)}`}.
        </p>
      )}
    </Ask>
  );
}

function actions({ id, tenant }: Token) {
  const revoke = () => send("DELETE", path`tokens/${id}`, { query: { tenant } });

  return (
    <Destructive title={`Revoke the token ${id}?`} action="Revoke" submit={revoke}>
      {id === rights().token?.id
        ? "You are signed in with it, so you will be signed out."
        : "Its calls end at once, and so do the tokens and links that depend on it."}
    </Destructive>
  );
}

function name({ id, note }: Token) {
  return (
    <div class="name">
      <span class="id">{id}</span>
      <small>{id === rights().token?.id ? "you are signed in with this" : visible(note)}</small>
    </div>
  );
}

export function Tokens() {
  return (
    <>
      <Heading
        title="Tokens"
        about="How agents and platforms say who they are, over HTTP, MCP and E2B's SDKs."
      >
        <button class="primary" onClick={() => open(<Addition />)}>
          New token
        </button>
      </Heading>
      <Table
        label="Tokens"
        pages={usePages<Token>("tokens")}
        id={({ id }) => id}
        columns={[
          { title: "Token", cell: name },
          tenantColumn(),
          { title: "Role", cell: ({ role }) => role },
          { title: "Only for", cell: ({ sandbox }) => <SandboxLink id={sandbox} /> },
          { title: "Created", cell: ({ created }) => <When time={created} /> },
          { title: "Expires", cell: ({ expires }) => <When time={expires} /> },
          actionsColumn(actions),
        ]}
        empty={<Empty title="No tokens">Make one for each agent or platform.</Empty>}
      />
    </>
  );
}
