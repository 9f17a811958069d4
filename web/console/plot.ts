import { make, type Tone, toned } from "./view.js";

/** The time axis widens through these spans, in seconds, as readings come. */
const SPANS = [30, 60, 120] as const;
/** A longer wait between readings leaves a hole in the lines. */
const MAX_STEP = 5;
/** The share of the height that the scale takes. The grid in style.css agrees. */
const SCALE = 0.8;

interface Sample {
  at: number;
  values: (number | undefined)[];
}

function svg(name: string, attributes: Record<string, string>): SVGElement {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return element;
}

/** The lowest of 1, 2, 5, 10, 20 and so on that is at least `n`. */
function roundUp(n: number): number {
  const power = 10 ** Math.floor(Math.log10(n));
  return power * ([1, 2, 5].find((step) => step * power >= n) ?? 10);
}

/** Lines over time, under their latest values. */
export class Plot {
  readonly #format: (n: number) => string;
  readonly #least: number;
  readonly #series: { value: HTMLElement; area: SVGElement; line: SVGElement }[] = [];
  readonly #top = make("small", "");
  readonly #start = make("span", "");
  #samples: Sample[] = [];

  /** The scale reaches `least` or more. */
  constructor(panel: HTMLElement, series: Record<string, Tone>, format: (n: number) => string, least: number) {
    this.#format = format;
    this.#least = least;
    const legend = make("dl", "");
    const label = `${panel.textContent} over time`;
    const canvas = svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", role: "img", "aria-label": label });
    for (const [name, tone] of Object.entries(series)) {
      const value = make("dd", "", "…");
      const area = toned(tone, svg("path", { class: "area" }));
      const line = toned(tone, svg("path", { class: "line" }));
      legend.append(toned(tone, make("div", "", make("dt", "", name), value)));
      canvas.prepend(area, line);
      this.#series.push({ value, area, line });
    }
    const axis = make("figcaption", "", this.#start, make("span", "", "now"));
    panel.append(legend, make("figure", "", canvas, this.#top, axis));
  }

  /** Adds a value for each series. One that is undefined was not measured. */
  add(...values: (number | undefined)[]): void {
    const now = performance.now() / 1000;
    this.#samples = [...this.#samples.filter(({ at }) => now - at < SPANS[2]), { at: now, values }];
    const span = SPANS.find((span) => this.#samples.every(({ at }) => now - at < span)) ?? SPANS[2];
    const top = roundUp(Math.max(this.#least, ...this.#samples.flatMap((s) => s.values.map((value) => value ?? 0))));
    this.#top.textContent = this.#format(top);
    this.#start.textContent = `${span} s ago`;
    for (const [i, { value, area, line }] of this.#series.entries()) {
      value.textContent = values[i] === undefined ? "–" : this.#format(values[i]);
      const runs = this.#runs(i).map((run) =>
        run.map(([at, n]) => [1 - (now - at) / span, 0.99 - (SCALE * n) / top] as const),
      );
      line.setAttribute("d", runs.map((run) => `M${run.join(" ")}h-0.004`).join(""));
      area.setAttribute("d", runs.map((run) => `M${run.join(" ")}V1H${run[0]?.[0]}Z`).join(""));
    }
  }

  /** A series's unbroken stretches, as pairs of time and value. */
  #runs(series: number): [number, number][][] {
    const runs: [number, number][][] = [];
    let last = -Infinity;
    for (const { at, values } of this.#samples) {
      const value = values[series];
      if (value === undefined) continue;
      if (at - last > MAX_STEP) runs.push([]);
      runs.at(-1)?.push([at, value]);
      last = at;
    }
    return runs;
  }
}
