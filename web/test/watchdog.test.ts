import assert from "node:assert/strict";
import { test } from "node:test";
import { Watchdog } from "../src/watchdog.js";

for (const owed of [true, false]) {
  test(`after a frame that ${owed ? "is not" : "is"} the answer, a short silence ${owed ? "draws a" : "draws no"} probe`, (t) => {
    t.mock.timers.enable({ apis: ["setTimeout", "Date"] });
    t.mock.method(performance, "now", () => Date.now());
    const ping = t.mock.fn();
    const watchdog = new Watchdog(ping, assert.fail, () => owed);
    watchdog.expect(10);
    watchdog.heard();
    t.mock.timers.tick(3000);
    assert.equal(ping.mock.callCount(), Number(owed));
    watchdog.stop();
  });
}
