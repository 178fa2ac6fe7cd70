/** The workspace's files. Each look is audited, so it is read again only when asked. */
import { useRef, useState } from "preact/hooks";
import { path, post, send } from "../api/client";
import { downloadArchive } from "../api/download";
import { refresh, usePages } from "../api/query";
import type { Entry, Sandbox } from "../api/types";
import { bytes, visible } from "../format";
import { filter, link } from "../route";
import { Action } from "../ui/action";
import { Ask, Destructive, open } from "../ui/dialog";
import { Field } from "../ui/form";
import { Icon } from "../ui/icons";
import { Empty, When } from "../ui/parts";
import { actionsColumn, Table } from "../ui/table";
import { isLive } from "./facts";
import { Preview } from "./preview";
import { inside, save, upload } from "./transfer";

interface Item {
  sandbox: Sandbox;
  entry: Entry;
}

function folderLink({ id }: Sandbox, folder: string): string {
  return link(`sandboxes/${id}/files`, { folder });
}

function Crumbs({ sandbox, folder }: { sandbox: Sandbox; folder: string }) {
  const names = folder ? folder.split("/") : [];

  return (
    <nav class="crumbs" aria-label="Folder">
      <a href={folderLink(sandbox, "")}>{sandbox.environment.workdir}</a>
      {names.map((name, i) => (
        <a href={folderLink(sandbox, names.slice(0, i + 1).join("/"))}>{visible(name)}</a>
      ))}
    </nav>
  );
}

/** The API names files in UTF-8, so any other name would reach the wrong file, or none. */
function Name({ sandbox, entry }: Item) {
  const { name, type, raw_path, link_target } = entry;
  const label = (
    <>
      <Icon shape={type} /> {visible(name)}
    </>
  );

  if (raw_path)
    return (
      <span class="entry">
        {label} <small>not UTF-8; use the terminal</small>
      </span>
    );
  if (type === "folder")
    return (
      <a class="entry" href={folderLink(sandbox, entry.path)}>
        {label}
      </a>
    );
  if (type !== "file")
    return (
      <span class="entry">
        {label} {link_target && <small>→ {visible(link_target)}</small>}
      </span>
    );
  return (
    <button class="entry plain" onClick={() => open(<Preview sandbox={sandbox} entry={entry} />)}>
      {label}
    </button>
  );
}

function Actions({ sandbox, entry }: Item) {
  const query = { path: entry.path, recursive: true };
  const remove = () => send("DELETE", path`sandboxes/${sandbox.id}/files`, { query });

  return (
    <>
      {isLive(sandbox) && (
        <Destructive title={`Delete ${visible(entry.name)}?`} action="Delete" submit={remove}>
          It will be lost for good{entry.type === "folder" && ", with all that is in it"}.
        </Destructive>
      )}
      {(entry.type === "file" || entry.type === "folder") && (
        <Action run={() => save(sandbox, entry)}>Download</Action>
      )}
    </>
  );
}

function makeFolder({ id }: Sandbox, folder: string): void {
  const submit = ({ name = "" }: Record<string, string>) =>
    post(path`sandboxes/${id}/files/mkdir`, { body: { path: inside(folder, name) } });

  open(
    <Ask title="New folder" action="Make folder" submit={submit}>
      <Field label="Name">
        <input name="name" required />
      </Field>
    </Ask>,
  );
}

export function Files({ sandbox }: { sandbox: Sandbox }) {
  const folder = filter("folder");
  const pages = usePages<Entry>(path`sandboxes/${sandbox.id}/files/list`, { path: folder || "." });
  const chooser = useRef<HTMLInputElement>(null);
  const [dragging, setDragging] = useState(false);

  function choose(): void {
    upload(sandbox, folder, [...chooser.current!.files!]);
    chooser.current!.value = "";
  }

  function drag(event: DragEvent): void {
    event.preventDefault();
    setDragging(event.type === "dragover");
    if (event.type === "drop") upload(sandbox, folder, [...event.dataTransfer!.files]);
  }

  return (
    <div
      class={dragging ? "files dragging" : "files"}
      onDragOver={drag}
      onDragLeave={drag}
      onDrop={drag}
    >
      <div class="toolbar">
        <Crumbs sandbox={sandbox} folder={folder} />
        <button onClick={refresh}>Refresh</button>
        <Action run={() => downloadArchive(sandbox.id, folder)}>Download as zip</Action>
        {isLive(sandbox) && (
          <>
            <button onClick={() => makeFolder(sandbox, folder)}>New folder</button>
            <button class="primary" onClick={() => chooser.current!.click()}>
              Upload
            </button>
            <input ref={chooser} type="file" multiple hidden onChange={choose} />
          </>
        )}
      </div>
      <Table
        label="Files"
        pages={pages}
        id={(entry) => entry.raw_path + entry.path}
        columns={[
          {
            title: "Name",
            kind: "text",
            cell: (entry) => <Name sandbox={sandbox} entry={entry} />,
          },
          {
            title: "Size",
            kind: "number",
            cell: ({ type, size }) => type === "file" && bytes(size),
          },
          { title: "Changed", cell: ({ modified }) => <When time={modified} /> },
          actionsColumn(
            (entry: Entry) => !entry.raw_path && <Actions sandbox={sandbox} entry={entry} />,
          ),
        ]}
        empty={
          <Empty title="This folder is empty">
            {isLive(sandbox) && "Drop files here, or choose Upload."}
          </Empty>
        }
      />
    </div>
  );
}
