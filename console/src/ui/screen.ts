/** A terminal's screen, on xterm.js. */
import { FitAddon } from "@xterm/addon-fit";
import { type ITerminalOptions, Terminal } from "@xterm/xterm";
import "@xterm/xterm/css/xterm.css";
import "./inline-styles";

/** It fills `frame` until `signal` is aborted. Ctrl+. gives the keyboard back to the page. */
export function openScreen(
  frame: HTMLElement,
  signal: AbortSignal,
  options?: ITerminalOptions,
): Terminal {
  const fit = new FitAddon();
  const sizes = new ResizeObserver(() => frame.clientHeight && fit.fit());
  const screen = new Terminal({
    fontFamily: getComputedStyle(frame).fontFamily,
    fontSize: 13,
    scrollback: 5000,
    theme: { background: "#0e1317", foreground: "#dde3e8" },
    linkHandler: { activate: () => {} }, // A link's text need not say where it leads.
    ...options,
  });

  screen.attachCustomKeyEventHandler((event) => {
    if (event.ctrlKey && event.key === ".") frame.parentElement?.focus();
    return !screen.options.disableStdin;
  });
  screen.loadAddon(fit);
  screen.open(frame);
  fit.fit();
  sizes.observe(frame);
  signal.addEventListener("abort", () => {
    sizes.disconnect();
    screen.dispose();
  });
  return screen;
}

/** Resolves once it is drawn, so that a flood of output waits in the sandbox and not here. */
export function draw(screen: Terminal, bytes: Uint8Array, lost: number): Promise<void> {
  if (lost > 0) screen.write(`\r\n\x1b[0;2m[${lost} bytes are missing here]\x1b[0m\r\n`);
  return new Promise((resolve) => screen.write(bytes, resolve));
}
