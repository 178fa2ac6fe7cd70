/** A terminal's screen, on xterm.js. */
import { FitAddon } from "@xterm/addon-fit";
import { type ITerminalOptions, Terminal } from "@xterm/xterm";
import "@xterm/xterm/css/xterm.css";
import "./inline-styles";

const MOST_WAITING = 512 * 1024;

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
    if (event.ctrlKey && event.key.toLowerCase() === "c" && screen.hasSelection()) {
      event.preventDefault();
      document.execCommand("copy"); // navigator.clipboard needs HTTPS or loopback.
      screen.clearSelection();
      return false;
    }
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

/**
 * Draws output as it comes. Of a flood that comes faster, the oldest is left out: were it to wait
 * in the connection, it would scroll on long after Ctrl+C.
 */
export function painter(screen: Terminal): (bytes: Uint8Array, lost: number) => void {
  const waiting: { bytes: Uint8Array; lost: number }[] = [];
  let size = 0;
  let busy = false;

  function flush(): void {
    busy = waiting.length > 0;
    size = 0;
    for (const { bytes, lost } of waiting.splice(0)) {
      if (lost > 0) screen.write(`\r\n\x1b[0;2m[${lost} bytes are missing here]\x1b[0m\r\n`);
      screen.write(bytes);
    }
    if (busy) screen.write("", flush);
  }

  return (bytes, lost) => {
    waiting.push({ bytes, lost });
    for (size += bytes.length; size > MOST_WAITING && waiting.length > 1;) {
      const oldest = waiting.shift()!;

      size -= oldest.bytes.length;
      waiting[0]!.lost += oldest.lost + oldest.bytes.length;
    }
    if (!busy) flush();
  };
}
