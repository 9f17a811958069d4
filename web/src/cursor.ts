import { BuzzError } from "./errors.js";

/** `[origin, n, origin, n, …]`, as on the wire. Never changed in place, so it can be shared. */
export type Cursor = readonly number[];

export const MAX_ORIGINS = 256;

export function lowest(cursor: Cursor): number {
  let n = cursor[1] ?? 0;
  for (let i = 3; i < cursor.length; i += 2) n = Math.min(n, cursor[i] as number);
  return n;
}

function position(cursor: Cursor, origin: number): number {
  for (let i = 0; i < cursor.length; i += 2) {
    if (cursor[i] === origin) return cursor[i + 1] as number;
  }
  return lowest(cursor);
}

/** A cursor with the origins of `to`, each at the later of the two positions. */
export function advance(from: Cursor, to: Cursor): Cursor {
  const next = to.map((v, i) => (i % 2 ? Math.max(v, position(from, to[i - 1] as number)) : v));
  return sameCursor(next, to) ? to : next;
}

export function sameCursor(a: Cursor, b: Cursor): boolean {
  return a.length === b.length && a.every((v, i) => v === b[i]);
}

export function formatCursor(cursor: Cursor): string {
  return cursor.map((v, i) => (i % 2 ? "-" : i ? "." : "") + v.toString(36)).join("");
}

export function parseCursor(text: string): Cursor {
  if (text === "") return [];
  const cursor = String(text)
    .split(".")
    .flatMap((entry) => /^([0-9a-z]+)-([0-9a-z]+)$/i.exec(entry)?.slice(1) ?? [""])
    .map((digits) => Number.parseInt(digits, 36));
  if (cursor.length > 2 * MAX_ORIGINS || !cursor.every(Number.isSafeInteger)) {
    throw new BuzzError("invalid", `${JSON.stringify(String(text).slice(0, 60))} is not a cursor`);
  }
  return cursor;
}
