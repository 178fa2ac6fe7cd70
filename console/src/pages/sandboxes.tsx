/** Every sandbox, with what it is using now. */
import { useRef } from "preact/hooks";
import { getAll } from "../api/client";
import { LIVE_MS, useAll, useLoad, usePages } from "../api/query";
import { type Sandbox, STATES, type Tenant, type UsageLine } from "../api/types";
import { bytes, count, percent, visible } from "../format";
import { filter, link, setFilter } from "../route";
import { isStarted, labelsOf } from "../sandbox/facts";
import { rights } from "../session";
import { Filter } from "../ui/form";
import { Badge, Empty, Heading, Meter, When } from "../ui/parts";
import { Table, tenantColumn } from "../ui/table";
import { NewSandbox } from "./create";

interface Measure {
  at: number;
  cpu_us: number;
  memory: number;
  /** The cores that it kept busy since the measure before. */
  busy?: number;
}

function useMeasures(sandboxes: Sandbox[] = []): Map<string, Measure> {
  const only = sandboxes.filter(isStarted).map(({ id }) => id);
  const last = useRef(new Map<string, Measure>());

  async function measure(signal: AbortSignal): Promise<void> {
    const lines = only.length ? await getAll<UsageLine>("usage", { query: { only }, signal }) : [];
    const at = performance.now();

    last.current = new Map(
      lines.map(({ sandbox, usage: { cpu_us, memory } }) => {
        const before = last.current.get(sandbox);
        const busy = before && (cpu_us - before.cpu_us) / 1000 / (at - before.at);

        return [sandbox, { at, cpu_us, memory, busy }];
      }),
    );
  }

  useLoad(only, measure, LIVE_MS);
  return last.current;
}

function StateChoice() {
  const tenants = useAll<Tenant>("tenants", {}, LIVE_MS).data ?? [];
  const counts = STATES.map((state) => [state, tenants.reduce((n, t) => n + t[state], 0)] as const);
  const choices = [["", counts.reduce((sum, [, n]) => sum + n, 0)] as const, ...counts];

  return (
    <div class="choices" role="group" aria-label="State">
      {choices
        .filter(([state, n]) => n || state === "" || state === filter("state"))
        .map(([state, n]) => (
          <button
            key={state}
            aria-pressed={state === filter("state")}
            onClick={() => setFilter("state", state)}
          >
            {state || "all"} <small>{n.toLocaleString("en")}</small>
          </button>
        ))}
    </div>
  );
}

function Name({ sandbox }: { sandbox: Sandbox }) {
  const { id, shared, agent, attached } = sandbox;
  const notes = [
    shared && `shared by ${count(attached.length, "agent")}`,
    agent && `agent ${agent}`,
    ...labelsOf(sandbox),
  ];

  return (
    <div class="name">
      <a class={shared ? "" : "id"} href={link(`sandboxes/${id}`)}>
        {shared || id}
      </a>
      <small>{visible(notes.filter(Boolean).join(" · "))}</small>
    </div>
  );
}

export function Sandboxes() {
  const query = { states: filter("state"), search: filter("search").trim(), newest_first: true };
  const pages = usePages<Sandbox>("sandboxes", query, LIVE_MS);
  const measures = useMeasures(pages.data);
  const may = rights();

  function cpu({ id }: Sandbox) {
    const busy = measures.get(id)?.busy;

    return busy === undefined ? "" : percent(Math.max(busy, 0));
  }

  function memory({ id, spec }: Sandbox) {
    const used = measures.get(id)?.memory;

    return used !== undefined && <Meter used={used} limit={spec.memory} show={bytes} />;
  }

  return (
    <>
      <Heading title="Sandboxes">{may.create && <NewSandbox class="primary" />}</Heading>
      <div class="toolbar">
        {may.whole && <StateChoice />}
        <Filter name="search" label="Search by name, agent, template or label" />
      </div>
      <Table
        label="Sandboxes"
        pages={pages}
        id={({ id }) => id}
        columns={[
          { title: "Sandbox", cell: (sandbox) => <Name sandbox={sandbox} /> },
          { title: "State", cell: ({ state }) => <Badge word={state} /> },
          tenantColumn(),
          { title: "Template", cell: ({ template, spec }) => template || `spec ${spec.name}` },
          { title: "CPU", kind: "number", cell: cpu },
          { title: "Memory", cell: memory },
          { title: "Created", cell: ({ created }) => <When time={created} /> },
          { title: "Expires", cell: ({ expires }) => <When time={expires} /> },
        ]}
        empty={
          query.states || query.search ? (
            <Empty title="No sandbox matches">
              <a href={link("sandboxes")}>Show them all</a>
            </Empty>
          ) : (
            <Empty title="No sandboxes yet">
              Those that agents make appear here, as do those from <code>cubby create</code>.
              One-shot runs are under <a href={link("activity")}>Activity</a>.
            </Empty>
          )
        }
      />
    </>
  );
}
