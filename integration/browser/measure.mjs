// Prints how many events a second the SDK takes from socket message to handler in Chromium.
// A stand-in WebSocket feeds it, so that no server or network is in the figure.
import { readFileSync } from "node:fs";
import { launch } from "./browser.mjs";

async function measure(bundle, keys) {
  const EVENTS = 200_000;
  const PER_MESSAGE = 100;
  const uint64 = (n) => [0xcf, ...Array.from({ length: 8 }, (_, i) => Math.floor(n / 256 ** (7 - i)) % 256)];
  const eventFrame = (i) => {
    const key = keys ? [...`key-${i % keys}`].map((c) => c.charCodeAt(0)) : [];
    const body = [0x94, 65, ...uint64(1.8e15 + i), 0xc4, 128, ...Array(128).fill(32), 0xa0 + key.length, ...key];
    return [(body.length & 0x7f) | 0x80, body.length >> 7, ...body];
  };
  const messages = Array.from({ length: EVENTS / PER_MESSAGE }, (_, m) => {
    const frames = Array.from({ length: PER_MESSAGE }, (_, i) => eventFrame(m * PER_MESSAGE + i));
    return new Uint8Array([0].concat(...frames)).buffer;
  });

  const turn = () => new Promise((resolve) => setTimeout(resolve));
  let socket;
  window.WebSocket = class {
    constructor() {
      socket = this;
      queueMicrotask(() => this.onopen());
    }
    send() {}
    close() {}
  };
  const { connect } = await import(URL.createObjectURL(new Blob([bundle], { type: "text/javascript" })));
  const rates = [];
  for (let run = 0; run < 7; run++) {
    const buzz = connect({ transport: "websocket", credentials: { endpoints: [{ url: "-", websocket_url: "-" }] } });
    const { promise, resolve } = Promise.withResolvers();
    let left = EVENTS;
    buzz.subscribe("a", { onEvent: () => --left === 0 && resolve() });
    await turn();
    socket.onmessage({ data: Uint8Array.of(1, 3, 0x92, 34, 1).buffer }); // subscribed
    socket.onmessage({ data: Uint8Array.of(0, 3, 0x92, 64, 1).buffer }); // source
    const start = performance.now();
    for (const [i, data] of messages.entries()) {
      socket.onmessage({ data });
      // Stand in for the server's window, which keeps the backlog short.
      while ((i + 1) * PER_MESSAGE - (EVENTS - left) > 1000) await scheduler.postTask(() => {});
    }
    await promise;
    rates.push((1000 * EVENTS) / (performance.now() - start));
    buzz.close();
  }
  return Math.round(rates.sort((a, b) => a - b)[3]);
}

const bundle = readFileSync(new URL("../../web/dist/buzz.js", import.meta.url), "utf8");
const browser = await launch("chromium");
try {
  const page = await browser.newPage();
  for (const keys of [0, 200]) console.log(`${keys} keys: ${await page.evaluate(measure, bundle, keys)} events/s`);
} finally {
  await browser.close();
}
