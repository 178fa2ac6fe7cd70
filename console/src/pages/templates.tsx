import { path, send } from "../api/client";
import { refuseIfTaken } from "../api/names";
import { useGet, usePages } from "../api/query";
import type { Policy, Template, TemplateSummary } from "../api/types";
import { fieldsOf, visible } from "../format";
import { named, rights, seesAll } from "../session";
import { tell } from "../ui/action";
import { Ask, Destructive, open, Sheet } from "../ui/dialog";
import { Field, Options, readVariables } from "../ui/form";
import { Empty, Facts, Heading, Loaded, Tags } from "../ui/parts";
import { actionsColumn, Table } from "../ui/table";
import { NewSandbox } from "./create";

function variables(text: string | undefined, configurable: boolean): Template["variables"] {
  return Object.entries(readVariables(text)).map(([name, value]) => ({
    name,
    value,
    configurable,
  }));
}

async function add({
  name = "",
  fixed,
  configurable,
  ...rest
}: Record<string, string>): Promise<void> {
  const body = {
    ...rest,
    name,
    variables: [...variables(fixed, false), ...variables(configurable, true)],
  };

  await refuseIfTaken("templates", name, (one: TemplateSummary) => one.template.name);
  await send("POST", "templates", { body });
  tell(`Added the template ${name}.`);
}

function Addition() {
  const policy = useGet<Policy>("policy");

  return (
    <Ask title="New template" action="Add" submit={add}>
      <Field label="Name">
        <input name="name" required />
      </Field>
      <Field label="Description">
        <input name="description" />
      </Field>
      <Loaded result={policy}>
        {({ specs, environments }) => (
          <div class="pair">
            <Field label="Spec">
              <select name="spec">
                <Options of={specs.map(({ spec }) => spec.name)} />
              </select>
            </Field>
            <Field label="Environment">
              <select name="environment">
                <Options of={environments.map(({ name }) => name)} />
              </select>
            </Field>
          </div>
        )}
      </Loaded>
      <Field label="Fixed variables" hint="One NAME=value on each line.">
        <textarea name="fixed" rows={2} />
      </Field>
      <Field
        label="Configurable variables"
        hint="The same. Whoever makes a sandbox may change these."
      >
        <textarea name="configurable" rows={2} />
      </Field>
      <p>
        <small>
          For mounts, rules or an app, write YAML for <code>cubby template add</code>.
        </small>
      </p>
    </Ask>
  );
}

function variableNames({ variables }: Template): string[] {
  return variables.map(({ name }) => name);
}

function show(template: Template): void {
  const variables = template.variables.map(({ name, value, configurable }) =>
    configurable ? `${name}=${value} (configurable)` : name,
  );

  open(
    <Sheet title={`Template ${template.name}`}>
      <Facts of={fieldsOf({ ...template, name: "", variables })} />
    </Sheet>,
  );
}

function actions({ template, tenant }: TemplateSummary) {
  const { name } = template;
  const remove = () => send("DELETE", path`templates/${name}`, { query: { tenant } });

  return (
    <>
      {rights().manage && tenant && (
        <Destructive
          title={`Remove the template ${named(name, tenant)}?`}
          action="Remove"
          submit={remove}
        >
          Sandboxes that were made from it keep their settings.
        </Destructive>
      )}
      <button onClick={() => show(template)}>Details</button>
      {rights().create && (
        <NewSandbox template={name} tenant={tenant}>
          Use
        </NewSandbox>
      )}
    </>
  );
}

export function Templates() {
  const pages = usePages<TemplateSummary>("templates");

  return (
    <>
      <Heading
        title="Templates"
        about="What a sandbox starts from: its limits, system, variables and rules."
      >
        {rights().manage && (
          <button class="primary" onClick={() => open(<Addition />)}>
            New template
          </button>
        )}
      </Heading>
      <Table
        label="Templates"
        pages={pages}
        id={({ template, tenant }) => `${tenant} ${template.name}`}
        columns={[
          {
            title: "Template",
            cell: ({ template }) => (
              <div class="name">
                <strong>{template.name}</strong>
                <small>{visible(template.description)}</small>
              </div>
            ),
          },
          {
            title: "From",
            cell: ({ tenant }) => (tenant ? (seesAll() ? tenant : "this tenant") : "the policy"),
          },
          { title: "Spec", cell: ({ template }) => template.spec },
          { title: "Environment", cell: ({ template }) => template.environment },
          {
            title: "Variables",
            kind: "text",
            cell: ({ template }) => <Tags list={variableNames(template)} />,
          },
          actionsColumn(actions),
        ]}
        empty={
          <Empty title="No templates">
            Add one from the specs that you were granted, or ask the admin.
          </Empty>
        }
      />
    </>
  );
}
