// Durable messages, in Chromium.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { launch } from "./browser.mjs";
import { eventually, Fixture, range, TRANSPORTS } from "./fixture.mjs";

let browser;
before(async () => {
  browser = await launch("chromium");
});
after(() => browser.close());

const send = (f, values, options) =>
  f.node.publish(values.map((data) => ({ user: f.grants.user, durable: true, data, ...options })));

/** Waits until exactly these messages are unacknowledged. */
const waiting = (f, values) =>
  eventually(async () => {
    const { messages } = await f.node.call("GET", `/v1/users/${f.grants.user}/inbox`);
    const found = messages.map((message) => message.data);
    assert.deepEqual(found, values);
  });

for (const transport of TRANSPORTS) {
  test(`${transport}: a backlog of several pages, a gap and pushes arrive in order, once`, async (t) => {
    const f = await Fixture.open(t, browser);
    await send(f, ["stale"], { ttl: "1us" });
    await send(f, range(1000));
    await f.connect({ transport });
    await send(f, range(200, 1000));
    await f.received("user", range(1200), ["expired"]);
    await f.offline(() => send(f, [1200]));
    await send(f, [1201]);
    await f.received("user", range(1202), ["expired"]);
    await waiting(f, []);
  });
}

test("a message is acknowledged when its handler has finished, and not if it threw", async (t) => {
  const f = await Fixture.open(t, browser);
  await f.connect({});
  await f.run(() => {
    app.gate = Promise.withResolvers();
    app.buzz.onMessage(async (message) => {
      if (message.text() !== "2" || app.errors.length > 0) return;
      await app.gate.promise;
      throw new Error("failed");
    });
  });
  await send(f, [1, 2, 3]);
  await waiting(f, [2, 3]);
  await f.run(() => app.gate.resolve());
  await f.received("user", [1, 2, 3]);
  await f.offline();
  await f.received("user", [1, 2, 3, 2, 3]);
  await waiting(f, []);
});

test("with no handler nothing is acknowledged, and with manualAck only what the app says", async (t) => {
  const f = await Fixture.open(t, browser);
  await send(f, [1], { category: "news", id: "one" });
  await f.run(async () => {
    const { connect } = await import("./buzz.js");
    app.buzz = connect({ credentials: app.credentials, manualAck: true });
  });
  await f.expect(() => app.buzz.status.state, "connected");
  await send(f, [2]);
  await f.run(() => {
    app.seen = [];
    app.buzz.onMessage((message) => app.seen.push(message));
  });
  const seen = () => app.seen.map((m) => `${m.text()} ${m.durable} ${m.category} ${m.id}`);
  await f.expect(seen, ["1 true news one", "2 true  "]);
  await f.run(() => app.seen[0].ack());
  await waiting(f, [2]);
});

test("a message whose handler outlasts the connection comes once", async (t) => {
  const f = await Fixture.open(t, browser);
  await f.connect({});
  await f.run(() => {
    app.gate = Promise.withResolvers();
    app.buzz.onMessage(() => app.gate.promise);
  });
  await send(f, [1]);
  await f.received("user", [1]);
  await f.offline();
  await f.run(() => app.buzz.publish("sync", 0).then(app.gate.resolve));
  await send(f, [2]);
  await f.received("user", [1, 2]);
  await waiting(f, []);
});

for (const transport of TRANSPORTS) {
  test(`${transport}: closing takes the last acknowledgement with it`, async (t) => {
    const f = await Fixture.open(t, browser);
    await f.connect({ transport });
    await f.run(() => app.buzz.onMessage((message) => message.text() === "3" && app.buzz.close()));
    await send(f, [1, 2, 3, 4]);
    await waiting(f, [4]);
    await f.received("user", [1, 2, 3]);
    await eventually(async () => assert.equal((await f.node.call("GET", `/v1/users/${f.grants.user}`)).online, false));
  });
}
