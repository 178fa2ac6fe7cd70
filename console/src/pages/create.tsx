/** Making a sandbox, from a template or a snapshot. */
import { useState } from "preact/hooks";
import { post } from "../api/client";
import { useAll } from "../api/query";
import type { Sandbox, Template, TemplateSummary } from "../api/types";
import { visible } from "../format";
import { go } from "../route";
import { actingFor, rights } from "../session";
import { Ask, open } from "../ui/dialog";
import { Field, Options, readVariables } from "../ui/form";
import { Loaded, type Parent } from "../ui/parts";

const VARIABLE = "variable:";

interface Start {
  template?: string;
  tenant?: string;
}

export async function create(body: object, tenant: string): Promise<void> {
  go(`sandboxes/${(await post<Sandbox>("sandboxes", { body, query: { tenant } })).id}`);
}

function TemplateFields({ templates, first }: { templates: Template[]; first: string }) {
  const [name, setName] = useState(first);
  const chosen = templates.find((template) => template.name === name) ?? templates[0];

  if (!chosen)
    return <p>This tenant has no template. Add one under Templates, or ask the admin.</p>;
  return (
    <>
      <Field
        label="Template"
        hint={visible(chosen.description) || `${chosen.spec} on ${chosen.environment}`}
      >
        <select
          name="template"
          value={chosen.name}
          onChange={(event) => setName(event.currentTarget.value)}
        >
          <Options of={templates.map((template) => template.name)} />
        </select>
      </Field>
      {chosen.variables
        .filter(({ configurable }) => configurable)
        .map(({ name, value }) => (
          <Field key={`${chosen.name} ${name}`} label={name}>
            <input name={VARIABLE + name} defaultValue={value} />
          </Field>
        ))}
    </>
  );
}

function Creation({ template = "default", tenant }: Start) {
  const owner = tenant || actingFor();
  const templates = useAll<TemplateSummary>("templates", { tenant: owner });

  async function submit({
    template,
    shared,
    agent,
    others,
    ...rest
  }: Record<string, string>): Promise<void> {
    const configured = Object.entries(rest).map(([key, value]) => [
      key.slice(VARIABLE.length),
      value,
    ]);
    const env = { ...readVariables(others), ...Object.fromEntries(configured) };

    await create(
      { template, shared: shared?.trim(), agent: agent?.trim(), env, start: true },
      owner,
    );
  }

  return (
    <Ask
      title={rights().root ? `New sandbox for ${owner}` : "New sandbox"}
      action="Create"
      submit={submit}
    >
      <Loaded result={templates}>
        {(all) => <TemplateFields templates={all.map((one) => one.template)} first={template} />}
      </Loaded>
      <details>
        <summary>More options</summary>
        <Field label="Shared name" hint="Agents can attach to it by this name.">
          <input name="shared" />
        </Field>
        <Field label="Agent" hint="Or make it this agent's own.">
          <input name="agent" />
        </Field>
        <Field label="Other variables" hint="One NAME=value on each line.">
          <textarea name="others" rows={3} />
        </Field>
      </details>
    </Ask>
  );
}

export function NewSandbox({
  children = "New sandbox",
  class: look,
  ...start
}: Start & Parent & { class?: string }) {
  return (
    <button class={look} onClick={() => open(<Creation {...start} />)}>
      {children}
    </button>
  );
}
