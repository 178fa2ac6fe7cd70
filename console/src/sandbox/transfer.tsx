/** Moving files between the user's machine and a sandbox. */
import { asFailure, Failure, get, path, send } from "../api/client";
import { download, downloadArchive } from "../api/download";
import type { Entry, Sandbox } from "../api/types";
import { bytes, count } from "../format";
import { attempt, tell } from "../ui/action";
import { Ask, open } from "../ui/dialog";
import { Tags } from "../ui/parts";

export function inside(folder: string, name: string): string {
  return folder ? `${folder}/${name}` : name;
}

/** A folder, or a file too large for one transfer, comes as a zip. */
export function save({ id, spec }: Sandbox, entry: Entry): Promise<void> {
  if (entry.type === "folder" || entry.size > spec.max_transfer)
    return downloadArchive(id, entry.path);
  return download(path`sandboxes/${id}/files`, entry.name, { query: { path: entry.path } });
}

async function exists({ id }: Sandbox, file: string): Promise<boolean> {
  try {
    await get(path`sandboxes/${id}/files/stat`, { query: { path: file } });
    return true;
  } catch (thrown) {
    if (asFailure(thrown).code === "file_not_found") return false;
    throw thrown;
  }
}

/** Stops at the first that fails, and says how far it came. */
async function putAll({ id, tenant }: Sandbox, folder: string, files: File[]): Promise<void> {
  for (const [done, body] of files.entries()) {
    const query = { tenant, path: inside(folder, body.name) };
    const headers = { "Content-Type": "application/octet-stream" };

    tell(`Uploading ${body.name}, ${done + 1} of ${files.length}…`, "working");
    await send("PUT", path`sandboxes/${id}/files`, { query, headers, body }).catch(
      (thrown: unknown) => {
        const { code, message } = asFailure(thrown);

        throw new Failure(
          code,
          `Uploaded ${done} of ${files.length}, and not ${body.name}: ${message}`,
        );
      },
    );
  }
  tell(`Uploaded ${count(files.length, "file")}.`);
}

async function check(sandbox: Sandbox, file: File): Promise<void> {
  const most = sandbox.spec.max_transfer;

  if (file.size > most) {
    throw new Failure(
      "transfer_too_large",
      `Nothing was uploaded: ${file.name} is over the spec's \`max_transfer\`, ${bytes(most)}.`,
    );
  }
  await file
    .slice(0, 1)
    .arrayBuffer()
    .catch(() => {
      throw new Failure(
        "invalid_argument",
        `Nothing was uploaded: ${file.name} is a folder, or cannot be read.`,
      );
    });
}

export function upload(sandbox: Sandbox, folder: string, files: File[]): void {
  const start = () => attempt(() => putAll(sandbox, folder, files));

  if (files.length === 0) return;
  void attempt(async () => {
    const taken: string[] = [];

    for (const file of files) {
      await check(sandbox, file);
      if (await exists(sandbox, inside(folder, file.name))) taken.push(file.name);
    }
    if (taken.length === 0) return putAll(sandbox, folder, files);
    open(
      <Ask
        title={`Replace ${count(taken.length, "file")}?`}
        action="Replace"
        danger
        submit={async () => void start()}
      >
        <p>What the sandbox has under these names will be lost.</p>
        <Tags list={taken} />
      </Ask>,
    );
  });
}
