/** What a sandbox is using, what it was made from, and who shares it. */
import { path, post } from "../api/client";
import { LIVE_MS, useAll } from "../api/query";
import type { Sandbox, Usage, UsageLine } from "../api/types";
import { bytes, cores, count, percent, visible } from "../format";
import { link } from "../route";
import { rights } from "../session";
import { Chart } from "../ui/chart";
import { Destructive } from "../ui/dialog";
import { Card, Empty, Facts, Loaded, When } from "../ui/parts";
import { isLive, labelsOf } from "./facts";

const KIB = 1024;
const MIB = 1024 * KIB;

function Charts({ sandbox: { spec }, lines }: { sandbox: Sandbox; lines: UsageLine[] }) {
  const times = lines.map(({ time }) => Date.parse(time!) / 1000);
  const levels = (field: "memory" | "disk") => lines.map(({ usage }) => usage[field]);

  /* The counts start again with each start of the sandbox. */
  function rates(of: (usage: Usage) => number): number[] {
    return lines.map(({ usage }, i) => {
      const before = lines[i - 1]?.usage;

      return before?.since === usage.since
        ? Math.max(of(usage) - of(before), 0) / (times[i]! - times[i - 1]!)
        : 0;
    });
  }

  return (
    <div class="charts">
      <Chart
        title="CPU"
        times={times}
        series={{ CPU: rates((usage) => usage.cpu_us / 1e6) }}
        show={percent}
        floor={0.25}
        limit={spec.cpu_millis / 1000}
      />
      <Chart
        title="Memory"
        times={times}
        series={{ Memory: levels("memory") }}
        show={bytes}
        floor={8 * MIB}
        limit={spec.memory}
      />
      <Chart
        title="Disk"
        times={times}
        series={{ Disk: levels("disk") }}
        show={bytes}
        floor={MIB}
        limit={spec.disk}
      />
      <Chart
        title="Network in, out"
        times={times}
        series={{ In: rates((usage) => usage.received), Out: rates((usage) => usage.sent) }}
        show={(rate) => `${bytes(rate)}/s`}
        floor={8 * KIB}
      />
    </div>
  );
}

function History({ sandbox }: { sandbox: Sandbox }) {
  const history = useAll<UsageLine>("usage", { sandbox: sandbox.id, history: true }, LIVE_MS / 2);

  return <Loaded result={history}>{(lines) => <Charts sandbox={sandbox} lines={lines} />}</Loaded>;
}

function Agents({ sandbox: { id, shared, agent, attached } }: { sandbox: Sandbox }) {
  const all = [...new Set([agent, ...attached])].filter(Boolean);
  const detach = (key: string) => post(path`sandboxes/${id}/detach`, { body: { agent: key } });

  return (
    <Card title={shared ? `Shared by ${count(attached.length, "agent")}` : "Agents"}>
      {all.length === 0 && (
        <p class="quiet">
          {shared ? (
            <>
              An agent joins with <code>cubby attach {shared} --agent KEY</code>.
            </>
          ) : (
            "It is not shared, and is no agent's own."
          )}
        </p>
      )}
      <ul class="rows">
        {all.map((key) => (
          <li key={key}>
            <a href={link(`sandboxes/${id}/activity`, { agent: key })}>{visible(key)}</a>
            {key === agent ? (
              <small>its own</small>
            ) : (
              rights().use && (
                <Destructive
                  title={`Detach ${visible(key)}?`}
                  action="Detach"
                  submit={() => detach(key)}
                >
                  The sandbox and its files stay as they are.
                </Destructive>
              )
            )}
          </li>
        ))}
      </ul>
    </Card>
  );
}

function Settings({ sandbox }: { sandbox: Sandbox }) {
  const { spec, environment, pauses, kept_until } = sandbox;

  return (
    <Card title="Settings">
      <Facts
        of={{
          Id: <span class="id">{sandbox.id}</span>,
          Spec: `${spec.name}: ${cores(spec.cpu_millis)}, ${bytes(spec.memory)}, ${bytes(spec.disk)} of files ${spec.in_memory ? "in memory" : "on disk"}`,
          Environment: `${environment.name}, as ${environment.user} in ${environment.workdir}`,
          Created: <When time={sandbox.created} />,
          Pauses: pauses && <When time={pauses} />,
          [isLive(sandbox) ? "Expires" : "Ended"]: sandbox.state !== "lost" && (
            <When time={sandbox.expires} />
          ),
          Removed: kept_until && <When time={kept_until} />,
          "Forked from": sandbox.snapshot,
          Variables: sandbox.variables,
          Labels: labelsOf(sandbox),
          Mounts: sandbox.mounts,
          Skills: sandbox.skills,
          Workspaces: sandbox.workspaces.map(({ name }) => name),
        }}
      />
    </Card>
  );
}

export function Overview({ sandbox }: { sandbox: Sandbox }) {
  return (
    <>
      {sandbox.state === "lost" && (
        <Empty title="This sandbox was lost, with its files">
          A reboot does that to one whose files are in memory. Activity says when it happened.
        </Empty>
      )}
      {isLive(sandbox) && <History sandbox={sandbox} />}
      <div class="charts">
        <Settings sandbox={sandbox} />
        <Agents sandbox={sandbox} />
      </div>
    </>
  );
}
