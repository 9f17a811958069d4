import { type Client, connect, type Status, type Transport } from "../src/index.js";
import { Board } from "./board.js";
import { Comparison } from "./comparison.js";
import { find } from "./dom.js";
import { Pointers } from "./pointers.js";
import { Timeline } from "./timeline.js";

const NAMES = { webtransport: "WebTransport", websocket: "WebSocket" };

const choice = find<HTMLSelectElement>("#transport");
const comparison = new Comparison();
const pointers = new Pointers();
const timeline = new Timeline();
const board = new Board();
let clients: Client[] = [];

function connectAsGuest(): Client {
  let user = "";
  const client = connect({
    transport: choice.value as Transport | "auto",
    credentials: async (signal) => {
      const response = await fetch(`credentials?${new URLSearchParams({ user })}`, { method: "POST", signal });
      if (!response.ok) throw new Error(await response.text());
      return response.json();
    },
  });
  client.onState((status) => {
    if (status.state === "connected") user = status.user;
  });
  return client;
}

function showStatus(status: Status): void {
  if (status.state === "closed") return; // the next client is on its way
  const output = find("#status");
  output.dataset.state = status.state;
  if (status.state === "connected") {
    find<HTMLAnchorElement>("#console").hash = String(new URLSearchParams({ user: status.user }));
  }
  if (status.state === "connected") output.textContent = NAMES[status.transport];
  else output.textContent = status.state === "connecting" ? "Connecting" : `Offline: ${status.error.code}`;
}

function start(): void {
  for (const client of clients) client.close();
  const [page, reference] = [connectAsGuest(), connectAsGuest()];
  clients = [page, reference];
  page.onState(showStatus);
  comparison.attach(page, reference);
  pointers.attach(page);
  timeline.attach(reference);
  board.attach(page);
}

choice.addEventListener("change", start);
start();
