import type { BuzzEvent } from "../src/index.js";
import { duration, find, row } from "./dom.js";
import { Throttle } from "./throttle.js";

export const DRAW_EVERY = 200;
const CHART = { points: 150, height: 40, topAge: 10_000 };
const STALE_AGE = 1500;

/** One half of the comparison. Both halves are this same code, and differ only in what feeds them. */
export class Side {
  readonly throttle = new Throttle();
  readonly #root: HTMLElement;
  readonly #prices = new Map<string, BuzzEvent>();
  readonly #ages: number[] = [];
  readonly #rate = new Rate();
  #age = 0;

  constructor(root: HTMLElement) {
    this.#root = root;
    root.append(find<HTMLTemplateElement>("#side").content.cloneNode(true));
  }

  /** Shows an event, and returns a promise if the throttle makes the next one wait. */
  take(event: BuzzEvent): Promise<void> | undefined {
    const age = Date.now() - event.time;
    this.#rate.count++;
    if (event.topic === "demo.alerts") {
      this.#alert(event.json(), age);
    } else {
      this.#prices.set(event.key, event);
      this.#age = age;
    }
    return this.throttle.take();
  }

  draw(): void {
    const root = this.#root;
    if (this.#ages.push(this.#age) > CHART.points) this.#ages.shift();
    root.classList.toggle("stale", this.#age > STALE_AGE);
    find(".price-age", root).textContent = duration(this.#age);
    find(".taken", root).textContent = this.#rate.text();

    const left = CHART.points + 1 - this.#ages.length;
    const line = this.#ages.map(
      (age, i) => `L${left + i},${(CHART.height - 2) * (1 - Math.min(1, age / CHART.topAge)) + 1}`,
    );
    find("path", root).setAttribute("d", `M${left},${CHART.height + 2}${line.join("")}h2V${CHART.height + 2}`);

    const prices = [...this.#prices].sort(([a], [b]) => a.localeCompare(b));
    find(".prices", root).replaceChildren(
      ...prices.map(([name, e]) => row(name, e.json<{ price: number }>().price.toFixed(2))),
    );
  }

  #alert({ number, text }: { number: number; text: string }, age: number): void {
    const list = find(".alerts", this.#root);
    list.prepend(row(`Alert ${number}: ${text}`, duration(age)));
    list.children[3]?.remove();
    find(".alert-age", this.#root).textContent = duration(age);
  }
}

/** Counts events, and gives their rate over the last whole second. */
export class Rate {
  count = 0;
  #since = performance.now();
  #text = "…";

  text(): string {
    const elapsed = performance.now() - this.#since;
    if (elapsed >= 1000) {
      this.#text = (10 * Math.round((100 * this.count) / elapsed)).toLocaleString("en");
      this.count = 0;
      this.#since += elapsed;
    }
    return this.#text;
  }
}
