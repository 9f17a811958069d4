// Connects and disconnects as the harness says, and reports what arrives and when.
import { connect } from "/buzz.js";

const control = new WebSocket(`ws://${location.host}/control`);
const cursors = new Map();
let reports = [];
let hangUp = () => {};

// Reports go in batches, so that sending them delays no event.
function report(kind, text = "") {
  if (reports.push({ kind, text, at: Date.now() }) > 1) return;
  setTimeout(() => {
    control.send(JSON.stringify(reports));
    reports = [];
  }, 50);
}

async function dial({ credentials, topics, resume }) {
  report("dial");
  const client = connect({ credentials, transport: "webtransport" });
  let connected = false;
  client.onState((status) => {
    if (connected && status.error) report("drop", status.error.message);
    connected = status.state === "connected";
  });
  const subscriptions = topics.map((topic) =>
    client.subscribe(topic, {
      cursor: cursors.get(topic),
      onEvent: (event) => report("event", event.text()),
      onGap: () => report("gap"),
    }),
  );
  hangUp = () => {
    if (resume) for (const s of subscriptions) cursors.set(s.pattern, s.cursor);
    client.close();
  };
  await Promise.all(subscriptions.map((s) => s.ready));
}

control.onmessage = async ({ data }) => {
  try {
    const order = JSON.parse(data);
    await (order ? dial(order) : hangUp());
    report("done");
  } catch (error) {
    report("failed", String(error));
  }
};
