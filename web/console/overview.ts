import { find } from "../demo/dom.js";
import type { NodeStats, Reading, Stats } from "./api.js";
import { Plot } from "./plot.js";
import { type Interval, interval, quantile, rate } from "./rates.js";
import { bytes, count, make, numberCell, seconds, sum, tag, textCell } from "./view.js";

const DROPS = { coalesced: "brand", shed: "bad", expired: "violet", deferred: "blue" } as const;

const sessionsOf = (r: Reading): number => sum(Object.values(r.sessions));

/** The plots, the nodes and the busiest topics. */
export class Overview {
  readonly #sessions = new Plot(find("#plot-sessions"), { sessions: "good", users: "blue" }, count, 5);
  readonly #rates = new Plot(find("#plot-rates"), { sent: "good", published: "blue" }, count, 5);
  readonly #delay = new Plot(find("#plot-delay"), { median: "good", p99: "brand" }, seconds, 0.001);
  readonly #drops = new Plot(find("#plot-shedding"), DROPS, count, 5);
  #previous = new Map<string, Reading | undefined>();

  show({ nodes, topics }: Stats): void {
    const byNode = nodes.map((node) => interval(this.#previous.get(node.name), node.reading));
    const intervals = byNode.filter((i) => i !== undefined);
    const readings = nodes.flatMap((node) => node.reading ?? []);
    this.#previous = new Map(nodes.map((node) => [node.name, node.reading]));

    this.#sessions.add(sum(readings.map(sessionsOf)), Math.max(0, ...readings.map((r) => r.cluster_users)));
    this.#rates.add(...(["sent", "published"] as const).map((counter) => rate(intervals, (r) => r[counter])));
    this.#delay.add(quantile(intervals, 0.5), quantile(intervals, 0.99));
    this.#drops.add(...Object.keys(DROPS).map((reason) => rate(intervals, (r) => r.dropped[reason])));
    find("#nodes tbody").replaceChildren(...nodes.map((node, i) => nodeRow(node, byNode[i])));
    find("#topics tbody").replaceChildren(...topicRows(topics));
  }
}

function nodeRow({ name, state, reading, failure }: NodeStats, since?: Interval): HTMLElement {
  const shown = state === "up" && !reading ? "silent" : state;
  const tone = shown === "up" ? "good" : shown === "draining" ? "brand" : "bad";
  const row = make("tr", "", textCell(name), make("td", "", tag(tone, shown)));
  if (!reading) {
    row.append(Object.assign(textCell(failure ?? "", "dim"), { colSpan: 5 }));
    return row;
  }
  const sent = rate(since ? [since] : [], (r) => r.sent);
  const sessions = numberCell(count(sessionsOf(reading)));
  sessions.title = Object.entries(reading.sessions)
    .map(([transport, n]) => `${n} ${transport}`)
    .join(", ");
  row.append(
    sessions,
    numberCell(sent === undefined ? "–" : count(sent)),
    numberCell(bytes(reading.queued_bytes)),
    numberCell(seconds(reading.lag_seconds)),
    numberCell(`${bytes(reading.memory_bytes)} of ${bytes(reading.memory_budget)}`),
  );
  return row;
}

function topicRows(topics: Stats["topics"]): HTMLElement[] {
  const most = Math.max(...topics.map((t) => t.events + t.deliveries));
  return topics.map((t) => {
    const name = textCell(t.topic, "bar");
    name.style.setProperty("--share", `${(100 * (t.events + t.deliveries)) / most}%`);
    return make("tr", "", name, ...[count(t.events), bytes(t.bytes), count(t.deliveries)].map(numberCell));
  });
}
