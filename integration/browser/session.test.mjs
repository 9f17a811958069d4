// Tokens, publishing, slow handlers and the demo, in Chromium.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { launch } from "./browser.mjs";
import { eventually, Fixture, range, TRANSPORTS } from "./fixture.mjs";
import { startProcess } from "./node.mjs";

let browser;
before(async () => {
  browser = await launch("chromium");
});
after(() => browser.close());

test("calls made while credentials are pending take effect, in order", async (t) => {
  const f = await Fixture.open(t, browser);
  await f.run(async () => {
    const { promise, resolve } = Promise.withResolvers();
    app.connect({ credentials: () => promise });
    await app.sleep(0);
    app.subscribe("a");
    const published = [1, 2].map((n) => app.buzz.publish("b", n, { key: `${n}` }));
    resolve(await app.credentials());
    await Promise.all(published);
  });
  await f.subscribe("b", { state: true });
  await f.publish("a", [3]);
  await f.received("a", [3]);
  await f.received("b", [1, 2]);
});

test("a token is renewed in place before it expires", async (t) => {
  const f = await Fixture.open(t, browser);
  f.grants.ttl = "4s";
  await f.connect({});
  await eventually(() => assert.ok(f.fetches >= 4));
  assert.deepEqual(await f.endings(), []);
});

test("changed grants take effect in place, and a forbidden subscribe refetches once", async (t) => {
  const f = await Fixture.open(t, browser);
  f.grants.subscribe = ["a", "b"];
  await f.connect({});
  for (const topic of ["a", "b"]) await f.subscribe(topic);
  f.grants.subscribe = ["a", "b", "c"];
  await f.subscribe("c");
  await assert.rejects(f.subscribe("d"), /forbidden/);
  assert.equal(f.fetches, 3);

  f.grants.subscribe = ["a", "e"];
  await f.node.call("POST", `/v1/users/${f.grants.user}/refresh`);
  await f.run(() => Promise.all([app.subscribe("e").ready, app.buzz.publish("a", 1), app.buzz.publish("a", 2)]));
  await f.received("a", [1, 2]);
  await f.expect(() => app.logs.b.errors, ["forbidden"]);
  assert.deepEqual(await f.endings(), []);
});

test("a refresh that answers after the next reconnect is ignored", async (t) => {
  const f = await Fixture.open(t, browser);
  await f.connect({});
  await f.subscribe("a");
  const late = await f.credentials({ subscribe: ["other"] });
  await f.run(() => {
    const { credentials } = app;
    app.credentials = () => {
      app.credentials = credentials;
      app.pending = Promise.withResolvers();
      return app.pending.promise;
    };
  });
  await f.node.call("POST", `/v1/users/${f.grants.user}/refresh`);
  await f.expect(() => "pending" in app, true);
  await f.offline();
  await f.run((late) => app.pending.resolve(late), late);
  await f.offline(() => f.publish("a", [1]));
  await f.received("a", [1]);
  assert.deepEqual(
    (await f.endings()).filter((code) => code !== "disconnected"),
    ["token_stale"],
  );
});

test("a fixed token's expiry is one final error, and a new token revives the client", async (t) => {
  const f = await Fixture.open(t, browser);
  await f.connect({ credentials: await f.credentials({ ttl: "3s" }) });
  await f.subscribe("a");
  await f.expect(() => app.buzz.status.state, "failed");
  await assert.rejects(
    f.run(() => app.buzz.publish("a", 0)),
    /token_expired/,
  );
  await f.publish("a", [1]);
  await f.run((credentials) => app.buzz.setCredentials(credentials), await f.credentials());
  await f.received("a", [1]);
  assert.deepEqual(await f.endings(), ["token_expired"]);
  assert.deepEqual(await f.run(() => app.errors), ["token_expired"]);
});

test("another user's credentials take effect at whatever moment they are set", async (t) => {
  const f = await Fixture.open(t, browser);
  const [ann, bob] = [await f.credentials({ user: "ann" }), await f.credentials({ user: "bob" })];
  for (const first of [ann, { ...ann, token: "refused" }]) {
    await f.run(
      (first, bob) => {
        const { send } = WebSocket.prototype;
        WebSocket.prototype.send = function (hello) {
          WebSocket.prototype.send = send;
          this.send(hello);
          app.buzz.setCredentials(bob);
        };
        app.buzz?.close();
        app.connect({ credentials: first, transport: "websocket" });
      },
      first,
      bob,
    );
    await f.expect(() => app.buzz.status.user, "bob");
  }
});

