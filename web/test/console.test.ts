import assert from "node:assert/strict";
import { test } from "node:test";
import type { Reading } from "../console/api.js";
import { interval, quantile, rate } from "../console/rates.js";

function reading(second: number, sent: number, counts: number[], started = "first"): Reading {
  const delivery = [0.001, 0.01].map((seconds, i) => ({ seconds, count: counts[i] ?? 0 }));
  return { time: new Date(second * 1000).toISOString(), started, sent, delivery, writes: counts[2] ?? 0 } as Reading;
}

test("the console's rates and percentiles cover all nodes, and no restart", () => {
  const idle = reading(0, 100, [10, 10, 10]);
  const intervals = [
    interval(idle, reading(2, 300, [60, 60, 60])),
    interval(idle, reading(4, 300, [10, 58, 60])),
    interval(idle, reading(2, 1, [1, 1, 1], "second")),
    interval(undefined, idle),
  ].filter((i) => i !== undefined);
  assert.equal(
    rate(intervals, (r) => r.sent),
    150,
  );
  const micros = [0.25, 0.74, 0.99].map((q) => Math.round((quantile(intervals, q) ?? 0) * 1e6));
  assert.deepEqual(micros, [500, 5500, 10_000]);
  assert.equal(quantile([{ before: idle, after: idle }], 0.5), undefined);
});
