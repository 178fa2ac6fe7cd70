/** A web server in the sandbox, shown from an origin of its own. */
import { useEffect, useState } from "preact/hooks";
import { path, post } from "../api/client";
import type { Link, Sandbox } from "../api/types";
import { rights } from "../session";
import { attempt } from "../ui/action";
import { Empty } from "../ui/parts";

/* Its own origin is not ours. It may not move this page, or open anything less confined. */
const ALLOWED = "allow-scripts allow-same-origin allow-forms allow-popups allow-downloads";

const REUSE_MS = 60_000;

let latest = { name: "", url: "", made: 0 };

/** A sandbox may have 256 links, and each lasts an hour, so not every reload gets a new one. */
async function linkTo(id: string, port: string): Promise<string> {
  const name = `${rights().token?.id} ${id} ${port}`;

  if (latest.name !== name || Date.now() - latest.made > REUSE_MS) {
    const { url } = await post<Link>(path`sandboxes/${id}/ports/${port}/link`);

    latest = { name, url, made: Date.now() };
  }
  return latest.url;
}

export function AppTab({ sandbox: { id, app_port, state } }: { sandbox: Sandbox }) {
  const [port, setPort] = useState(app_port ? String(app_port) : "");
  const [url, setUrl] = useState("");
  const [round, setRound] = useState(0);
  const [loaded, setLoaded] = useState(0);

  function show(event?: Event): void {
    event?.preventDefault();
    void attempt(async () => {
      setUrl(await linkTo(id, port));
      setRound((before) => before + 1);
    });
  }

  useEffect(() => void (app_port && show()), []);
  if (state === "paused") return <Empty title="It is paused">Resume it to see its app.</Empty>;
  return (
    <>
      <form class="toolbar" onSubmit={show}>
        <input
          type="number"
          aria-label="Port"
          placeholder="Port"
          min={1}
          max={65535}
          required
          value={port}
          onInput={(event) => setPort(event.currentTarget.value)}
        />
        <button>{url ? "Reload" : "Show"}</button>
        {url && (
          <a href={url} target="_blank" rel="noopener noreferrer">
            Open in a new tab
          </a>
        )}
        {loaded !== round && <span class="quiet">Waiting for the app…</span>}
      </form>
      {url ? (
        <iframe
          key={round}
          onLoad={() => setLoaded(round)}
          class="app"
          title="The sandbox's app"
          sandbox={ALLOWED}
          src={url}
        />
      ) : (
        <Empty title={app_port ? "The app is not shown yet" : "Its template has no app"}>
          Give the port of any web server in the sandbox, to see it here.
        </Empty>
      )}
    </>
  );
}
