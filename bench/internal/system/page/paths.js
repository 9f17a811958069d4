// The browser's side of bench/paths: does as it is asked, and answers with an error's text or nothing.
import { connect } from "/buzz.js";

let client;
let leaves = [];
let owed = 0;
let waiting = Promise.withResolvers();
let gap;

function onEvent() {
  if (--owed === 0) waiting.resolve();
}

function onGap({ reason }) {
  gap = new Error(`a gap: ${reason}`);
  if (owed > 0) waiting.reject(gap);
}

const methods = {
  connect(credentials, transport) {
    client?.close();
    [owed, leaves, gap] = [0, [], undefined];
    client = connect({ credentials, transport });
    client.onMessage(onEvent);
    client.onMessageGap(onGap);
    return new Promise((resolve, reject) => {
      client.onState(({ state, error }) => (state === "connected" ? resolve() : error && reject(error)));
    });
  },
  subscribe(patterns, from) {
    const subscriptions = patterns.map((pattern) => client.subscribe(pattern, { ...from, onEvent, onGap }));
    leaves.push(...subscriptions.map((s) => () => s.unsubscribe()));
    return Promise.all(subscriptions.map((s) => s.ready));
  },
  enter(topic) {
    const presence = client.presence(topic, { onJoin: onEvent });
    leaves.push(() => presence.leave());
  },
  leave() {
    for (const leave of leaves.splice(0)) leave();
  },
  await(count) {
    if (gap) throw gap;
    owed += count;
    waiting = Promise.withResolvers();
    return owed > 0 && waiting.promise;
  },
  publish(topic, size, count) {
    const data = crypto.getRandomValues(new Uint8Array(size));
    return Promise.all(Array.from({ length: count }, () => client.publish(topic, data)));
  },
  async timeline(count) {
    const { posts } = await client.timeline();
    if (posts.length !== count) throw new Error(`the page has ${posts.length} posts, not ${count}`);
  },
};

const control = new WebSocket(`ws://${location.host}/control`);
control.onmessage = async ({ data }) => {
  const [method, ...args] = JSON.parse(data);
  try {
    await methods[method](...args);
    control.send('""');
  } catch (error) {
    control.send(JSON.stringify(String(error)));
  }
};
