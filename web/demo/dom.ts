export function find<T extends Element = HTMLElement>(selector: string, within: ParentNode = document): T {
  const element = within.querySelector<T>(selector);
  if (!element) throw new Error(`the page has no ${selector}`);
  return element;
}

/** A list item with a label and a value, both as text. */
export function row(label: string, value: string): HTMLLIElement {
  const item = document.createElement("li");
  item.appendChild(document.createElement("span")).textContent = label;
  item.appendChild(document.createElement("b")).textContent = value;
  return item;
}

export function duration(ms: number): string {
  return ms < 1000 ? `${Math.max(1, Math.round(ms))} ms` : `${(ms / 1000).toFixed(1)} s`;
}
