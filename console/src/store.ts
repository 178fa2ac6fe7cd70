/** A value that lives outside the components, which redraw when it changes. */
import { useLayoutEffect, useState } from "preact/hooks";

export class Store<Value> {
  private readonly listeners = new Set<(value: Value) => void>();

  constructor(public value: Value) {}

  set(value: Value): void {
    this.value = value;
    for (const listener of [...this.listeners]) listener(value);
  }

  watch(listener: (value: Value) => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }
}

export function useStore<Value>(store: Store<Value>): Value {
  const [, setValue] = useState(store.value);

  useLayoutEffect(() => {
    setValue(store.value);
    return store.watch(setValue);
  }, [store]);
  return store.value;
}
