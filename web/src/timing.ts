import { BuzzError } from "./errors.js";
import type { Options } from "./types.js";

/** setTimeout fires at once if it is given more. */
const MAX_TIMER = 2 ** 31 - 1;

export type Timer = ReturnType<typeof setTimeout>;

export function after(ms: number, call: () => void): Timer {
  return setTimeout(call, Math.min(ms, MAX_TIMER));
}

/** Resolves after `ms`, or as soon as `signal` is aborted. */
export function sleep(ms: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const done = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", done);
      resolve();
    };
    const timer = after(signal.aborted ? 0 : ms, done);
    signal.addEventListener("abort", done);
  });
}

export function positive(what: string, value: number): number {
  if (typeof value !== "number" || !(value > 0)) throw new BuzzError("invalid", `${what} must be a positive number`);
  return value;
}

/** Gives the random wait that follows so many earlier failures. */
export type Backoff = (failures: number) => number;

export function fullJitter({ initial = 250, max = 20_000 }: Options["backoff"] = {}): Backoff {
  positive("backoff.initial", initial);
  positive("backoff.max", max);
  return (failures) => Math.random() * Math.min(max, initial * 2 ** failures);
}

/** Calls `wake` when the network returns or the page comes back to life, until `signal` is aborted. */
export function onWake(wake: () => void, signal: AbortSignal): void {
  // A worker has no document, and only Chromium has navigator.connection.
  const page = globalThis.document as Document | undefined;
  const network = (globalThis.navigator as { connection?: EventTarget } | undefined)?.connection;
  globalThis.addEventListener?.("online", wake, { signal });
  globalThis.addEventListener?.("pageshow", wake, { signal });
  network?.addEventListener("change", wake, { signal });
  page?.addEventListener("resume", wake, { signal });
  page?.addEventListener("visibilitychange", () => page.hidden || wake(), { signal });
}
