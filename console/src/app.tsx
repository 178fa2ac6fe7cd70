/** The frame around every page, and which page that is. */
import { useEffect, useRef } from "preact/hooks";
import { reachable, scope } from "./api/client";
import { Navigation, sections } from "./navigation";
import { SignIn } from "./pages/sign-in";
import { link, route } from "./route";
import { SandboxPage } from "./sandbox/page";
import { session } from "./session";
import { useStore } from "./store";
import { Notice } from "./ui/action";
import { Dialogs } from "./ui/dialog";
import { Empty, Heading } from "./ui/parts";

function Page({ section, id }: { section: string; id?: string }) {
  const found = sections().find(({ path }) => path === section);

  if (section === "sandboxes" && id) return <SandboxPage key={id} name={id} />;
  if (found) return <found.page />;
  return (
    <>
      <Heading title="Not found" />
      <Empty title="There is no such page, or your token may not see it">
        <a href={link("sandboxes")}>Go to the sandboxes</a>
      </Empty>
    </>
  );
}

function Console() {
  const [first, id] = useStore(route).parts;
  const section = first || "sandboxes";
  const main = useRef<HTMLElement>(null);

  useEffect(() => {
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [section, id]);
  return (
    <div class="console">
      <Navigation current={section} />
      <main ref={main} tabIndex={-1} key={useStore(scope)}>
        <Page section={section} id={id} />
      </main>
      <Dialogs />
      <Notice />
    </div>
  );
}

export function App() {
  const now = useStore(session);

  return (
    <>
      {!useStore(reachable) && (
        <p class="banner" role="alert">
          Cubby is not answering. Sandboxes keep running, and this page will catch up when it is
          back.
        </p>
      )}
      {now.state === "in" && <Console key={now.token.id} />}
      {now.state === "out" && <SignIn why={now.why} />}
    </>
  );
}
