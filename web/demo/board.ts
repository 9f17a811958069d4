import type { Client } from "../src/index.js";
import { find } from "./dom.js";

const TOPIC = "$boards.demo.top";

const VERDICTS: Record<string, string> = {
  counted: "Counted.",
  duplicate: "Not counted: an account's like counts once.",
  held: "Held for review: the story's likes made a step, so its recent points don't count until they are approved.",
};

interface Entry {
  id: string;
  score: number;
}

/** A trending board's top list, as the board publishes it. */
export class Board {
  readonly #list = find("#board");
  readonly #verdict = find("#verdict");
  readonly #rows = new Map<string, HTMLElement>();
  #client: Client | undefined;

  attach(client: Client): void {
    this.#client = client;
    // Each event is the whole list, so a gap needs no repair.
    client.subscribe(TOPIC, { state: true, onEvent: (e) => this.#show(e.json<{ items: Entry[] }>().items) });
  }

  // Rows stay in the page and slide, so that a button keeps its focus.
  #show(entries: Entry[]): void {
    const best = entries[0]?.score || 1;
    for (const row of this.#rows.values()) row.hidden = true;
    for (const [rank, { id, score }] of entries.entries()) {
      const row = this.#rows.get(id) ?? this.#add(id);
      row.hidden = false;
      row.style.setProperty("--rank", `${rank}`);
      row.style.setProperty("--share", `${(100 * score) / best}%`);
      find("b", row).textContent = score.toFixed(1);
    }
  }

  #add(story: string): HTMLElement {
    const row = find("li", document.importNode(find<HTMLTemplateElement>("#story").content, true));
    find("span", row).textContent = story;
    find(".like", row).addEventListener("click", () => this.#like({ story }));
    find(".bots", row).addEventListener("click", () => this.#like({ story, bots: "" }));
    this.#rows.set(story, row);
    return this.#list.appendChild(row);
  }

  async #like(query: Record<string, string>): Promise<void> {
    const status = this.#client?.status;
    if (status?.state !== "connected") return;
    try {
      const response = await fetch(`like?${new URLSearchParams({ ...query, user: status.user })}`, { method: "POST" });
      if (!response.ok) throw new Error(await response.text());
      const outcome = ((await response.json()) as { status: string }[]).at(-1)?.status ?? "";
      this.#verdict.textContent = VERDICTS[outcome] ?? outcome;
    } catch (error) {
      this.#verdict.textContent = String(error);
    }
  }
}
