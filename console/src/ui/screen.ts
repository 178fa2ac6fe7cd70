/** A terminal's screen, on xterm.js. */
import { FitAddon } from "@xterm/addon-fit";
import { type ITerminalOptions, Terminal } from "@xterm/xterm";
import "@xterm/xterm/css/xterm.css";

/*
 * The content security policy forbids the style elements and attributes that xterm.js writes. This
 * document makes elements that pass the same rules to the CSS object model, which it allows.
 */
function documentFor(sheets: CSSStyleSheet[]): Document {
  function createElement(tag: string): HTMLElement {
    const element = document.createElement(tag === "style" ? "template" : tag);

    if (tag === "style") {
      const sheet = new CSSStyleSheet();

      sheets.push(sheet);
      document.adoptedStyleSheets = [...document.adoptedStyleSheets, sheet];
      Object.defineProperty(element, "textContent", {
        set: (css: string) => sheet.replaceSync(css),
      });
    } else if (tag === "span") {
      element.setAttribute = setAttribute;
    }
    return element;
  }

  return new Proxy(document, {
    get(target, name) {
      const value: unknown = name === "createElement" ? createElement : Reflect.get(target, name);

      return typeof value === "function" ? value.bind(target) : value;
    },
  });
}

function setAttribute(this: HTMLElement, name: string, value: string): void {
  if (name === "style") this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
}

/** It fills `frame` until `signal` is aborted. Ctrl+. gives the keyboard back to the page. */
export function openScreen(
  frame: HTMLElement,
  signal: AbortSignal,
  options?: ITerminalOptions,
): Terminal {
  const sheets: CSSStyleSheet[] = [];
  const fit = new FitAddon();
  const sizes = new ResizeObserver(() => frame.clientHeight && fit.fit());
  const screen = new Terminal({
    documentOverride: documentFor(sheets),
    fontFamily: getComputedStyle(frame).fontFamily,
    fontSize: 13,
    scrollback: 5000,
    theme: { background: "#0e1317", foreground: "#dde3e8" },
    linkHandler: { activate: () => {} }, // A link's text need not say where it leads.
    ...options,
  });

  screen.attachCustomKeyEventHandler((event) => {
    if (event.ctrlKey && event.key === ".") frame.parentElement?.focus();
    return !options?.disableStdin;
  });
  screen.loadAddon(fit);
  screen.open(frame);
  fit.fit();
  sizes.observe(frame);
  signal.addEventListener("abort", () => {
    sizes.disconnect();
    screen.dispose();
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter(
      (one) => !sheets.includes(one),
    );
  });
  return screen;
}

/** Resolves once it is drawn, so that a flood of output waits in the sandbox and not here. */
export function draw(screen: Terminal, bytes: Uint8Array, lost: number): Promise<void> {
  if (lost > 0) screen.write(`\r\n\x1b[0;2m[${lost} bytes are missing here]\x1b[0m\r\n`);
  return new Promise((resolve) => screen.write(bytes, resolve));
}
