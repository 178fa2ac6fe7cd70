/** The calls that tool rules hold, each with all that it will do. */
import { useEffect, useState } from "preact/hooks";
import { path, post } from "../api/client";
import { fromBase64 } from "../api/output";
import { LIVE_MS, usePages } from "../api/query";
import type { Approval } from "../api/types";
import { asText, bytes, commandLine, fieldsOf, visible, words } from "../format";
import { seesAll } from "../session";
import { Action, tell } from "../ui/action";
import { Card, Empty, Facts, Heading, Loaded, SandboxLink, Tags, When } from "../ui/parts";
import { Pager } from "../ui/table";

const SETTLING_MS = 800;

function Content({ approval: { content, size } }: { approval: Approval }) {
  const start = fromBase64(content);
  const text = asText(start);

  if (text === undefined) return <p>It writes {bytes(size)} that are not text.</p>;
  return (
    <>
      <pre tabIndex={0}>{visible(text, "\n\t")}</pre>
      {start.length < size && (
        <p class="caution">
          That is only the first {bytes(start.length)} of {bytes(size)}.
        </p>
      )}
    </>
  );
}

/** False for a moment after a card appears or moves, so that no click meant for another allows it. */
function useSettled(place: number): boolean {
  const [settledAt, setSettledAt] = useState(-1);

  useEffect(() => {
    const timer = setTimeout(() => setSettledAt(place), SETTLING_MS);

    return () => clearTimeout(timer);
  }, [place]);
  return settledAt === place;
}

function Waiting({ approval, place }: { approval: Approval; place: number }) {
  const {
    id,
    tenant,
    sandbox,
    tool,
    template,
    rule,
    asked,
    expires,
    exec,
    variables,
    content,
    ...rest
  } = approval;
  const set = [...variables, ...(exec?.variables ?? [])];
  const [reason, setReason] = useState("");

  async function decide(verdict: "allow" | "deny"): Promise<void> {
    await post(path`approvals/${id}/${verdict}`, { body: { reason } });
    tell(verdict === "allow" ? "The call goes on." : "The call was refused.");
  }

  return (
    <Card
      title={words(tool)}
      aside={
        <small>
          Asked <When time={asked} />; denied <When time={expires} /> unless you allow it
        </small>
      }
    >
      {exec && <pre>{commandLine(exec.argv)}</pre>}
      {content && <Content approval={approval} />}
      <Facts
        of={{
          Tenant: seesAll() && tenant,
          Sandbox: sandbox && <SandboxLink id={sandbox} />,
          "Held by": `tool rule ${rule} of the template ${template}`,
          ...fieldsOf({ ...rest, uid: 0 }),
          Folder: exec && visible(exec.directory),
          Variables: set.length > 0 && <Tags list={set} most={set.length} />,
          Runs: exec?.background && "in the background, with no time-out",
        }}
      />
      <footer class="toolbar">
        <input
          aria-label="Reason"
          placeholder="A reason, if you like"
          value={reason}
          onInput={(event) => setReason(event.currentTarget.value)}
        />
        <Action class="wary" run={() => decide("deny")}>
          Deny
        </Action>
        <Action class="primary" waiting={!useSettled(place)} run={() => decide("allow")}>
          Allow
        </Action>
      </footer>
    </Card>
  );
}

export function Approvals() {
  const pages = usePages<Approval>("approvals", {}, LIVE_MS);

  return (
    <>
      <Heading title="Approvals" about="Calls that wait for a person, oldest first." />
      <Loaded result={pages}>
        {(all) =>
          all.length ? (
            all.map((approval, i) => <Waiting key={approval.id} approval={approval} place={i} />)
          ) : (
            <Empty title="Nothing is waiting">
              A call appears here when a template's tool rule says <code>action: ask</code>.
            </Empty>
          )
        }
      </Loaded>
      <Pager pages={pages} />
    </>
  );
}
