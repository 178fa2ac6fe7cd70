/** The audit trail, newest first: of all sandboxes, or of one. */
import type { Query } from "../api/client";
import { LIVE_MS, usePages } from "../api/query";
import type { AuditRecord } from "../api/types";
import { commandLine, duration, fieldsOf, visible, words } from "../format";
import { filter, setFilter } from "../route";
import { open, Sheet } from "../ui/dialog";
import { Filter } from "../ui/form";
import { Badge, Empty, Ending, Facts, Heading, Message, SandboxLink, When } from "../ui/parts";
import { actionsColumn, type Column, Table, tenantColumn } from "../ui/table";

interface View {
  query: Query;
  columns: Column<AuditRecord>[];
  none: [title: string, explanation: string];
}

function command({ program, arguments: all }: AuditRecord): string {
  return program && commandLine(all.length ? all : [program]);
}

function subject(record: AuditRecord) {
  const { path, destination, url, credential, snapshot, template, subject } = record;
  const names = [path, destination, url, credential, snapshot, subject].filter(Boolean);

  return <code class="clipped">{command(record) || visible(names.join(" → ") || template)}</code>;
}

function outcome({ operation, outcome, exit_code }: AuditRecord) {
  return operation === "exit" ? (
    <Ending reason={outcome} code={exit_code} />
  ) : (
    <Badge word={outcome} />
  );
}

const GENERAL: Column<AuditRecord>[] = [
  { title: "Operation", cell: ({ operation }) => visible(words(operation)) },
  { title: "Subject", kind: "text", cell: subject },
  { title: "Outcome", cell: outcome },
];

const VIEWS = {
  runs: {
    query: { operation: "exit" },
    columns: [
      { title: "Command", kind: "text", cell: subject },
      { title: "Result", cell: outcome },
      {
        title: "Took",
        kind: "number",
        cell: ({ usage }) => usage && duration(usage.run_us / 1000),
      },
    ],
    none: ["No runs", "Each command appears here when it ends."],
  },
  blocked: {
    query: { operation: "resolve,connect,send", outcome: "denied" },
    columns: [
      { title: "Destination", kind: "text", cell: subject },
      { title: "Why", kind: "text", cell: ({ reason }) => <Message text={reason} /> },
      { title: "Tries", kind: "number", cell: ({ count }) => count },
    ],
    none: [
      "Nothing was blocked",
      "Names and addresses that the network's rules refuse appear here.",
    ],
  },
  failures: {
    query: { failed: true },
    columns: GENERAL,
    none: ["No failures", "Calls that were refused, or went wrong, appear here."],
  },
  everything: {
    query: {},
    columns: GENERAL,
    none: ["No records", "Every command, file transfer and change is recorded here."],
  },
} satisfies Record<string, View>;

type ViewName = keyof typeof VIEWS;

function details(record: AuditRecord) {
  const show = () =>
    open(
      <Sheet title="Audit record">
        <Facts of={fieldsOf({ ...record, version: 0 })} />
      </Sheet>,
    );

  return <button onClick={show}>Details</button>;
}

export function Records({
  view,
  query = {},
  sandbox,
}: {
  view: ViewName;
  query?: Query;
  sandbox?: string;
}) {
  const { columns, none, query: own }: View = VIEWS[view];
  const pages = usePages<AuditRecord>(
    "audit",
    { ...query, ...own, ...(sandbox && { sandbox }), newest_first: true },
    LIVE_MS,
  );

  return (
    <Table
      label="Records"
      pages={pages.failure?.code === "not_found" ? { data: [] } : pages}
      id={({ id }) => id}
      columns={[
        { title: "When", cell: ({ time }) => <When time={time} /> },
        !sandbox && tenantColumn(),
        !sandbox && { title: "Sandbox", cell: (record) => <SandboxLink id={record.sandbox} /> },
        { title: "Agent", cell: ({ agent }) => visible(agent) },
        ...columns,
        actionsColumn(details),
      ]}
      empty={
        Object.values(query).some(Boolean) ? (
          <Empty title="No record matches">A filter must be the whole id, key or operation.</Empty>
        ) : (
          <Empty title={none[0]}>{none[1]}</Empty>
        )
      }
    />
  );
}

export function Trail({ sandbox, first }: { sandbox?: string; first: ViewName }) {
  const view = Object.hasOwn(VIEWS, filter("view")) ? (filter("view") as ViewName) : first;
  const general = VIEWS[view].columns === GENERAL;
  const filters = [!sandbox && "sandbox", "agent", general && "operation"].filter(
    (name) => name !== false,
  );

  return (
    <>
      <div class="toolbar">
        <div class="choices" role="group" aria-label="Records">
          {Object.keys(VIEWS).map((name) => (
            <button key={name} aria-pressed={name === view} onClick={() => setFilter("view", name)}>
              {name}
            </button>
          ))}
        </div>
        {filters.map((name) => (
          <Filter key={name} name={name} label={`Filter by ${name}`} />
        ))}
      </div>
      <Records
        view={view}
        sandbox={sandbox}
        query={Object.fromEntries(filters.map((name) => [name, filter(name).trim()]))}
      />
    </>
  );
}

export function Activity() {
  return (
    <>
      <Heading
        title="Activity"
        about="The audit trail, as it grows. It holds no file's contents."
      />
      <Trail first="runs" />
    </>
  );
}
