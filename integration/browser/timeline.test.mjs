// A page reads its own timeline, and watches it.
import assert from "node:assert/strict";
import { test } from "node:test";
import { browserNames, launch } from "./browser.mjs";
import { eventually, Fixture } from "./fixture.mjs";
import { startProcess } from "./node.mjs";

test("timelines", async (t) => {
  const browser = await launch(browserNames[0]);
  t.after(() => browser.close());

  await t.test("pages, live posts, deletions, and a gap after a reconnect", async (t) => {
    const f = await Fixture.open(t, browser);
    const post = async (data) => (await f.node.call("POST", "/v1/posts", { author: "bob", data })).id;
    await f.node.call("PUT", `/v1/users/${f.grants.user}/following/bob?graph=games`);
    const first = await post(1);
    await f.connect({});
    await f.run(() => {
      app.told = [];
      const tell = (what) => app.told.push(what);
      const onPost = (post) => tell(post.data);
      return app.buzz.watchTimeline({ graph: "games", onPost, onDelete: tell, onGap: (gap) => tell(gap.reason) }).ready;
    });
    const second = await post(2);
    await f.node.call("DELETE", `/v1/posts/${second}`);
    await f.expect(() => app.told, [2, second]);
    await f.offline(() => post(3).then(() => post(4)));
    await f.expect(() => app.told, [2, second, "reset"]);
    const pages = await f.run(async (newerThan) => {
      const top = await app.buzz.timeline({ graph: "games", limit: 1, newerThan });
      const rest = await app.buzz.timeline({ graph: "games", cursor: top.next });
      return [top, rest].map((page) => [page.posts.map((post) => post.data), "next" in page]);
    }, first);
    assert.deepEqual(pages, [
      [[4], true],
      [[3], false],
    ]);
  });

  await t.test("the demo's panel follows, unfollows and posts", async (t) => {
    const demo = await startProcess(["demo"], /http:\/\/\S+(?=\s)/);
    t.after(() => demo.stop());
    const page = await browser.newPage();
    t.after(() => page.close());
    await page.goto(demo.match[0]);
    const shown = () => page.$eval("#timeline ul", (list) => list.textContent);
    await eventually(async () => assert.match(await shown(), /weather/));
    await page.$eval("#timeline [value=weather]", (box) => box.click());
    await page.type("#timeline [type=text]", "<b>hello</b>\n");
    await eventually(async () => assert.match(await shown(), /^<b>hello<\/b>guest-\w{6}$/));
  });
});
