/** @import { Client } from "buzz-client" */
/** @typedef {{ n: number, user: string, text: string }} Message */
import { call } from "./backend.js";
import { element, make, onSubmit, showError } from "./dom.js";

const TYPING_MS = 2000;

/**
 * Shows a room's conversation, until the function that it returns is called.
 * @param {Client} buzz
 * @param {string} id
 */
export function enter(buzz, id) {
  /** @type {Map<number, Message>} */
  const messages = new Map();
  let open = true;

  /** @param {Message[]} more */
  function show(more) {
    if (!open) return;
    for (const message of more) messages.set(message.n, message);
    const list = element("messages");
    const sorted = [...messages.values()].sort((a, b) => a.n - b.n);
    list.replaceChildren(...sorted.map(({ user, text }) => make("li", `${user}: ${text}`)));
    list.scrollTop = list.scrollHeight;
  }
  show([]);

  // Subscribing first and loading second leaves no hole. After a reconnect the SDK
  // brings what was missed, or else a gap: only then is there more to load.
  const load = () => void call("GET", `rooms/${id}/messages`).then(show, showError);
  const said = buzz.subscribe(`room.${id}.messages`, { onEvent: (e) => show([e.json()]), onGap: load });
  said.ready.then(load, () => {}); // a refusal goes to the client's onError
  onSubmit("say", (text) => call("POST", `rooms/${id}/messages`, { text }));

  const stopTyping = shareTyping(buzz, `room.${id}.typing`);
  return () => {
    open = false;
    said.unsubscribe();
    stopTyping();
  };
}

/**
 * Typing needs neither vetting nor saving, so it goes straight through buzz, which says who sent it.
 * @param {Client} buzz
 * @param {string} topic
 */
function shareTyping(buzz, topic) {
  const clear = () => element("typing").replaceChildren();
  let timer = 0;
  let sent = -Infinity;
  const subscription = buzz.subscribe(topic, {
    onEvent: (e) => {
      element("typing").textContent = `${e.sender} is typing`;
      clearTimeout(timer);
      timer = window.setTimeout(clear, TYPING_MS);
    },
  });
  element("say").oninput = ({ timeStamp }) => {
    if (timeStamp - sent < TYPING_MS / 2) return;
    sent = timeStamp;
    buzz.publish(topic, null, { priority: "low", ttl: TYPING_MS, noEcho: true }).catch(() => {}); // only a hint
  };
  return () => {
    subscription.unsubscribe();
    clear();
  };
}
