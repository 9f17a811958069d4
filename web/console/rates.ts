// Turns the nodes' counters into rates and percentiles.
import type { Reading } from "./api.js";
import { sum } from "./view.js";

/** Two readings of one run of a node. */
export interface Interval {
  before: Reading;
  after: Reading;
}

/** There is no interval across a restart, which resets the counters. */
export function interval(before?: Reading, after?: Reading): Interval | undefined {
  const sameRun = before && after && before.started === after.started;
  return sameRun && Date.parse(after.time) > Date.parse(before.time) ? { before, after } : undefined;
}

/** A counter's growth a second, over all nodes. */
export function rate(intervals: Interval[], counter: (r: Reading) => number | undefined): number | undefined {
  const rates = intervals.map(({ before, after }) => {
    const growth = (counter(after) ?? 0) - (counter(before) ?? 0);
    return (1000 * growth) / (Date.parse(after.time) - Date.parse(before.time));
  });
  return rates.length > 0 ? sum(rates) : undefined;
}

/** Estimates a quantile of the delivery times by interpolating in its bucket, as Prometheus does. */
export function quantile(intervals: Interval[], q: number): number | undefined {
  const growth = (counter: (r: Reading) => number) => sum(intervals.map((i) => counter(i.after) - counter(i.before)));
  const rank = q * growth((r) => r.writes);
  if (rank === 0) return undefined;
  let below = { seconds: 0, count: 0 };
  for (const [i, { seconds }] of (intervals[0]?.after.delivery ?? []).entries()) {
    const count = growth((r) => r.delivery[i]?.count ?? 0);
    if (count >= rank)
      return below.seconds + ((seconds - below.seconds) * (rank - below.count)) / (count - below.count);
    below = { seconds, count };
  }
  return below.seconds;
}
