import { find } from "../demo/dom.js";
import { type Api, messageOf, type Review, type Stats } from "./api.js";
import { count, make, sum } from "./view.js";

// Deciding on these makes room for the next.
const BOARDS = 5;
const ITEMS = 20;

const pathOf = (board: string): string => `v1/boards/${encodeURIComponent(board)}/reviews`;

/** The trending boards' review queues, as one list. */
export class Reviews {
  readonly #api: Api;
  readonly #failure = find("#reviews .failure");
  /** By the item's path. A row stays in place, so that a click lands on what it was aimed at. */
  readonly #rows = new Map<string, HTMLElement>();
  #loadFailed = false;

  constructor(api: Api) {
    this.#api = api;
  }

  async refresh({ reviews: backlogs, nodes }: Stats): Promise<void> {
    const gone = new Set(this.#rows.keys());
    try {
      for (const { board } of backlogs.slice(0, BOARDS)) {
        const page = await this.#api.call<{ reviews: Review[] }>("GET", `${pathOf(board)}?limit=${ITEMS}`);
        for (const review of page.reviews) gone.delete(this.#show(board, review));
      }
    } catch (error) {
      this.#failure.textContent = messageOf(error);
      this.#loadFailed = true;
      return;
    }
    if (this.#loadFailed) this.#failure.textContent = "";
    this.#loadFailed = false;
    for (const path of gone) {
      this.#rows.get(path)?.remove();
      this.#rows.delete(path);
    }
    const more = sum(backlogs.map((backlog) => backlog.items)) - this.#rows.size;
    const notes = nodes.filter((node) => !node.reading).map((node) => `The boards on ${node.name} are left out.`);
    if (more > 0) notes.push(`${count(more)} more wait behind these.`);
    find("#reviews > small").textContent = notes.join(" ");
  }

  #show(board: string, review: Review): string {
    const path = `${pathOf(board)}/${encodeURIComponent(review.item)}`;
    let row = this.#rows.get(path);
    if (!row) {
      const about = make("div", "", make("b", "", review.item), make("span", ""));
      row = make("li", "", about, this.#button(path, "Approve"), this.#button(path, "Reject"));
      this.#rows.set(path, find("#reviews ul").appendChild(row));
    }
    const since = new Date(review.since).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
    const held = `${count(review.held_points)} points held on ${board} since ${since}`;
    find("span", row).textContent = `${held}. Reason: ${review.reason}.`;
    return path;
  }

  #button(path: string, verdict: string): HTMLElement {
    const button = make("button", verdict.toLowerCase(), verdict);
    button.addEventListener("click", async () => {
      const both = [...(button.parentElement?.querySelectorAll("button") ?? [])];
      for (const each of both) each.disabled = true;
      try {
        await this.#api.call("POST", `${path}/${verdict.toLowerCase()}`);
        this.#failure.textContent = "";
        button.parentElement?.remove();
        this.#rows.delete(path);
      } catch (error) {
        this.#failure.textContent = messageOf(error);
        for (const each of both) each.disabled = false;
      }
    });
    return button;
  }
}
