/** A look at a file. Nothing of it is ever run: HTML shows as text, and SVG only as an image. */
import { path, send } from "../api/client";
import { useLoad } from "../api/query";
import type { Entry, Sandbox } from "../api/types";
import { asText, bytes, visible } from "../format";
import { Action } from "../ui/action";
import { Sheet } from "../ui/dialog";
import { Empty, Loaded } from "../ui/parts";
import { save } from "./transfer";

const MOST_TEXT = 256 * 1024;
const MOST_IMAGE = 16 * 1024 * 1024;
const IMAGE = /\.(png|jpe?g|gif|webp|avif|svg)$/i;

interface Props {
  sandbox: Sandbox;
  entry: Entry;
}

/** Its address is revoked once it is drawn, so that it cannot be opened as a page. */
function Picture({ content, name }: { content: Uint8Array<ArrayBuffer>; name: string }) {
  const type = /\.svg$/i.test(name) ? "image/svg+xml" : "application/octet-stream";

  function load(image: HTMLImageElement | null): void {
    if (!image || image.src) return;
    image.src = URL.createObjectURL(new Blob([content], { type }));
    image.onload = image.onerror = () => URL.revokeObjectURL(image.src);
  }

  return <img class="picture" ref={load} alt={visible(name)} />;
}

function Text({ content, size }: { content: Uint8Array; size: number }) {
  const text = asText(content);

  if (size === 0) return <Empty title="This file is empty" />;
  if (text === undefined)
    return <Empty title="This is not UTF-8 text">Download it to open it.</Empty>;
  return (
    <>
      <pre tabIndex={0}>{visible(text, "\n\r\t")}</pre>
      {content.length < size && (
        <p class="quiet">
          The first {bytes(content.length)} of {bytes(size)}.
        </p>
      )}
    </>
  );
}

export function Preview({ sandbox, entry }: Props) {
  const { max_transfer } = sandbox.spec;
  const isImage = IMAGE.test(entry.name) && entry.size <= Math.min(MOST_IMAGE, max_transfer);

  async function read(signal: AbortSignal): Promise<Uint8Array<ArrayBuffer>> {
    const headers = {
      Range: `bytes=0-${Math.min(isImage ? MOST_IMAGE : MOST_TEXT, max_transfer) - 1}`,
    };
    const options = { query: { path: entry.path }, headers, signal };

    if (entry.size === 0) return new Uint8Array();
    return new Uint8Array(
      await (await send("GET", path`sandboxes/${sandbox.id}/files`, options)).arrayBuffer(),
    );
  }

  return (
    <Sheet
      title={visible(entry.path)}
      buttons={<Action run={() => save(sandbox, entry)}>Download</Action>}
    >
      <Loaded result={useLoad(entry.path, read)}>
        {(content) =>
          isImage ? (
            <Picture content={content} name={entry.name} />
          ) : (
            <Text content={content} size={entry.size} />
          )
        }
      </Loaded>
    </Sheet>
  );
}