test("a forbidden subscribe has its refetch even if the connection drops first", async (t) => {
  const f = await Fixture.open(t, browser);
  f.grants.subscribe = ["a"];
  await f.connect({});
  f.grants.subscribe = ["a", "b"];
  await f.run(() => {
    const { credentials } = app;
    app.credentials = () => {
      app.credentials = credentials;
      app.asked = true;
      return new Promise(() => {});
    };
    app.b = app.subscribe("b");
  });
  await f.expect(() => app.asked, true);
  await f.offline();
  await f.run(() => app.b.ready);
});

test("a dead endpoint is passed over, and a changed certificate brings new credentials", async (t) => {
  const f = await Fixture.open(t, browser);
  await f.run(() => {
    const { credentials } = app;
    app.credentials = async () => {
      const { token, endpoints } = await credentials();
      return { token, endpoints: [{ ...endpoints[0], cert_hashes: ["00".repeat(32)] }, ...endpoints] };
    };
  });
  await f.connect({ transport: "webtransport" });
  assert.deepEqual(await f.endings(), ["unreachable"]);
  await f.subscribe("a");
  await f.offline(() => f.node.restart("SIGKILL", { wipe: true }));
  await f.received("a", [], ["reset"]);
});

test("bad calls fail by themselves, and the session goes on", async (t) => {
  const f = await Fixture.open(t, browser, "--subscribe-rate=20", "--max-subscriptions=5");
  await f.connect({ timeout: 2000, maxPending: 8 });
  const codes = await f.run(async () => {
    const { buzz } = app;
    const calls = [
      buzz.publish("a", new Uint8Array(1 << 20)),
      buzz.publish("a".repeat(1 << 20), 1),
      buzz.publish("a.\ud800", 1),
      buzz.publish("a..b", 1),
      buzz.publish("a", 1n),
      buzz.request("nothing"),
      buzz.publish("a", 1, { id: "x" }),
      buzz.publish("a", 1, { id: "x" }),
    ];
    const settled = Promise.allSettled(calls);
    for (let i = 0; i < 40; i++) buzz.subscribe("a").unsubscribe(); // uses up the subscribe rate
    await app.subscribe("a", { after: () => Promise.reject(new Error("thrown")) }).ready;
    return (await settled).map(({ value, reason }) => value?.status ?? reason.code);
  });
  assert.deepEqual(codes, [
    "too_large",
    "too_large",
    "invalid",
    "invalid",
    "invalid",
    "not_found",
    "published",
    "duplicate",
  ]);
  await assert.rejects(
    f.run(() => app.buzz.publish("a", new Blob(["1"]))),
    /invalid.*Blob/,
  );
  await assert.rejects(
    f.run(() => app.buzz.subscribe("a", () => {})),
    /invalid.*onEvent/,
  );
  await f.run(() => app.buzz.publish("a", 0, { noEcho: true }));
  await f.publish("a", [1, 2]);
  await f.received("a", [1, 2]);
  assert.deepEqual(await f.run(() => app.errors), ["thrown", "thrown"]);
  assert.deepEqual(await f.endings(), []);

  await f.offline(async () => {
    const offline = () => Promise.all(Array.from({ length: 9 }, () => app.buzz.publish("a", 3).catch((e) => e.code)));
    assert.deepEqual(await f.run(offline), [...Array(8).fill("offline"), "limit"]);
  });
});

