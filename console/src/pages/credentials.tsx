import { path, send } from "../api/client";
import { refuseIfTaken } from "../api/names";
import { usePages } from "../api/query";
import type { Credential } from "../api/types";
import { visible } from "../format";
import { actingFor, named } from "../session";
import { tell } from "../ui/action";
import { Ask, Destructive, open } from "../ui/dialog";
import { Field } from "../ui/form";
import { Empty, Heading, When } from "../ui/parts";
import { actionsColumn, Table, tenantColumn } from "../ui/table";

function edit(old?: Credential): void {
  async function submit(fields: Record<string, string>): Promise<void> {
    const body = Object.fromEntries(
      Object.entries(fields).map(([key, text]) => [key, text.trim()]),
    );

    if (!old) await refuseIfTaken("credentials", body.name!, (one: Credential) => one.name);
    await send("POST", "credentials", { body, query: { tenant: old?.tenant ?? actingFor() } });
    tell(`Stored the keys of ${body.name}.`);
  }

  open(
    <Ask title={old ? "Replace the keys" : "New credential"} action="Store" submit={submit}>
      <Field label="Name">
        <input name="name" required readOnly={!!old} defaultValue={old?.name} />
      </Field>
      <div class="pair">
        <Field label="Endpoint">
          <input
            name="endpoint"
            required
            placeholder="https://s3.example.com"
            defaultValue={old?.endpoint}
          />
        </Field>
        <Field label="Region">
          <input name="region" placeholder="us-east-1" defaultValue={old?.region} />
        </Field>
      </div>
      <Field label="Access key">
        <input name="key" required />
      </Field>
      <Field label="Secret key" hint="Neither is shown again, and no sandbox sees them.">
        <input name="secret" type="password" required autocomplete="new-password" />
      </Field>
    </Ask>,
  );
}

function actions(credential: Credential) {
  const { name, tenant } = credential;
  const remove = () => send("DELETE", path`credentials/${name}`, { query: { tenant } });

  return (
    <>
      <Destructive
        title={`Remove the credential ${named(name, tenant)}?`}
        action="Remove"
        submit={remove}
      >
        Its keys will be forgotten.
      </Destructive>
      <button onClick={() => edit(credential)}>Replace keys</button>
    </>
  );
}

export function Credentials() {
  return (
    <>
      <Heading
        title="Credentials"
        about="Keys to S3-compatible services, for templates that mount a bucket."
      >
        <button class="primary" onClick={() => edit()}>
          New credential
        </button>
      </Heading>
      <Table
        label="Credentials"
        pages={usePages<Credential>("credentials")}
        id={({ tenant, name }) => `${tenant} ${name}`}
        columns={[
          { title: "Name", cell: ({ name }) => <strong>{name}</strong> },
          tenantColumn(),
          { title: "Endpoint", kind: "text", cell: ({ endpoint }) => visible(endpoint) },
          { title: "Region", cell: ({ region }) => visible(region) },
          { title: "Changed", cell: ({ changed }) => <When time={changed} /> },
          actionsColumn(actions),
        ]}
        empty={
          <Empty title="No credentials">
            Add one, and name it in a template's <code>mounts</code>.
          </Empty>
        }
      />
    </>
  );
}
