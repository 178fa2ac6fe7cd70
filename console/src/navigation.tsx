/** The side bar: the pages that this token may see, and who is signed in. */
import type { FunctionComponent } from "preact";
import { useEffect, useState } from "preact/hooks";
import { scope } from "./api/client";
import { LIVE_MS, useAll, useGet } from "./api/query";
import type { Approval, Page, Tenant } from "./api/types";
import { Activity } from "./pages/activity";
import { Approvals } from "./pages/approvals";
import { Credentials } from "./pages/credentials";
import { HostPage } from "./pages/host";
import { PolicyPage } from "./pages/policy";
import { Sandboxes } from "./pages/sandboxes";
import { Storage } from "./pages/storage";
import { Templates } from "./pages/templates";
import { Tokens } from "./pages/tokens";
import { UsagePage } from "./pages/usage";
import { go, link, route } from "./route";
import { rights, signOut } from "./session";
import { useStore } from "./store";
import { Action } from "./ui/action";
import { Field, Options } from "./ui/form";
import { Icon, type Shape } from "./ui/icons";

const THEME_KEY = "cubby.theme";
const MOST_COUNTED = 20;

interface Section {
  path: string;
  title: string;
  shape: Shape;
  page: FunctionComponent;
  when: boolean;
}

export function sections(): Section[] {
  const may = rights();
  const all: Section[] = [
    { path: "sandboxes", title: "Sandboxes", shape: "box", page: Sandboxes, when: true },
    { path: "approvals", title: "Approvals", shape: "check", page: Approvals, when: may.decide },
    { path: "activity", title: "Activity", shape: "pulse", page: Activity, when: true },
    { path: "templates", title: "Templates", shape: "layout", page: Templates, when: may.whole },
    { path: "snapshots", title: "Snapshots", shape: "layers", page: Storage, when: may.create },
    {
      path: "credentials",
      title: "Credentials",
      shape: "lock",
      page: Credentials,
      when: may.manage,
    },
    { path: "tokens", title: "Tokens", shape: "key", page: Tokens, when: may.admin },
    { path: "usage", title: "Usage", shape: "bars", page: UsagePage, when: may.whole },
    { path: "policy", title: "Policy", shape: "shield", page: PolicyPage, when: may.whole },
    { path: "host", title: "Host", shape: "server", page: HostPage, when: may.root },
  ];

  return all.filter(({ when }) => when);
}

function Waiting() {
  const { data } = useGet<Page<Approval>>("approvals", { limit: MOST_COUNTED }, LIVE_MS);

  if (!data?.items.length) return null;
  return (
    <span class="count">
      {data.items.length}
      {data.next && "+"}
    </span>
  );
}

function TenantChoice() {
  const chosen = useStore(scope);
  const names = useAll<Tenant>("tenants", { tenant: "" }, 5 * LIVE_MS).data?.map((t) => t.tenant);

  /* The sandbox that is open may be another tenant's. */
  function choose(tenant: string): void {
    if (route.value.parts[1]) go("sandboxes");
    scope.set(tenant);
  }

  return (
    <Field label="Tenant">
      <select value={chosen} onChange={(event) => choose(event.currentTarget.value)}>
        <option value="">All tenants</option>
        <Options of={[...new Set([...(names ?? []), chosen])].filter(Boolean)} />
      </select>
    </Field>
  );
}

document.documentElement.dataset.theme = localStorage.getItem(THEME_KEY) ?? "system";

function ThemeChoice() {
  function choose(theme: string): void {
    localStorage.setItem(THEME_KEY, (document.documentElement.dataset.theme = theme));
  }

  return (
    <select
      aria-label="Theme"
      value={document.documentElement.dataset.theme}
      onChange={(event) => choose(event.currentTarget.value)}
    >
      <option value="system">System theme</option>
      <option value="light">Light</option>
      <option value="dark">Dark</option>
    </select>
  );
}

export function Navigation({ current }: { current: string }) {
  const [opened, setOpened] = useState(false);
  const { token, root } = rights();

  useEffect(() => setOpened(false), [current]);
  return (
    <aside class={opened ? "opened" : ""}>
      <header>
        <a class="brand" href={link("sandboxes")}>
          <img src="icon.svg" alt="" /> Cubby
        </a>
        <button aria-label="Menu" aria-expanded={opened} onClick={() => setOpened(!opened)}>
          <Icon shape="menu" />
        </button>
      </header>
      {root && <TenantChoice />}
      <nav aria-label="Pages">
        {sections().map(({ path, title, shape }) => (
          <a key={path} href={link(path)} aria-current={path === current ? "page" : undefined}>
            <Icon shape={shape} /> {title} {path === "approvals" && <Waiting />}
          </a>
        ))}
      </nav>
      <footer>
        <p>
          <strong>{token?.tenant}</strong> <small>{token?.role}</small>
        </p>
        <ThemeChoice />
        <Action run={signOut}>Sign out</Action>
      </footer>
    </aside>
  );
}
