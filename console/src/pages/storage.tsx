/** What outlives sandboxes: snapshots and named workspaces. */
import { path, send } from "../api/client";
import { download } from "../api/download";
import { usePages } from "../api/query";
import type { Stored } from "../api/types";
import { bytes, visible } from "../format";
import { link, route } from "../route";
import { named } from "../session";
import { Action } from "../ui/action";
import { Destructive } from "../ui/dialog";
import { Empty, Heading, SandboxLink, Tabs, When } from "../ui/parts";
import { actionsColumn, Table, tenantColumn } from "../ui/table";
import { create } from "./create";

function Actions({ folder, item: { id, name, tenant } }: { folder: string; item: Stored }) {
  const own = path`${folder}/${id}`;
  const save = () =>
    download(`${own}/archive`, `${name || id}.zip`, { query: { tenant, format: "zip" } });

  return (
    <>
      <Destructive
        title={`Remove ${named(name || id, tenant)}?`}
        action="Remove"
        submit={() => send("DELETE", own, { query: { tenant } })}
      >
        Its files will be lost for good.
        {folder === "snapshots" && " Sandboxes that were forked from it keep theirs."}
      </Destructive>
      <Action run={save}>Download</Action>
      {folder === "snapshots" && (
        <Action run={() => create({ snapshot: id, start: true }, tenant)}>Fork</Action>
      )}
    </>
  );
}

function name({ id, name }: Stored) {
  return (
    <div class="name">
      <strong class={name ? "" : "id"}>{visible(name) || id}</strong>
      {name && <small class="id">{id}</small>}
    </div>
  );
}

export function Storage() {
  const workspaces = route.value.query.has("workspaces");
  const folder = workspaces ? "workspaces" : "snapshots";
  const pages = usePages<Stored>(folder);

  return (
    <>
      <Heading
        title="Snapshots"
        about="Files that outlive their sandbox. They count against the tenant's disk."
      />
      <Tabs
        label="Kind"
        tabs={[
          ["Snapshots", link("snapshots"), !workspaces],
          ["Named workspaces", link("snapshots", { workspaces: "1" }), workspaces],
        ]}
      />
      <Table
        label={folder}
        pages={pages}
        id={({ tenant, id }) => `${tenant} ${id}`}
        columns={[
          { title: "Name", cell: name },
          tenantColumn(),
          { title: "Template", cell: ({ template }) => template },
          {
            title: workspaces ? "In use by" : "Taken from",
            cell: (item) => <SandboxLink id={workspaces ? item.used_by : item.sandbox} />,
          },
          {
            title: workspaces ? "Capacity" : "Size",
            kind: "number",
            cell: ({ size }) => bytes(size),
          },
          { title: "Created", cell: ({ created }) => <When time={created} /> },
          actionsColumn((item: Stored) => <Actions folder={folder} item={item} />),
        ]}
        empty={
          workspaces ? (
            <Empty title="No named workspaces">
              One is made when it is first used, as by <code>cubby run --workspace NAME</code>.
            </Empty>
          ) : (
            <Empty title="No snapshots">
              Take one on a sandbox's page, and fork it as often as you like.
            </Empty>
          )
        }
      />
    </>
  );
}
