/** Where a sandbox may connect, and where it was refused. */
import { path } from "../api/client";
import { useGet } from "../api/query";
import type { NetworkRules, Sandbox } from "../api/types";
import { Records } from "../pages/activity";
import { rights } from "../session";
import { Card, Facts, Loaded } from "../ui/parts";

export function describeRules(rules: NetworkRules | null): Record<string, string | string[]> {
  const described = rules && {
    Allowed: [...rules.allow, ...rules.allow_cidrs],
    Denied: [...rules.deny, ...rules.deny_cidrs],
    "Except for": rules.except_cidrs,
    "Host's ports": rules.host_ports.map(String),
  };

  return described && Object.values(described).flat().length ? described : { Network: "none" };
}

function Rules({ id }: { id: string }) {
  const state = useGet<{ spec: NetworkRules | null; narrowed: NetworkRules | null }>(
    path`sandboxes/${id}/network`,
  );

  return (
    <Loaded result={state}>
      {({ spec, narrowed }) => (
        <div class="charts">
          <Card title="The spec's rules">
            <Facts of={describeRules(spec)} />
          </Card>
          {narrowed && (
            <Card title="Narrowed to">
              <Facts of={describeRules(narrowed)} />
            </Card>
          )}
        </div>
      )}
    </Loaded>
  );
}

export function Network({ sandbox: { id } }: { sandbox: Sandbox }) {
  return (
    <>
      {rights().use && <Rules id={id} />}
      <h2>Blocked destinations</h2>
      <Records view="blocked" sandbox={id} />
    </>
  );
}
