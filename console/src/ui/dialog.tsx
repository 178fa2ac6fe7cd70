/** One modal dialog at a time. The browser keeps the focus in it, and Escape closes it. */
import type { ComponentChildren, VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { route } from "../route";
import { Store, useStore } from "../store";
import { Form, type Submit } from "./form";
import type { Parent } from "./parts";

const shown = new Store<VNode | undefined>(undefined);

export function open(dialog: VNode): void {
  shown.set(dialog);
}

export function close(): void {
  shown.set(undefined);
}

route.watch(close);

export function Dialogs() {
  const content = useStore(shown);
  const element = useRef<HTMLDialogElement>(null);

  useLayoutEffect(() => {
    element.current?.close();
    if (content) element.current?.showModal();
  }, [content]);
  useLayoutEffect(() => close, []);
  return (
    <dialog ref={element} aria-labelledby="dialog-title" onCancel={close}>
      {content}
    </dialog>
  );
}

export function Sheet({
  title,
  buttons,
  children,
}: Parent & { title: string; buttons?: ComponentChildren }) {
  return (
    <div class="sheet">
      <h2 id="dialog-title">{title}</h2>
      {children}
      <footer>
        {buttons}
        <button autofocus onClick={close}>
          Close
        </button>
      </footer>
    </div>
  );
}

interface Question extends Parent {
  title: string;
  action: string;
  submit: Submit;
  danger?: boolean;
}

/** It closes when `submit` succeeds, unless that has opened another. */
export function Ask({ title, action, submit, danger, children }: Question) {
  async function finish(fields: Record<string, string>): Promise<void> {
    const asked = shown.value;

    await submit(fields);
    if (shown.value === asked) close();
  }

  return (
    <>
      <h2 id="dialog-title">{title}</h2>
      <Form action={action} submit={finish} danger={danger} cancel={close}>
        {children}
      </Form>
    </>
  );
}

/** A button for what cannot be undone. `children` say what will be lost. */
export function Destructive({ children, ...question }: Question) {
  const ask = () =>
    open(
      <Ask {...question} danger>
        <p>{children}</p>
      </Ask>,
    );

  return (
    <button class="wary" onClick={ask}>
      {question.action}
    </button>
  );
}
