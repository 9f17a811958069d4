// Builds the page's parts. Strings only ever become text nodes.

export type Tone = "good" | "bad" | "brand" | "blue" | "violet" | "dim";

export function make<K extends keyof HTMLElementTagNameMap>(
  name: K,
  className: string,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[K] {
  const element = document.createElement(name);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

export function toned<T extends HTMLElement | SVGElement>(tone: Tone, element: T): T {
  element.dataset.tone = tone;
  return element;
}

export const tag = (tone: Tone, text: string): HTMLElement => toned(tone, make("span", "tag", text));

/** A cell that may be cut short, and shows all of its text under the pointer. */
export function textCell(text: string, className = ""): HTMLElement {
  return Object.assign(make("td", className, text), { title: text });
}

export const numberCell = (text: string): HTMLElement => make("td", "number", text);

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

export const count = (n: number): string => (n < 10 ? short.format(n) : compact.format(Math.round(n)));

export const seconds = (s: number): string => (s < 1 ? `${count(s * 1000)} ms` : `${count(s)} s`);

export function bytes(n: number): string {
  const power = Math.min(Math.floor(Math.log10(Math.max(n, 1)) / 3), 3);
  return `${count(n / 1024 ** power)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

export const sum = (values: number[]): number => values.reduce((a, b) => a + b, 0);
