import type { BuzzEvent, Client } from "../src/index.js";
import { find } from "./dom.js";
import { DRAW_EVERY, Rate, Side } from "./side.js";

const MAX_BACKLOG = 30_000;

/** The ticker and its alerts, as buzz delivers them to a slow page and as a plain queue would. */
export class Comparison {
  readonly #ours = new Side(find("#ours"));
  readonly #fifo = new Side(find("#fifo"));
  readonly #offered = new Rate();
  readonly #queue: BuzzEvent[] = [];
  #draining = false;

  constructor() {
    const setRate = () => {
      const perSecond = Number(find<HTMLInputElement>("#throttle :checked").value);
      this.#ours.throttle.perSecond = this.#fifo.throttle.perSecond = perSecond;
    };
    setRate();
    find("#throttle").addEventListener("change", setRate);
    setInterval(() => this.#draw(), DRAW_EVERY);
  }

  /** `slow` is held back by its handlers, so its server has to choose. `fast` takes everything, to fill the queue. */
  attach(slow: Client, fast: Client): void {
    for (const topic of ["demo.prices", "demo.alerts"]) {
      slow.subscribe(topic, { state: true, onEvent: (event) => this.#ours.take(event) });
      fast.subscribe(topic, { state: true, onEvent: (event) => this.#enqueue(event) });
    }
  }

  #enqueue(event: BuzzEvent): void {
    this.#offered.count++;
    if (this.#queue.length >= MAX_BACKLOG) this.#queue.length = 0;
    this.#queue.push(event);
    if (!this.#draining) void this.#drain();
  }

  async #drain(): Promise<void> {
    this.#draining = true;
    for (let event = this.#queue.shift(); event; event = this.#queue.shift()) await this.#fifo.take(event);
    this.#draining = false;
  }

  #draw(): void {
    this.#ours.draw();
    this.#fifo.draw();
    find("#offered").textContent = this.#offered.text();
    find("#backlog").textContent = this.#queue.length.toLocaleString("en");
  }
}
