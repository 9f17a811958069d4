// Orders of arrival that a real network gives too rarely to test there.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Dispatcher } from "../src/dispatcher.js";
import type { Frame } from "../src/frames.js";
import { IDLE, Inflow } from "../src/inflow.js";
import { Interest } from "../src/interest.js";
import { Marks } from "../src/marks.js";

const [NORMAL, HIGH, LOW] = [0, 1, 2] as const;
const SIZE = 100;

function setUp(handle: () => unknown = () => {}) {
  const seen: unknown[] = [];
  const credits: Frame<"credit">[] = [];
  const interest = new Interest("a", {
    state: true,
    onEvent: (event) => seen.push(Math.round(event.time * 1000)) && handle(),
    onGap: (gap) => seen.push(gap.reason),
    onLive: () => seen.push("live"),
  });
  const inflow = new Inflow(new Interest("", {}), { reading: undefined }, (credit) => credits.push(credit));
  inflow.add(interest, []);
  for (const lane of inflow.lanes) lane.push({ type: "source", sub: 1, topic: "", origin: 7 }, 0);
  return {
    seen,
    credits,
    interest,
    inflow,
    confirm: () => inflow.confirm({ type: "subscribed", sub: 1, cursor: [7, 0], gap: 0, forget: false }),
    event: (lane: 0 | 1 | 2, n: number, key = "", sender = "") =>
      inflow.lanes[lane].push({ type: "event", n, data: new Uint8Array(), key, sender, flags: sender ? 2 : 0 }, SIZE),
    drain: () => {
      while (inflow.step() !== IDLE) inflow.finish();
    },
  };
}

test("lanes wait for the confirmation, and then go by urgency", () => {
  const { seen, confirm, event, drain } = setUp();
  event(LOW, 1);
  event(NORMAL, 2);
  event(HIGH, 3);
  drain();
  assert.deepEqual(seen, []);
  confirm();
  drain();
  assert.deepEqual(seen, [3, 2, 1]);
});

test("marks drop repeats, reported gaps and a key's older values", () => {
  const { seen, inflow, confirm, event, drain } = setUp();
  confirm();
  event(HIGH, 5, "k");
  event(NORMAL, 4, "k");
  event(NORMAL, 3, "k", "ann");
  for (const n of [6, 6, 2]) event(NORMAL, n);
  for (const n of [6, 8, 8, 0]) inflow.lanes[NORMAL].push({ type: "gap", reason: n ? 1 : 2, count: 1, n }, SIZE);
  event(NORMAL, 7);
  drain();
  assert.deepEqual(seen, [5, 3, 6, "shed", "expired"]);
});

test("live and checkpoints wait for the bytes that they name", () => {
  const { seen, interest, inflow, confirm, event, drain } = setUp();
  const sent = { sentNormal: 0, sentHigh: 0, sentLow: SIZE };
  const progress = () => [seen, interest.cursor, interest.request(2, []).flags];
  confirm();
  inflow.defer({ type: "live", sub: 1, incomplete: false, ...sent });
  inflow.defer({ type: "checkpoint", cursor: [7, 9], lastSub: 1, ...sent });
  drain();
  assert.deepEqual(progress(), [[], [7, 0], 1]);
  event(LOW, 1);
  event(LOW, 10);
  drain();
  inflow.defer({ type: "checkpoint", cursor: [7, 99], lastSub: 0, ...sent });
  drain();
  assert.deepEqual(progress(), [[1, "live", 10], [7, 9], 0]);
});

test("credit is due at a quarter of the window, for discarded frames too", () => {
  const { seen, credits, inflow, event, drain } = setUp();
  inflow.remove(1);
  for (let n = 1; n <= 200; n++) event(LOW, n);
  drain();
  inflow.lanes[LOW].resize(4096);
  assert.deepEqual([seen, credits.map((credit) => credit.consumed)], [[], [16_400, 20_000]]);
});

test("a backlog of slow, throwing handlers yields to timers and reports that it is busy", async () => {
  const { seen, credits, inflow, confirm, event } = setUp(() => {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
    throw new Error("thrown");
  });
  confirm();
  for (let n = 1; n <= 40; n++) event(NORMAL, n);
  await new Promise<void>((resolve) => {
    const dispatcher = new Dispatcher(() => seen.length === 40 && resolve());
    dispatcher.inflow = inflow;
    dispatcher.wake();
  });
  assert.ok(credits.length > 0 && credits.every((credit) => credit.busy));
});

test("marks stay few as the cursor moves on", () => {
  const marks = new Marks();
  for (let n = 1; n <= 10_000; n++) {
    marks.passKey(`topic${n}`, "k", "", n);
    marks.prune(n - 10);
    assert.ok(marks.size < 300 && !marks.passKey(`topic${n}`, "k", "", n));
  }
});
