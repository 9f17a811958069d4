// Nothing is missed or repeated across lost connections.
import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { launch } from "./browser.mjs";
import { Fixture, range, TRANSPORTS } from "./fixture.mjs";

for (const transport of TRANSPORTS) {
  describe(`resume over ${transport}`, () => {
    let browser;
    before(async () => {
      browser = await launch("chromium");
    });
    after(() => browser.close());

    async function connected(t, ...flags) {
      const f = await Fixture.open(t, browser, ...flags);
      await f.connect({ transport });
      return f;
    }

    test("missed events arrive: exact, the user's, and of a new topic under a wildcard", async (t) => {
      const f = await connected(t);
      for (const pattern of ["a", "quiet", "new.*"]) await f.subscribe(pattern);
      await f.offline(async () => {
        await f.publish("a", [1, 2, 3]);
        await f.publish("new.topic", [4]);
        await f.node.publish({ user: f.grants.user, data: 5 });
      });
      await f.received("a", [1, 2, 3]);
      await f.received("new.*", [4]);
      await f.received("user", [5]);
      await f.expect(() => app.logs.quiet.lives, 2);
      await f.received("quiet", []);
      assert.equal(f.fetches, 1, "a reconnect uses the cached credentials");
    });

    test("idling past the history's age makes no gap", async (t) => {
      const f = await connected(t, "--history-age=2s", "--heartbeat=300ms");
      await f.subscribe("a");
      await f.publish("a", [0]);
      await sleep(3000);
      await f.offline(() => f.publish("a", [1]));
      await f.received("a", [0, 1]);
    });

    test("missing more than history holds is a gap, for topics and for the user", async (t) => {
      const f = await connected(t, "--history-events=5");
      await f.subscribe("a");
      await f.offline(async () => {
        await f.publish("a", range(7));
        await f.publish(undefined, range(7), { user: f.grants.user });
      });
      for (const name of ["a", "user"]) await f.received(name, range(5, 2), ["evicted"]);
    });

    test("a cursor from the API leaves no hole, and one from the future is a gap", async (t) => {
      const f = await connected(t);
      const [{ cursor }] = await f.publish("a", [1, 2]);
      await f.subscribe("a", { cursor });
      await f.subscribe("a", { name: "future", cursor: cursor.replace(/-.*/, `-${(2 ** 52).toString(36)}`) });
      await f.publish("a", [3]);
      await f.received("a", [2, 3]);
      await f.received("future", [3], ["reset"]);
    });

    test("high overtakes low, and the connection drops in mid-replay under a blocked handler", async (t) => {
      const f = await connected(t);
      await f.run(() => {
        const block = (resolve) => {
          app.unblock = resolve;
        };
        const after = (event) => event.json() === app.blockAt && new Promise(block);
        app.blockAt = 2;
        return app.subscribe("a", { after }).ready;
      });
      await f.offline(() => f.publish("a", range(6), { priority: "low" }));
      await f.received("a", [0, 1, 2]);
      await f.publish("a", [99], { priority: "high" });
      await f.run(async () => {
        await app.buzz.publish("sync", 0); // its answer is behind the high event, on the same stream
        app.blockAt = 99;
        app.unblock();
      });
      await f.received("a", [0, 1, 2, 99]);
      await f.offline();
      await f.run(() => app.unblock());
      await f.received("a", [0, 1, 2, 99, 3, 4, 5]);
    });

    test("subscriptions come and go without disturbing each other", async (t) => {
      const f = await connected(t);
      await f.run(async () => {
        const options = app.record("a");
        for (let i = 0; i < 100; i++) app.buzz.subscribe("a", options).unsubscribe();
        const leaver = app.subscribe("a", { name: "leaver" });
        await app.buzz.subscribe("a", options).ready;
        leaver.unsubscribe();
      });
      await f.publish("a", [1, 2]);
      await f.received("a", [1, 2]);
      await f.received("leaver", []);
    });

    test("a probe finds a silent path, and the old session's end leaves the user online", async (t) => {
      const f = await connected(t, "--heartbeat=1s");
      await f.subscribe("a");
      f.relay.silence();
      await f.publish("a", [1]);
      await f.run(() => dispatchEvent(new Event("online")));
      await f.received("a", [1]);
      assert.deepEqual(await f.endings(), ["timeout"]);
      await sleep(2500); // the node drops a replaced session after 2 s
      assert.equal((await f.node.publish({ user: f.grants.user, data: 2 })).status, "online");
      await f.received("user", [2]);
    });

    test("200 seeded cuts during numbered publishes lose and repeat nothing", async (t) => {
      const limits = ["--history-events=100000", "--publish-rate=100000", "--queue-delay=1m"];
      const f = await Fixture.open(t, browser, ...limits);
      let seed = 20_270_102;
      const random = (limit) => {
        seed = (seed * 48_271) % 2_147_483_647;
        return seed % limit;
      };
      const cuts = 200;
      await f.connect({ transport, backoff: { initial: 1, max: 5 } });
      for (const topic of ["down", "up"]) await f.subscribe(topic);
      for (const round of range(cuts)) {
        const numbers = range(5, 5 * round);
        const published = f.publish("down", numbers);
        await f.run((numbers) => numbers.forEach((n) => void app.buzz.publish("up", n)), numbers);
        await sleep(random(4));
        await f.cut();
        await published;
        await f.expect((n) => app.states.filter((status) => status.state === "connected").length > n, true, round + 1);
      }
      for (const topic of ["down", "up"]) await f.received(topic, range(5 * cuts));
    });
  });
}
