/** @typedef {{ id: string, name: string, owner: string, members: string[] }} Room */
import { BuzzError, connect } from "buzz-client";
import { call } from "./backend.js";
import { element, make, onSubmit, showError } from "./dom.js";
import { enter } from "./room.js";

if (!sessionStorage.getItem("session")) {
  await new Promise((signedIn) => {
    onSubmit("sign-in", async (user) =>
      signedIn(sessionStorage.setItem("session", await call("POST", "sessions", { user }))),
    );
  });
}
element("sign-in").hidden = true;
element("chat").hidden = false;

let me = "";
/** @type {Room[]} */
let rooms = [];
/** @type {{ id: string, leave: () => void } | undefined} */
let current;

const buzz = connect({
  credentials: () => call("POST", "credentials"),
  onError: (error) => {
    const removed = error instanceof BuzzError && error.code === "forbidden";
    if (!removed) showError(error);
  },
});
buzz.onMessage(loadRooms);
buzz.onMessageGap(loadRooms);
buzz.onState((status) => {
  element("status").textContent =
    status.state === "connected" ? `${status.user}, over ${status.transport}` : status.state;
  if (status.state === "disconnected") element("status").append(`: ${status.error.message}`);
  if (status.state !== "connected") return;
  me = status.user;
  loadRooms().catch(showError);
});
onSubmit("create", async (name) => {
  const room = await call("POST", "rooms", { name });
  await loadRooms();
  draw(room.id);
});

let loading = Promise.resolve();

/** One load runs at a time, so that an old list never replaces a newer one. */
function loadRooms() {
  const load = async () => {
    rooms = await call("GET", "rooms");
    draw(current?.id);
  };
  loading = loading.then(load, load);
  return loading;
}

/** @param {string | undefined} wanted */
function draw(wanted) {
  const room = rooms.find(({ id }) => id === wanted) ?? rooms[0];
  if (room?.id !== current?.id) {
    current?.leave();
    current = room && { id: room.id, leave: enter(buzz, room.id) };
  }
  const buttons = rooms.map(({ id, name }) =>
    Object.assign(make("button", name), { ariaCurrent: String(id === room?.id), onclick: () => draw(id) }),
  );
  element("rooms").replaceChildren(...buttons);
  element("room").hidden = !room;
  if (room) drawMembers(room);
}

/** @param {Room} room */
function drawMembers({ id, owner, members }) {
  const path = `rooms/${id}/members`;
  const buttons = members.map((user) => {
    const removable = me === owner && user !== owner;
    const onclick = () => call("DELETE", path, { user }).catch(showError);
    return Object.assign(make("button", removable ? `Remove ${user}` : user), { disabled: !removable, onclick });
  });
  element("members").replaceChildren(...buttons);
  element("invite").hidden = me !== owner;
  onSubmit("invite", (user) => call("POST", path, { user }));
}