for (const transport of TRANSPORTS) {
  test(`${transport}: a slow handler gets coalesced values and ends on the last`, async (t) => {
    const f = await Fixture.open(t, browser);
    await f.connect({ transport });
    await f.run(() => {
      app.latest = {};
      const after = (event) => {
        app.latest[event.key] = event.json().n;
        return app.sleep(5);
      };
      return app.subscribe("a", { after }).ready;
    });
    const keys = ["x", "y", "z"];
    for (const batch of range(40)) {
      const event = (n) => keys.map((key) => ({ topic: "a", key, data: { n, padding: "-".repeat(200) } }));
      await f.node.publish(range(100, 100 * batch).flatMap(event));
    }
    await f.expect(() => app.latest, { x: 3999, y: 3999, z: 3999 });
    const { events, gaps } = await f.run(() => app.logs.a);
    assert.ok(events.length < 4000, `${events.length} of 12,000 events were delivered`);
    assert.deepEqual([gaps, await f.endings()], [[], []]);
  });

  test(`${transport}: a burst of 10,000 arrives whole`, async (t) => {
    const f = await Fixture.open(t, browser, "--max-batch-events=10000");
    await f.connect({ transport });
    await f.subscribe("a");
    await f.publish("a", range(10_000));
    await f.received("a", range(10_000));
  });
}

test("the demo shows fresh prices beside a stale queue, shares pointers and switches transport", async (t) => {
  const demo = await startProcess(["demo"], /http:\/\/(127\.0\.0\.1|localhost):\d+\/?(?=\s)/);
  t.after(() => demo.stop());
  const problems = [];
  const open = async () => {
    const page = await browser.newPage();
    page.on("pageerror", (error) => problems.push(error.message));
    await page.goto(demo.match[0]);
    await page.waitForSelector('#status[data-state="connected"]');
    return page;
  };
  const page = await open();
  const shows = (selector, pattern) =>
    eventually(async () => assert.match(await page.$eval(selector, (element) => element.textContent), pattern));

  await page.select("#transport", "websocket");
  await shows("#status", /WebSocket/);
  await page.select("#transport", "webtransport");
  await shows("#status", /WebTransport/);

  await page.click('label:has([value="200"])');
  await shows("#fifo .price-age", /^([89]|\d\d)\.\d s$/);
  await shows("#ours .price-age", / ms$/);
  await shows("#ours .alert-age", / ms$/);
  await page.click('label:has([value="Infinity"])');

  await page.waitForSelector("#board .like");
  for (const [button, verdict] of [
    [".like", /^Counted/],
    [".like", /^Not counted/],
    [".bots", /^Held/],
  ]) {
    await page.$eval(`#board li:last-child ${button}`, (element) => element.click());
    await shows("#verdict", verdict);
  }
  await shows("#board li:last-child b", /^0\.0$/);

  const other = await open();
  await other.hover("#pointers");
  await shows("#pointers", /guest-/);
  await other.close();
  await shows("#pointers", /^$/);
  await page.close();
  assert.deepEqual(problems, []);
});

test("presence tells of joins and leaves, and makes up for those in a gap", async (t) => {
  const f = await Fixture.open(t, browser);
  f.grants = { user: "ann", subscribe: ["room"], info: { colour: "red" } };
  await f.connect({});
  await f.run(() => {
    app.news = [];
    app.room = app.buzz.presence("room", {
      onJoin: ({ user, info }) => app.news.push(`+${user} ${info?.colour}`),
      onLeave: ({ user }) => app.news.push(`-${user}`),
    });
  });
  const told = (...news) => eventually(async () => assert.deepEqual(await f.run(() => app.news), news));
  await told("+ann red");
  const enter = (credentials) =>
    f.run(async (credentials) => {
      const { connect } = await import("./buzz.js");
      app.other = connect({ credentials });
      app.otherRoom = app.other.presence("room");
    }, credentials);
  await enter(await f.credentials({ user: "bob", info: undefined }));
  await told("+ann red", "+bob undefined");
  await f.run(() => app.otherRoom.leave());
  await told("+ann red", "+bob undefined", "-bob");

  await enter(await f.credentials({ user: "cy" }));
  await told("+ann red", "+bob undefined", "-bob", "+cy red");
  await f.node.stop();
  await f.run(() => app.other.close());
  await f.node.restart();
  await f.cut(); // or the page would wait for a heartbeat to notice
  await told("+ann red", "+bob undefined", "-bob", "+cy red", "-cy");
  assert.deepEqual(await f.run(() => app.room.members.map((m) => m.user)), ["ann"]);
});
