// What each browser must do on each transport.
import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { browserNames, launch } from "./browser.mjs";
import { eventually, Fixture, TRANSPORTS } from "./fixture.mjs";

for (const name of browserNames) {
  describe(name, () => {
    let browser;
    before(async () => {
      browser = await launch(name);
    });
    after(() => browser.close());

    for (const transport of TRANSPORTS) {
      test(`${transport}: events from curl, Go and the page arrive intact, and resume`, async (t) => {
        const f = await Fixture.open(t, browser);
        await f.connect({ transport });
        assert.equal(await f.run(() => app.buzz.status.transport), transport);
        await f.subscribe("房间.*");
        await f.node.curl('{"topic":"房间.😀","data":9007199254740993}');
        await f.node.pub("房间.😀", '{"from": "go"}');
        await f.run(() => app.buzz.publish("房间.😀", "page"));
        await f.offline(() => f.publish("房间.😀", [1]));
        await f.received("房间.*", ["9007199254740993", '{"from": "go"}', '"page"', 1]);

        const echoes = await f.run(async () => {
          const sent = Uint8Array.from({ length: 65_536 }, (_, i) => i * 7);
          const seen = [];
          await app.subscribe("房间.😀", { after: (event) => seen.push(event) }).ready;
          for (const priority of ["high", "normal", "low"]) {
            const options = { priority, key: priority };
            await app.buzz.publish("房间.😀", sent, options).catch((error) => app.errors.push(error.code));
          }
          while (seen.length < 2) await app.sleep(5);
          const intact = ({ data }) => data.length === sent.length && data.every((byte, i) => byte === sent[i]);
          return seen.map((e) => [e.topic, e.priority, e.key, e.sender, intact(e)]).sort();
        });
        const expected = ["low", "normal"].map((priority) => ["房间.😀", priority, priority, f.grants.user, true]);
        assert.deepEqual(echoes, expected);
        assert.deepEqual(await f.run(() => app.errors), ["forbidden"], "high needs its own grant");

        await f.node.publish({ user: f.grants.user, data_base64: btoa("for you"), priority: "high" });
        await f.received("user", ["for you"]);
      });

      test(`${transport}: a page of another origin is refused, and learns why`, async (t) => {
        const f = await Fixture.open(t, browser, "--allow-origin=https://app.example.com");
        await f.run((transport) => app.connect({ transport }), transport);
        await f.expect(() => [app.buzz.status.state, app.errors], ["failed", ["origin"]]);
      });

      test(`${transport}: a page learns of a shutdown, and gets a gap and then live events`, async (t) => {
        const f = await Fixture.open(t, browser);
        await f.connect({ transport });
        await f.subscribe("a");
        await f.node.restart("SIGTERM");
        await eventually(async () => assert.equal((await f.endings())[0], "shutdown"));
        await f.received("a", [], ["reset"]);
        await f.publish("a", [1]);
        await f.received("a", [1], ["reset"]);
      });
    }

    test("WebTransport is first, and WebSocket takes over where UDP is dropped", async (t) => {
      const f = await Fixture.open(t, browser);
      f.relay.dropUdp = true;
      await f.connect({});
      assert.equal(await f.run(() => app.buzz.status.transport), "websocket");
      assert.deepEqual(await f.endings(), [], "it fell back within its first attempt");
      await f.subscribe("a");
      f.relay.dropUdp = false;
      await eventually(async () => {
        await f.offline();
        assert.equal(await f.run(() => app.buzz.status.transport), "webtransport");
      });
      await f.publish("a", [1]);
      await f.received("a", [1]);
    });
  });
}
