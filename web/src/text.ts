import { BuzzError } from "./errors.js";

// biome-ignore lint/suspicious/noControlCharactersInRegex: a topic may not hold them
const SPECIAL = /[%.*>$\x00-\x1f\x7f]/g;

/** Turns any text into one segment of a topic. Different texts give different segments. */
export function escapeSegment(text: string): string {
  if (text === "") return "%";
  return text.replace(SPECIAL, (c) => `%${c.charCodeAt(0).toString(16).toUpperCase().padStart(2, "0")}`);
}

/** Refuses what has no UTF-8 form: the server would close the session over it. */
export function checkText(what: string, text: string): string {
  if (typeof text !== "string") throw new BuzzError("invalid", `the ${what} is not a string`);
  if (/\p{Surrogate}/u.test(text)) throw new BuzzError("invalid", `the ${what} has half of a surrogate pair`);
  return text;
}

export function randomName(): string {
  return btoa(String.fromCharCode(...crypto.getRandomValues(new Uint8Array(12))));
}
