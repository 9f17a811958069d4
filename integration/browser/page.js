// The page that the tests drive: the built SDK, and a record of what it tells the app.
import { connect } from "./buzz.js";

const sessions = [];
window.WebTransport = class extends WebTransport {
  constructor(...args) {
    super(...args);
    this.ready.then(
      () => sessions.push(this),
      () => {},
    );
  }
};

window.app = {
  states: [],
  errors: [],
  uncaught: [],
  /** What each subscription has been told, by name. */
  logs: {},

  credentials: () => fetch("/credentials").then((response) => response.json()),

  connect(options) {
    app.buzz = connect({
      credentials: () => app.credentials(),
      backoff: { initial: 5, max: 200 },
      onError: (error) => app.errors.push(error.code ?? error.message),
      ...options,
    });
    app.buzz.onState(({ error, ...status }) => app.states.push({ ...status, code: error?.code }));
    const { onEvent, onGap } = app.record("user");
    app.buzz.onMessage(onEvent);
    app.buzz.onMessageGap(onGap);
  },

  record(name, then) {
    const log = { events: [], gaps: [], errors: [], lives: 0 };
    app.logs[name] = log;
    return {
      onEvent: (event) => {
        log.events.push(event.deleted ? `deleted ${event.key}` : event.text());
        return then?.(event);
      },
      onGap: (gap) => log.gaps.push(gap),
      onLive: () => log.lives++,
      onError: (error) => log.errors.push(error.code),
    };
  },

  subscribe: (pattern, { name = pattern, after, ...options } = {}) =>
    app.buzz.subscribe(pattern, { ...app.record(name, after), ...options }),

  /** Ends the WebTransport sessions behind the SDK's back. */
  cut() {
    for (const session of sessions.splice(0)) session.close();
  },

  sleep: (ms) => new Promise((resolve) => setTimeout(resolve, ms)),
};

addEventListener("error", ({ message }) => app.uncaught.push(message));
addEventListener("unhandledrejection", ({ reason }) => app.uncaught.push(String(reason)));
