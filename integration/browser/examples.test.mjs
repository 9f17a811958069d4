// Runs the programs in examples/ against a node, as their README says to.
import assert from "node:assert/strict";
import { test } from "node:test";
import { launch } from "./browser.mjs";
import { eventually } from "./fixture.mjs";
import { built, Node, startProcess } from "./node.mjs";

const texts = (page, selector) => page.$$eval(selector, (all) => all.map((element) => element.textContent));
const shows = (page, selector, expected) =>
  eventually(async () => assert.deepEqual(await texts(page, selector), expected));

async function submit(page, form, text) {
  await page.waitForSelector(`#${form} input`, { visible: true });
  await page.$eval(`#${form} input`, (input, value) => Object.assign(input, { value }).focus(), text);
  await page.keyboard.press("Enter");
}

/** Calls the chat's backend as a page's user. */
function call(page, ...args) {
  const script = async (...args) => (await import("./backend.js")).call(...args).catch((error) => error.message);
  return page.evaluate(script, ...args);
}

test("the chat example, in browsers and a terminal", async (t) => {
  const node = await Node.start();
  t.after(() => node.stop());
  const chat = await startProcess(["-listen=127.0.0.1:0", `-api=${node.api}`], /http:\S+\//, built("chat"));
  t.after(() => chat.stop());
  const [url] = chat.match;
  const browser = await launch("chromium");
  t.after(() => browser.close());
  const uncaught = [];
  const signIn = async (user) => {
    const page = await (await browser.createBrowserContext()).newPage();
    page.on("pageerror", (error) => uncaught.push(error));
    await page.goto(url);
    await submit(page, "sign-in", user);
    await eventually(async () => assert.ok((await texts(page, "#status"))[0].startsWith(`${user}, over `)));
    return page;
  };
  const ann = await signIn("ann");
  const bob = await signIn("bob/..");
  const room = "<i>plans.></i>";
  const said = ["ann: <b>before</b>"];

  await submit(ann, "create", room);
  await submit(ann, "say", "<b>before</b>");
  await shows(ann, "#messages li", said);
  const [{ id }] = await call(ann, "GET", "rooms");
  const messages = `rooms/${id}/messages`;

  await t.test("a room is private", async () => {
    assert.deepEqual(await call(bob, "GET", "rooms"), []);
    assert.equal(await call(bob, "GET", messages), "you are not in that room");
    assert.equal(await call(bob, "POST", messages, { text: "hello" }), "you are not in that room");
    assert.equal((await fetch(`${url}api/credentials`, { method: "POST" })).status, 401);
  });

  await t.test("a new member gets what was saved, then typing and messages", async () => {
    await submit(ann, "invite", "bob/..");
    await shows(bob, "#rooms button", [room]);
    await shows(bob, "#messages li", said);
    await eventually(async () => {
      await bob.type("#say input", "…");
      assert.deepEqual(await texts(ann, "#typing"), ["bob/.. is typing"]);
    });
    await submit(bob, "say", "héllo 👋");
    said.push("bob/..: héllo 👋");
    await shows(ann, "#messages li", said);
    assert.match(await call(bob, "POST", `rooms/${id}/members`, { user: "cy" }), /only the owner/);
  });

  await t.test("the backend vets messages, and a client has no way round it", async () => {
    await submit(bob, "say", "x".repeat(501));
    await shows(bob, "#error", ["the text must be one line of 1 to 500 characters"]);
    const direct = async (credentials, topic) => {
      const buzz = (await import("buzz-client")).connect({ credentials });
      return buzz
        .publish(topic, {})
        .catch((error) => error.code)
        .finally(() => buzz.close());
    };
    assert.equal(
      await bob.evaluate(direct, await call(bob, "POST", "credentials"), `room.${id}.messages`),
      "forbidden",
    );
  });

  await t.test("the terminal joins in, until its user is removed", async () => {
    const terminal = await startProcess([`-chat=${url}`, "bob/..", room], /héllo 👋\n/, built("terminal"));
    t.after(() => terminal.stop());
    terminal.child.stdin.write("from a terminal\n");
    said.push("bob/..: from a terminal");
    await shows(bob, "#messages li", said);
    const heard = () => terminal.output().match(/^(ann|bob).*/gm);
    await eventually(() => assert.deepEqual(heard(), said));

    // The terminal ignores the backend's notice, so only the refresh can put it out.
    await ann.click("#members button:enabled");
    await shows(ann, "#members button", ["ann"]);
    await submit(ann, "say", "after");
    await shows(ann, "#messages li", [...said, "ann: after"]);
    await eventually(() => assert.match(terminal.output(), /out of the room: .*forbidden/));
    assert.deepEqual(heard(), said);
    await shows(bob, "#rooms button", []);
  });

  assert.deepEqual(uncaught, []);
  assert.deepEqual(await texts(ann, "#error"), [""]);
});
