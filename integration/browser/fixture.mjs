// Joins a browser's page, an app's backend, a relay and a node for one test.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { Node } from "./node.mjs";
import { Relay } from "./relay.mjs";

export const TRANSPORTS = ["webtransport", "websocket"];

const read = (path) => ["text/javascript", readFileSync(new URL(path, import.meta.url))];
const FILES = {
  "/": ["text/html", '<!doctype html><script type="module" src="page.js"></script>'],
  "/page.js": read("page.js"),
  "/buzz.js": read("../../web/dist/buzz.js"),
};

export const range = (length, from = 0) => Array.from({ length }, (_, i) => from + i);

/** Retries `check` until it stops throwing. */
export async function eventually(check) {
  for (const deadline = Date.now() + 30_000; ; await sleep(10)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

export class Fixture {
  /** What the backend asks the node for. */
  grants = { user: randomUUID(), subscribe: [">"], publish: [">"] };
  fetches = 0;

  /** Starts a node with `flags` and opens a page, until test `t` ends. */
  static async open(t, browser, ...flags) {
    const f = new Fixture();
    f.node = await Node.start(...flags);
    t.after(() => f.node.stop());
    f.relay = await Relay.start(f.node.port);
    const backend = createServer((request, response) => f.#serve(request, response)).listen(0, "127.0.0.1");
    await once(backend, "listening");
    f.page = await browser.newPage();
    t.after(async () => {
      const uncaught = await f.run(() => app.uncaught).catch((error) => error);
      await f.page.close();
      f.relay.close();
      backend.close().closeAllConnections();
      assert.deepEqual(uncaught, []);
    });
    await f.page.goto(`http://127.0.0.1:${backend.address().port}/`);
    return f;
  }

  async #serve({ url }, response) {
    try {
      const [type, body] =
        url === "/credentials" ? ["application/json", JSON.stringify(await this.credentials())] : FILES[url];
      response.writeHead(200, { "content-type": type }).end(body);
    } catch {
      response.writeHead(503).end();
    }
  }

  async credentials(overrides) {
    this.fetches++;
    const credentials = await this.node.call("POST", "/v1/credentials", { ...this.grants, ...overrides });
    return { ...credentials, endpoints: [this.relay.endpoint(credentials.endpoints[0])] };
  }

  run(script, ...args) {
    return this.page.evaluate(script, ...args);
  }

  /** Waits until `script` gives `expected` in the page. */
  expect(script, expected, ...args) {
    return eventually(async () => assert.deepEqual(await this.run(script, ...args), expected));
  }

  async connect(options) {
    await this.run((options) => app.connect(options), options);
    await this.expect(() => app.buzz.status.state, "connected");
  }

  subscribe(pattern, options) {
    return this.run((pattern, options) => app.subscribe(pattern, options).ready, pattern, options ?? {});
  }

  /** Waits until a subscription has had exactly these events, in order, and gaps for these reasons. */
  received(name, events, gaps = []) {
    const told = (name) => [app.logs[name].events, app.logs[name].gaps.map((gap) => gap.reason)];
    return this.expect(told, [events.map(String), gaps], name);
  }

  cut() {
    this.relay.resetTcp();
    return this.run(() => app.cut());
  }

  /** Drops the connection, and lets the page back in only after `meanwhile`. */
  async offline(meanwhile) {
    this.relay.hold();
    await this.cut();
    await eventually(async () => assert.notEqual(await this.run(() => app.buzz.status.state), "connected"));
    await meanwhile?.();
    this.relay.release();
    await this.expect(() => app.buzz.status.state, "connected");
  }

  publish(topic, values, options) {
    return this.node.publish(values.map((data) => ({ topic, data, ...options })));
  }

  /** The codes with which sessions and attempts have ended. */
  endings() {
    return this.run(() => app.states.flatMap((status) => status.code ?? []));
  }
}
