/** One sandbox: its controls, and a tab for each thing that can be done with it. */
import type { FunctionComponent } from "preact";
import { useRef } from "preact/hooks";
import { path, scope } from "../api/client";
import { LIVE_MS, useGet } from "../api/query";
import type { Approval, Page, Sandbox } from "../api/types";
import { count } from "../format";
import { Trail } from "../pages/activity";
import { link, route } from "../route";
import { rights } from "../session";
import { Badge, Empty, Heading, Loaded, Tabs } from "../ui/parts";
import { AppTab } from "./app";
import { Commands } from "./commands";
import { Controls } from "./controls";
import { isLive } from "./facts";
import { Files } from "./files";
import { Network } from "./network";
import { Overview } from "./overview";
import { Shell } from "./shell";

type Tab = [title: string, content: FunctionComponent<{ sandbox: Sandbox }>, offered: boolean];

function History({ sandbox }: { sandbox: Sandbox }) {
  return <Trail sandbox={sandbox.id} first="everything" />;
}

function Sections({ sandbox }: { sandbox: Sandbox }) {
  const { use } = rights();
  const all: Tab[] = [
    ["Overview", Overview, true],
    ["Terminal", Shell, use && isLive(sandbox)],
    ["Files", Files, use && sandbox.state !== "lost"],
    ["Commands", Commands, true],
    ["Network", Network, true],
    ["App", AppTab, use && isLive(sandbox)],
    ["Activity", History, true],
  ];
  const tabs = all.filter(([, , offered]) => offered);
  const [current, Content] =
    tabs.find(([title]) => title.toLowerCase() === route.value.parts[2]) ?? tabs[0]!;
  const hasShell = useRef(false);

  hasShell.current ||= Content === Shell;
  return (
    <>
      <Tabs
        label="Sandbox"
        tabs={tabs.map(([title]) => [
          title,
          link(`sandboxes/${sandbox.id}/${title.toLowerCase()}`),
          title === current,
        ])}
      />
      {/* The shell outlasts a look at another tab. */}
      <div hidden={Content !== Shell}>{hasShell.current && <Shell sandbox={sandbox} />}</div>
      {Content !== Shell && <Content sandbox={sandbox} />}
    </>
  );
}

/** In another tab, since leaving this one would cancel a call of its own. */
function Held({ sandbox: { id, tenant } }: { sandbox: Sandbox }) {
  const { data } = useGet<Page<Approval>>("approvals", { tenant }, LIVE_MS);
  const held = data?.items.filter(({ sandbox }) => sandbox === id).length;

  return held ? (
    <>
      {" · "}
      <a class="caution" href={link("approvals")} target="_blank">
        {count(held, "call waits", "calls wait")} for approval
      </a>
    </>
  ) : null;
}

function Gone({ name }: { name: string }) {
  return (
    <>
      <Heading title={name} />
      <Empty title="There is no such sandbox now">
        It was destroyed, or was a one-shot run. Whatever it did is recorded below.
        {scope.value && ` Or it is not ${scope.value}'s: choose All tenants.`}
      </Empty>
      <Trail sandbox={name} first="everything" />
    </>
  );
}

export function SandboxPage({ name }: { name: string }) {
  const result = useGet<Sandbox>(path`sandboxes/${name}`, {}, LIVE_MS);

  if (result.failure?.code === "not_found") return <Gone name={name} />;
  return (
    <Loaded result={result}>
      {(sandbox) => (
        <>
          <Heading
            title={sandbox.shared || sandbox.id}
            about={
              <>
                <Badge word={sandbox.state} /> {sandbox.template || sandbox.spec.name} ·{" "}
                {sandbox.tenant}
                {rights().decide && <Held sandbox={sandbox} />}
              </>
            }
          >
            {rights().use && <Controls sandbox={sandbox} />}
          </Heading>
          <Sections sandbox={sandbox} />
        </>
      )}
    </Loaded>
  );
}
