/** The address after "#" says which page is shown, so that each can be linked to. */
import { Store } from "./store";

export interface Route {
  parts: string[];
  query: URLSearchParams;
}

function current(): Route {
  const [, path = "", query] = /^#\/([^?]*)\??(.*)/.exec(location.hash) ?? [];

  return { parts: path.split("/"), query: new URLSearchParams(query) };
}

export const route = new Store(current());
addEventListener("hashchange", () => route.set(current()));

export function link(path: string, query: Record<string, string> = {}): string {
  const fields = new URLSearchParams(Object.entries(query).filter(([, value]) => value));

  return `#/${path}${fields.size ? "?" : ""}${fields}`;
}

export function go(path: string, query?: Record<string, string>): void {
  location.hash = link(path, query);
  route.set(current());
}

/** Changes a filter, and adds no step to the browser's history. */
export function setFilter(name: string, value: string): void {
  const { parts, query } = route.value;

  history.replaceState(
    null,
    "",
    link(parts.join("/"), { ...Object.fromEntries(query), [name]: value }),
  );
  route.set(current());
}

export function filter(name: string): string {
  return route.value.query.get(name) ?? "";
}
