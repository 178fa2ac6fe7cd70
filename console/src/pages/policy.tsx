/** The policy in force, to read. */
import { useGet, useSlices } from "../api/query";
import type { Grant, Policy } from "../api/types";
import { bytes, cores, count, duration } from "../format";
import { describeRules } from "../sandbox/network";
import { rights, seesAll } from "../session";
import { open, Sheet } from "../ui/dialog";
import { Empty, Facts, Heading, Loaded, Tags } from "../ui/parts";
import { actionsColumn, Table } from "../ui/table";

type SpecView = Policy["specs"][number];

function details({ spec, network, bandwidth }: SpecView) {
  const show = () =>
    open(
      <Sheet title={`Spec ${spec.name}`}>
        <Facts
          of={{
            Processes: spec.pids,
            "Command time-out": duration(spec.command_timeout_ms),
            Lifetime: `${duration(spec.lifetime_ms)}, and at most ${duration(spec.max_lifetime_ms)}`,
            "Stops when idle for": duration(spec.idle_timeout_ms),
            "Files kept for": duration(spec.retention_ms),
            "Largest transfer": bytes(spec.max_transfer),
            "Kept warm": spec.warm,
            Bandwidth: bandwidth && `${bytes(bandwidth)}/s`,
            ...describeRules(network),
          }}
        />
      </Sheet>,
    );

  return <button onClick={show}>Details</button>;
}

function reach({ network }: SpecView) {
  const ports = network?.host_ports.map((port) => `host:${port}`) ?? [];

  return network ? (
    <Tags list={[...network.allow, ...network.allow_cidrs, ...ports]} most={4} />
  ) : (
    "none"
  );
}

function members({ uids, gids }: Grant) {
  return <Tags list={[...uids.map((id) => `uid ${id}`), ...gids.map((id) => `gid ${id}`)]} />;
}

function quota({ max_sandboxes, max_disk }: Grant): string {
  return (
    [max_sandboxes && count(max_sandboxes, "sandbox", "sandboxes"), max_disk && bytes(max_disk)]
      .filter(Boolean)
      .join(", ") || "none"
  );
}

function Sections({ policy }: { policy: Policy }) {
  return (
    <>
      <h2>Specs</h2>
      <Table
        label="Specs"
        pages={useSlices({ data: policy.specs })}
        id={({ spec }) => spec.name}
        columns={[
          { title: "Spec", cell: ({ spec }) => <strong>{spec.name}</strong> },
          { title: "CPU", cell: ({ spec }) => cores(spec.cpu_millis) },
          { title: "Memory", cell: ({ spec }) => bytes(spec.memory) },
          {
            title: "Disk",
            cell: ({ spec }) => bytes(spec.disk) + (spec.in_memory ? ", in memory" : ""),
          },
          { title: "Lifetime", cell: ({ spec }) => duration(spec.lifetime_ms) },
          { title: "Network", kind: "text", cell: reach },
          actionsColumn(details),
        ]}
        empty={<Empty title="No spec is granted" />}
      />
      <h2>Environments</h2>
      <Table
        label="Environments"
        pages={useSlices({ data: policy.environments })}
        id={({ name }) => name}
        columns={[
          { title: "Environment", cell: ({ name }) => <strong>{name}</strong> },
          { title: "Image", cell: ({ image }) => image || "the host's system" },
          { title: "User", cell: ({ user }) => user },
          { title: "Workspace", cell: ({ workdir }) => <code>{workdir}</code> },
          {
            title: "Root",
            cell: ({ writable_root }) => (writable_root ? "writable" : "read-only"),
          },
        ]}
        empty={<Empty title="No environment is granted" />}
      />
      <h2>Grants</h2>
      <Table
        label="Grants"
        pages={useSlices({ data: policy.tenants })}
        id={({ name }) => name}
        columns={[
          { title: "Tenant", cell: ({ name }) => <strong>{name}</strong> },
          seesAll() && { title: "Members", kind: "text", cell: members },
          { title: "Specs", kind: "text", cell: ({ specs }) => <Tags list={specs} /> },
          {
            title: "Environments",
            kind: "text",
            cell: ({ environments }) => <Tags list={environments} />,
          },
          { title: "Templates", kind: "text", cell: ({ templates }) => <Tags list={templates} /> },
          {
            title: "Folders and skills",
            kind: "text",
            cell: (grant) => <Tags list={[...grant.host_folders, ...grant.skills]} />,
          },
          { title: "Quota", cell: quota },
        ]}
        empty={
          policy.local_tenants ? (
            <Empty title="Everything is granted">
              Each member of the group cubby is a tenant of its own.
            </Empty>
          ) : (
            <Empty title="Only root may use Cubby">The policy names no tenant.</Empty>
          )
        }
      />
    </>
  );
}

export function PolicyPage() {
  const about = rights().root ? (
    <>
      To change it, edit <code>/etc/cubby/policy.yaml</code> and run{" "}
      <code>sudo cubby policy apply /etc/cubby/policy.yaml</code>.
    </>
  ) : (
    "What the admin has granted you."
  );

  return (
    <>
      <Heading title="Policy" about={about} />
      <Loaded result={useGet<Policy>("policy")}>{(policy) => <Sections policy={policy} />}</Loaded>
    </>
  );
}
