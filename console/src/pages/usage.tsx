/** What each tenant has used, and what it holds against its quotas. */
import type { Query } from "../api/client";
import { LIVE_MS, type Result, useAll, usePages, useSlices } from "../api/query";
import type { Tenant, UsageLine } from "../api/types";
import { bytes, cores, duration } from "../format";
import { Empty, Heading, Meter, SandboxLink } from "../ui/parts";
import { type Column, Table, tenantColumn } from "../ui/table";

const USED: Column<UsageLine>[] = [
  { title: "Running time", kind: "number", cell: ({ usage }) => duration(usage.run_us / 1000) },
  { title: "CPU time", kind: "number", cell: ({ usage }) => duration(usage.cpu_us / 1000) },
  { title: "Peak memory", kind: "number", cell: ({ usage }) => bytes(usage.peak_memory) },
  { title: "Disk in use", kind: "number", cell: ({ usage }) => bytes(usage.disk) },
  { title: "Sent", kind: "number", cell: ({ usage }) => bytes(usage.sent) },
  { title: "Received", kind: "number", cell: ({ usage }) => bytes(usage.received) },
];

const TENANT: Column<{ tenant: string }> = {
  title: "Tenant",
  cell: ({ tenant }) => <strong>{tenant}</strong>,
};

export function placesOf({ running, paused, stopped }: Tenant): number {
  return running + paused + stopped;
}

export function Holdings({
  tenants,
  totals = [],
}: {
  tenants: Result<Tenant[]>;
  totals?: UsageLine[];
}) {
  const stored = new Map(totals.map((line) => [line.tenant, line.stored]));

  return (
    <Table
      label="Tenants"
      pages={useSlices(tenants)}
      id={({ tenant }) => tenant}
      columns={[
        TENANT,
        {
          title: "Sandboxes",
          cell: (t) => <Meter used={placesOf(t)} limit={t.max_sandboxes} show={String} />,
        },
        {
          title: "Disk reserved",
          cell: (t) => (
            <Meter used={t.disk + (stored.get(t.tenant) ?? 0)} limit={t.max_disk} show={bytes} />
          ),
        },
        { title: "Running", kind: "number", cell: ({ running }) => running },
        { title: "CPU allowed", kind: "number", cell: ({ cpu_millis }) => cores(cpu_millis) },
        { title: "Memory allowed", kind: "number", cell: ({ memory }) => bytes(memory) },
      ]}
      empty={<Empty title="No tenant holds anything yet" />}
    />
  );
}

export function useTotals(query?: Query): Result<UsageLine[]> {
  return useAll<UsageLine>("usage", { ...query, totals: true }, 5 * LIVE_MS);
}

export function UsagePage() {
  const totals = useTotals();

  return (
    <>
      <Heading title="Usage" />
      <h2>Held now</h2>
      <Holdings tenants={useAll<Tenant>("tenants", {}, LIVE_MS)} totals={totals.data} />
      <h2>Used so far</h2>
      <Table
        label="Totals"
        pages={useSlices(totals)}
        id={({ tenant }) => tenant}
        columns={[TENANT, ...USED]}
        empty={<Empty title="Nothing has run yet">One-shot runs count here too.</Empty>}
      />
      <h2>By running sandbox</h2>
      <Table
        label="Running sandboxes"
        pages={usePages<UsageLine>("usage", { live: true }, 5 * LIVE_MS)}
        id={({ sandbox }) => sandbox}
        columns={[
          { title: "Sandbox", cell: ({ sandbox }) => <SandboxLink id={sandbox} /> },
          tenantColumn(),
          ...USED,
        ]}
        empty={<Empty title="No sandbox is running" />}
      />
    </>
  );
}
