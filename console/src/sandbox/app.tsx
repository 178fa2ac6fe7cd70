/** A web server in the sandbox, shown from an origin of its own. */
import { useEffect, useState } from "preact/hooks";
import { path, post } from "../api/client";
import type { Link, Sandbox } from "../api/types";
import { attempt } from "../ui/action";
import { Empty } from "../ui/parts";

/* Its own origin is not ours. It may not move this page, or open anything less confined. */
const ALLOWED = "allow-scripts allow-same-origin allow-forms allow-popups allow-downloads";

export function AppTab({ sandbox: { id, app_port } }: { sandbox: Sandbox }) {
  const [port, setPort] = useState(app_port ? String(app_port) : "");
  const [url, setUrl] = useState("");

  function show(event?: Event): void {
    event?.preventDefault();
    void attempt(async () =>
      setUrl((await post<Link>(path`sandboxes/${id}/ports/${port}/link`)).url),
    );
  }

  useEffect(() => void (app_port && show()), []);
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
      </form>
      {url ? (
        <iframe key={url} class="app" title="The sandbox's app" sandbox={ALLOWED} src={url} />
      ) : (
        <Empty title={app_port ? "The app is not shown yet" : "Its template has no app"}>
          Give the port of any web server in the sandbox, to see it here.
        </Empty>
      )}
    </>
  );
}
