/** A sandbox's recent commands, and the output of those in the background. */
import { useEffect, useRef } from "preact/hooks";
import { asFailure, path, post } from "../api/client";
import { followOutput } from "../api/output";
import { LIVE_MS, useAll, useSlices } from "../api/query";
import type { Command, Sandbox } from "../api/types";
import { commandLine, duration, visible } from "../format";
import { rights } from "../session";
import { Destructive, open, Sheet } from "../ui/dialog";
import { Badge, Empty, Ending, When } from "../ui/parts";
import { openScreen, painter } from "../ui/screen";
import { actionsColumn, Table } from "../ui/table";

function Output({ sandbox, command }: { sandbox: string; command: Command }) {
  const frame = useRef<HTMLDivElement>(null);

  useEffect(() => {
    const end = new AbortController();
    const screen = openScreen(frame.current!, end.signal, {
      disableStdin: true,
      convertEol: true,
      cursorInactiveStyle: "none",
    });

    followOutput(sandbox, command.id, painter(screen), end.signal).catch((thrown: unknown) =>
      screen.writeln(visible(asFailure(thrown).message)),
    );
    return () => end.abort();
  }, []);
  return (
    <Sheet title={`Output of command ${command.id}`}>
      <div class="screen" tabIndex={-1}>
        <div ref={frame} />
      </div>
    </Sheet>
  );
}

function Actions({ sandbox, command }: { sandbox: string; command: Command }) {
  const kill = () => post(path`sandboxes/${sandbox}/commands/${command.id}/kill`);

  return (
    <>
      {!command.exit && (
        <Destructive title={`Kill command ${command.id}?`} action="Kill" submit={kill}>
          It ends at once, with all that it started.
        </Destructive>
      )}
      {command.background && (
        <button onClick={() => open(<Output sandbox={sandbox} command={command} />)}>Output</button>
      )}
    </>
  );
}

function result({ exit }: Command) {
  return exit ? <Ending reason={exit.reason} code={exit.exit_code} /> : <Badge word="running" />;
}

export function Commands({ sandbox: { id } }: { sandbox: Sandbox }) {
  const { data, failure } = useAll<Command>(path`sandboxes/${id}/commands`, {}, LIVE_MS);

  return (
    <Table
      label="Commands"
      pages={useSlices({ data: data && [...data].reverse(), failure })}
      id={(command) => command.id}
      columns={[
        { title: "Id", kind: "number", cell: (command) => command.id },
        {
          title: "Command",
          kind: "text",
          cell: ({ argv }) => (
            <code class="clipped" tabIndex={0}>
              {commandLine(argv)}
            </code>
          ),
        },
        { title: "Agent", cell: ({ agent, app }) => (app ? "the app" : visible(agent)) },
        { title: "Started", cell: ({ started }) => <When time={started} /> },
        { title: "Result", cell: result },
        {
          title: "Took",
          kind: "number",
          cell: ({ exit }) => exit && duration(exit.wall_us / 1000),
        },
        rights().use &&
          actionsColumn((command: Command) => <Actions sandbox={id} command={command} />),
      ]}
      empty={<Empty title="No commands yet">They appear here as they start.</Empty>}
    />
  );
}
