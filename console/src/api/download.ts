/** Saving what the API gives as a file of the user's. */
import { type Options, path, post, send } from "./client";
import type { Link } from "./types";

const SAVING_MS = 60_000;

function save(url: string, name: string): void {
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
}

export async function download(route: string, name: string, options?: Options): Promise<void> {
  const url = URL.createObjectURL(await (await send("GET", route, options)).blob());

  save(url, name);
  setTimeout(() => URL.revokeObjectURL(url), SAVING_MS);
}

/** By a link, so that the browser streams it to the disk and shows its progress. */
export async function downloadArchive(sandbox: string, part = ""): Promise<void> {
  const body = { format: "zip", path: part };

  save((await post<Link>(path`sandboxes/${sandbox}/archive/link`, { body })).url, "");
}
