/** For root: the machine's capacity, and each tenant's share of it. */
import { useRef } from "preact/hooks";
import { get } from "../api/client";
import { LIVE_MS, useAll, useLoad } from "../api/query";
import type { Host, Tenant } from "../api/types";
import { bytes, cores, count, relative } from "../format";
import { Chart } from "../ui/chart";
import { Card, Heading, Loaded, Meter } from "../ui/parts";
import { Holdings, placesOf, useTotals } from "./usage";

const MOST_SAMPLES = 450;
const ALL = { tenant: "" };

type Sample = Host & { time: number };

function useSamples() {
  const samples = useRef<Sample[]>([]);

  async function sample(signal: AbortSignal): Promise<Sample[]> {
    const host = await get<Host>("host", { query: ALL, signal });

    return (samples.current = [
      ...samples.current.slice(-MOST_SAMPLES),
      { ...host, time: Date.now() / 1000 },
    ]);
  }

  return useLoad("host", sample, LIVE_MS);
}

function Capacity({ samples, tenants }: { samples: Sample[]; tenants: Tenant[] }) {
  const host = samples.at(-1)!;
  const times = samples.map(({ time }) => time);
  const sum = (of: (tenant: Tenant) => number) => tenants.reduce((all, one) => all + of(one), 0);

  return (
    <>
      <div class="tiles">
        <Card title="Sandboxes">
          <Meter
            used={sum(placesOf)}
            limit={host.max_sandboxes}
            show={(n) => n.toLocaleString("en")}
          />
        </Card>
        <Card title="CPU promised">
          <Meter used={sum((t) => t.cpu_millis)} limit={host.cpus * 1000} show={cores} />
        </Card>
        <Card title="Memory promised">
          <Meter used={sum((t) => t.memory)} limit={host.memory} show={bytes} />
        </Card>
        <Card title="Disk taken">
          <Meter used={host.disk - host.disk_available} limit={host.disk} show={bytes} />
        </Card>
      </div>
      <div class="charts">
        <Chart
          title="Load"
          times={times}
          series={{ Load: samples.map((one) => one.load_millis / 1000) }}
          show={(load) => load.toFixed(1)}
          floor={host.cpus}
        />
        <Chart
          title="Memory in use"
          times={times}
          series={{ Memory: samples.map((one) => one.memory - one.memory_available) }}
          show={bytes}
          floor={2 ** 28}
          limit={host.memory}
        />
      </div>
    </>
  );
}

export function HostPage() {
  const samples = useSamples();
  const tenants = useAll<Tenant>("tenants", ALL, LIVE_MS);
  const host = samples.data?.at(-1);
  const about =
    host &&
    `${host.name} · Linux ${host.kernel} · ${count(host.cpus, "processor")} · ` +
      `Cubby ${host.version}, started ${relative(host.started)}`;

  return (
    <>
      <Heading title="Host" about={about} />
      <Loaded result={samples}>
        {(all) => <Capacity samples={all} tenants={tenants.data ?? []} />}
      </Loaded>
      <h2>Tenants</h2>
      <Holdings tenants={tenants} totals={useTotals(ALL).data} />
    </>
  );
}
