/** What several pages work out from a sandbox. */
import type { Sandbox } from "../api/types";

export function isLive({ state }: Sandbox): boolean {
  return state !== "expired" && state !== "lost";
}

export function isStarted({ state }: Sandbox): boolean {
  return state === "running" || state === "paused";
}

export function labelsOf({ labels }: Sandbox): string[] {
  return Object.entries(labels).map((pair) => pair.join("="));
}
