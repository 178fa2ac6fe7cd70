/** A list, with its pages and its empty state. In a narrow window each row becomes a card. */
import type { ComponentChildren } from "preact";
import type { Pages } from "../api/query";
import { seesAll } from "../session";
import { Loaded } from "./parts";

export interface Column<Item> {
  title: string;
  cell: (item: Item) => ComponentChildren;
  kind?: "number" | "actions" | "text";
}

interface Props<Item> {
  label: string;
  pages: Pages<Item>;
  columns: (Column<Item> | false)[];
  id: (item: Item) => string;
  empty: ComponentChildren;
}

export function tenantColumn(): Column<{ tenant: string }> | false {
  return seesAll() && { title: "Tenant", cell: (item) => item.tenant };
}

export function actionsColumn<Item>(cell: Column<Item>["cell"]): Column<Item> {
  return { title: "Actions", kind: "actions", cell };
}

function Rows<Item>({ label, columns, id, items }: Props<Item> & { items: Item[] }) {
  const shown = columns.filter((column) => column !== false);

  return (
    <div class="table">
      <table aria-label={label}>
        <thead>
          <tr>
            {shown.map(({ title, kind }) => (
              <th key={title} scope="col" class={kind}>
                <span>{title}</span>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {items.map((item) => (
            <tr key={id(item)}>
              {shown.map(({ title, kind, cell }) => (
                <td key={title} class={kind} data-title={title}>
                  {cell(item)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

/** Its buttons are never disabled outright, which would drop the keyboard's place. */
export function Pager({ pages: { number = 1, back, forward } }: { pages: Pages<unknown> }) {
  if (number === 1 && !forward) return null;
  return (
    <nav class="pager" aria-label="Pages of the list">
      <button aria-disabled={!back} onClick={back}>
        Previous
      </button>
      <span>Page {number}</span>
      <button aria-disabled={!forward} onClick={forward}>
        Next
      </button>
    </nav>
  );
}

export function Table<Item>(props: Props<Item>) {
  return (
    <>
      <Loaded result={props.pages}>
        {(items) => (items.length ? <Rows {...props} items={items} /> : props.empty)}
      </Loaded>
      <Pager pages={props.pages} />
    </>
  );
}
