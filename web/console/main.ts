import { find } from "../demo/dom.js";
import { Api, messageOf, type Stats, sleep, WrongKey } from "./api.js";
import { Overview } from "./overview.js";
import { attachPublisher } from "./publish.js";
import { Reviews } from "./reviews.js";
import { Tracer } from "./trace.js";

const POLL_EVERY = 1000;
const STORED_KEY = "buzz-api-key";

const login = find<HTMLFormElement>("#login");
const field = find<HTMLInputElement>("input", login);
const status = find("#status");

/** Reloading also drops all that the page has shown. */
function forgetKey(): void {
  sessionStorage.removeItem(STORED_KEY);
  location.reload();
}

async function unlock(key: string): Promise<void> {
  const api = new Api(key);
  try {
    await api.call("GET", "v1/cluster");
  } catch (error) {
    find("output", login).textContent = messageOf(error);
    return;
  }
  if (login.hidden) return; // the form was sent twice
  sessionStorage.setItem(STORED_KEY, key);
  field.value = "";
  login.hidden = true;
  for (const part of ["main", "#status", "#lock"]) find(part).hidden = false;
  new Tracer(api);
  attachPublisher(api);
  await watch(api);
}

async function watch(api: Api): Promise<void> {
  const [overview, reviews] = [new Overview(), new Reviews(api)];
  for (; ; await sleep(POLL_EVERY)) {
    try {
      const stats = await api.call<Stats>("GET", "v1/stats");
      overview.show(stats);
      const [all, heard] = [stats.nodes.length, stats.nodes.filter((node) => node.reading).length];
      status.dataset.state = heard === all ? "connected" : "partial";
      status.textContent = heard === all ? "Live" : `Only ${heard} of ${all} nodes answer`;
      await reviews.refresh(stats);
    } catch (error) {
      if (error instanceof WrongKey) return forgetKey();
      status.dataset.state = "offline";
      status.textContent = messageOf(error);
    }
  }
}

login.addEventListener("submit", (event) => {
  event.preventDefault();
  void unlock(field.value.trim());
});
find("#lock").addEventListener("click", forgetKey);
field.focus();
const stored = sessionStorage.getItem(STORED_KEY);
if (stored) void unlock(stored);
