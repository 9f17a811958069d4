// An operator uses the console.
import assert from "node:assert/strict";
import { test } from "node:test";
import { launch } from "./browser.mjs";
import { eventually, Fixture, range } from "./fixture.mjs";
import { API_KEY, startProcess } from "./node.mjs";

const MARKUP = `<img src=x onerror="alert(1)">/&?#é`;

async function open(t, browser, url) {
  const page = await browser.newPage();
  t.after(() => page.close());
  const [urls, errors] = [[], []];
  page.on("request", (request) => urls.push(request.url()));
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("console", (message) => /Content.Security|Trusted/i.test(message.text()) && errors.push(message.text()));
  await page.goto(url);
  const text = (selector) => page.$eval(selector, (element) => element.textContent);
  return {
    page,
    urls,
    errors,
    shows: (selector, ...parts) =>
      eventually(async () => {
        const shown = await text(selector);
        for (const part of parts) assert.ok(part.test?.(shown) ?? shown.includes(part), `${part} is not in ${shown}`);
      }),
    fill: (selector, value) => page.$eval(selector, (input, value) => Object.assign(input, { value }).value, value),
    async unlock(key) {
      await this.fill("#login input", key);
      await page.click("#login button");
    },
  };
}

test("the console", async (t) => {
  const browser = await launch("chromium");
  t.after(() => browser.close());

  await t.test("shows a node, publishes, traces and reviews, with users' text as text", async (t) => {
    const f = await Fixture.open(t, browser);
    f.grants.user = MARKUP;
    const topic = "<img src=x &amp;";
    const c = await open(t, browser, `${f.node.api}/console/`);
    await c.unlock("not the key é");
    await c.shows("#login output", "not this node's API key");
    await c.unlock(API_KEY);
    await c.shows("#nodes tbody", "up");

    await c.fill("#trace-user", MARKUP);
    await c.page.click("#trace [type=submit]");
    await c.shows("#trace-sessions", "no session");
    const publish = async (outcome) => {
      await c.page.click("#publish [type=submit]");
      await c.shows("#publish output", outcome);
    };
    await c.page.select("#publish [name=kind]", "user");
    await c.fill("#publish [name=to]", MARKUP);
    await publish("offline");
    await c.page.click("#publish [name=durable]");
    await publish("stored");
    await f.node.call("PUT", `/v1/users/${encodeURIComponent(MARKUP)}/muted/${encodeURIComponent(MARKUP)}`);
    await c.fill("#publish [name=category]", MARKUP);
    await publish("muted");
    await c.shows("#trace tbody", "offline", "stored", "muted", `category ${MARKUP}`);

    await f.connect({});
    await f.subscribe(topic);
    await c.page.select("#publish [name=kind]", "topic");
    await c.fill("#publish [name=to]", topic);
    await c.fill("#publish [name=key]", MARKUP);
    await c.fill("#publish [name=data]", '1,"topic":"other"');
    await publish("not JSON");
    await c.fill("#publish [name=data]", "9007199254740993");
    await publish("published");
    await f.received(topic, ["9007199254740993"]);
    await c.shows("#trace-sessions", topic);
    await c.shows("#trace tbody", `sent${topic}${MARKUP}`);
    const ticker = setInterval(() => f.publish(topic, [1]).catch(() => {}), 100);
    t.after(() => clearInterval(ticker));
    await c.page.click("#trace-outcomes [value=muted]");
    assert.equal((await c.page.$$("#trace tbody tr")).length, 1);
    await c.shows("#plot-sessions dl", "sessions1users1");

    const board = `/v1/boards/${encodeURIComponent("<i>/b")}`;
    for (const [verdict, points] of [
      ["reject", 0],
      ["approve", 600],
    ]) {
      const item = verdict + MARKUP;
      const likes = range(600).map((i) => ({ item, user: verdict + i, kind: "like" }));
      await f.node.call("POST", `${board}/interactions`, likes);
      await c.shows("#reviews ul", item, "<i>/b");
      assert.equal(await c.page.$("main img, main i"), null);
      await c.page.locator(`#reviews .${verdict}`).click();
      await c.shows("#reviews ul", /^$/);
      const { review, kinds } = await f.node.call("GET", `${board}/items/${encodeURIComponent(item)}`);
      assert.deepEqual([review, kinds.like?.count ?? 0], [undefined, points]);
    }

    await c.shows("#topics tbody", topic);
    assert.deepEqual(c.errors, []);
    assert.ok(c.urls.length > 0 && !c.urls.some((url) => url.includes(API_KEY)));
    const asHtml = c.page.$eval("h1", (h1) => h1.insertAdjacentHTML("beforeend", "<b>"));
    await assert.rejects(asHtml, /TrustedHTML/);

    await c.page.reload();
    await c.shows("#status", "Live");
    await Promise.all([c.page.waitForNavigation(), c.page.click("#lock")]);
    assert.deepEqual(await c.page.$eval("main", (main) => [main.hidden, sessionStorage.length]), [true, 0]);
  });

  await t.test("is linked from the demo, and traces the demo's page", async (t) => {
    const demo = await startProcess(["demo"], /demo is at (\S+)[\s\S]*this key: (\S+)\s/);
    t.after(() => demo.stop());
    const { page } = await open(t, browser, demo.match[1]);
    const link = await page.waitForSelector("#console[href*='#user=guest']");
    const c = await open(t, browser, await link.evaluate((a) => a.href));
    await c.unlock(demo.match[2]);
    await c.shows("#trace tbody", "sentdemo.prices");
    await c.shows("#plot-rates dl", /sent[1-9]/);
    await c.shows("#plot-delay dl", /p99[\d.]+ m?s/);
    await demo.stop();
    await c.shows("#status", "does not answer");
  });
});
