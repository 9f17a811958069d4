import type { Cursor } from "./cursor.js";
import type { Dispatcher } from "./dispatcher.js";
import { asBuzzError, BuzzError, isTransient } from "./errors.js";
import { concat, encode, type Frame, type Unknown, USER_SUB, VERSION } from "./frames.js";
import type { Inbox } from "./inbox.js";
import { Inflow } from "./inflow.js";
import type { Interest } from "./interest.js";
import type { Keyring } from "./keyring.js";
import type { Link } from "./link.js";
import type { Outbox } from "./outbox.js";
import { FrameReader } from "./reader.js";
import { Renewal } from "./renewal.js";
import { after, type Backoff, sleep } from "./timing.js";
import type { Credentials } from "./types.js";
import { Watchdog } from "./watchdog.js";

const READY_TIMEOUT = 15_000;
/** Enough to draw a stateless reset from a server that has restarted. */
const PADDING = new Uint8Array(64);
/** Frames that wait are written once they come to this much, to keep WebSocket messages small. */
const MAX_WRITE = 16 << 10;

const ADVICE = ["retry", "refresh", "stop"] as const;

export interface Ending {
  readonly error: BuzzError;
  readonly advice: (typeof ADVICE)[number];
}

/** The parts of a client that outlast its sessions. */
export interface Shared {
  readonly name: string;
  readonly user: Interest;
  readonly inbox: Inbox;
  readonly interests: Set<Interest>;
  readonly dispatcher: Dispatcher;
  readonly outbox: Outbox;
  readonly keyring: Keyring;
  readonly backoff: Backoff;
  readonly report: (error: unknown) => void;
}

/** The protocol on one connection, of either transport. */
export class Session {
  readonly ended: Promise<Ending>;
  readonly renewal: Renewal;
  readonly watchdog: Watchdog;
  readonly #shared: Shared;
  readonly #link: Link;
  readonly #life: AbortController;
  readonly #onReady: (welcome: Frame<"welcome">) => void;
  readonly #inflow: Inflow;
  readonly #helloCursor: Cursor;
  readonly #readyTimer = after(READY_TIMEOUT, () =>
    this.end(new BuzzError("timeout", "the server did not answer the hello")),
  );
  /** Subscriptions that wait for a token that is not stale. */
  readonly #parked: Interest[] = [];
  #welcome: Frame<"welcome"> | undefined;
  #ready = false;
  #unsent: Uint8Array[] = [];
  #unsentBytes = 0;
  #resolve!: (ending: Ending) => void;

  /** Aborting `life` closes the link and ends the session; the session aborts it when it ends. */
  constructor(
    shared: Shared,
    link: Link,
    credentials: Credentials,
    life: AbortController,
    onReady: (welcome: Frame<"welcome">) => void,
  ) {
    this.#shared = shared;
    this.#link = link;
    this.#life = life;
    this.#onReady = onReady;
    this.#helloCursor = shared.user.cursor;
    this.ended = new Promise((resolve) => {
      this.#resolve = resolve;
    });
    this.#inflow = new Inflow(shared.user, shared.inbox, (credit) => {
      this.#send(credit);
      this.#flush();
    });
    this.watchdog = new Watchdog(
      () => this.#send({ type: "ping", seq: 0, padding: PADDING }),
      // Until it is ready, a node that has just shaken hands is busy, and another handshake would not help.
      () => this.#ready && this.end(new BuzzError("timeout", "the server did not answer a probe")),
      () => shared.outbox.unanswered > 0,
    );
    this.renewal = new Renewal(credentials, {
      ...shared,
      signal: life.signal,
      offer: (token) => {
        const seq = shared.outbox.nextSeq();
        this.#ask(encode({ type: "token", seq, token }));
        return seq;
      },
      renewed: () => this.#resume(),
      restart: (error) => this.end(error),
    });
    this.#start(credentials.token ?? "");
  }

  subscribe(interest: Interest): void {
    if (!interest.ended) this.#ask(encode(this.#inflow.add(interest, this.#helloCursor)));
  }

  unsubscribe(interest: Interest): void {
    const sub = this.#inflow.numberOf(interest);
    if (sub === undefined) return;
    this.#inflow.remove(sub);
    this.#send({ type: "unsubscribe", sub });
    queueMicrotask(() => this.#shared.dispatcher.wake()); // a lane may have been held for it
  }

  end(error: BuzzError, advice: Ending["advice"] = "retry"): void {
    this.#resolve({ error, advice });
    this.#life.abort();
  }

  #start(token: string): void {
    const { dispatcher, outbox, interests, name } = this.#shared;
    this.#life.signal.addEventListener("abort", () => {
      this.end(new BuzzError("closed", "the client was closed"));
      clearTimeout(this.#readyTimer);
      this.watchdog.stop();
      dispatcher.inflow = undefined;
      outbox.disconnect();
    });
    dispatcher.inflow = this.#inflow;
    const readers = this.#inflow.lanes.map(
      (lane) =>
        new FrameReader((frame, laneBytes) => (laneBytes > 0 ? lane.push(frame, laneBytes) : this.#control(frame))),
    );
    this.#link.listen({
      data: (lane, chunk) => this.#receive(readers[lane], chunk),
      lost: (cause) => this.end(asBuzzError(cause, "disconnected", "the connection was lost")),
    });
    this.#ask(encode({ type: "hello", version: VERSION, token, client: name, cursor: this.#helloCursor }));
    for (const interest of interests) this.subscribe(interest);
  }

  #receive(reader: FrameReader | undefined, chunk: Uint8Array): void {
    if (this.#life.signal.aborted) return;
    try {
      if (!reader) throw new BuzzError("protocol", "the server used a lane that does not exist");
      reader.push(chunk);
    } catch (cause) {
      this.end(asBuzzError(cause, "protocol", "a frame could not be handled"));
    }
    this.watchdog.heard();
    this.#flush(); // a pong must not wait for the handlers
    this.#shared.dispatcher.wake();
  }

  #control(frame: Frame | Unknown): void {
    if (this.#life.signal.aborted) return;
    switch (frame.type) {
      case "ping":
        this.#send({ type: "pong", seq: frame.seq });
        break;
      case "welcome":
        this.#welcomed(frame);
        break;
      case "ready":
        if (!this.#welcome) throw new BuzzError("protocol", "ready came before welcome");
        clearTimeout(this.#readyTimer);
        this.#ready = true;
        this.#onReady(this.#welcome);
        break;
      case "subscribed":
        this.#subscribed(frame);
        break;
      case "unsubscribed":
        this.#unsubscribed(frame.sub, toError(frame));
        break;
      case "live":
      case "checkpoint":
        this.#inflow.defer(frame);
        break;
      case "window":
        this.#inflow.lanes[frame.lane]?.resize(frame.size);
        break;
      case "ack":
      case "reply":
        if (!this.#shared.inbox.reading?.answer(frame.seq)) this.#shared.outbox.answer(frame);
        break;
      case "refusal":
        this.#refused(frame.seq, toError(frame));
        break;
      case "reauth":
        this.#tokenStale();
        break;
      case "token_ok":
        this.renewal.answer(frame.seq, frame.expiresIn);
        break;
      case "close":
        this.end(toError(frame), ADVICE[frame.advice]);
        break;
    }
  }

  #welcomed(welcome: Frame<"welcome">): void {
    this.#welcome = welcome;
    this.watchdog.heartbeat = welcome.heartbeat || this.watchdog.heartbeat;
    this.#shared.keyring.accept(this.renewal.credentials, welcome.expiresIn);
    this.renewal.schedule(welcome.expiresIn);
    this.#resume();
  }

  #tokenStale(): void {
    this.#shared.outbox.hold();
    this.renewal.demand();
  }

  #resume(): void {
    for (const interest of this.#parked.splice(0)) this.subscribe(interest);
    if (this.#welcome) this.#shared.outbox.open({ limits: this.#welcome, ask: (bytes) => this.#ask(bytes) });
  }

  #refused(seq: number, error: BuzzError): void {
    if (this.renewal.answer(seq, error) || this.#shared.inbox.reading?.answer(seq, error)) return;
    if (error.code === "token_stale") this.#tokenStale();
    this.#shared.outbox.refuse(seq, error);
  }

  #subscribed(frame: Frame<"subscribed">): void {
    const interest = this.#inflow.confirm(frame);
    if (interest && frame.gap) this.#shared.dispatcher.notify(() => interest.gap(interest.pattern, frame.gap, 0));
    if (frame.sub === USER_SUB) this.#openInbox();
  }

  /** From the confirmation of the user's events on, no push is missed. */
  #openInbox(): void {
    const { inbox, outbox } = this.#shared;
    inbox.open(this.#welcome?.user ?? "", {
      signal: this.#life.signal,
      request: (data) => {
        const seq = outbox.nextSeq();
        this.#ask(encode({ type: "request", seq, method: "inbox", data }));
        this.#flush(); // the client may be closing
        return seq;
      },
    });
  }

  #unsubscribed(sub: number, error: BuzzError): void {
    const { keyring, backoff, interests, dispatcher, report, user } = this.#shared;
    const route = this.#inflow.remove(sub);
    if (!route) return;
    const { interest } = route;
    if (interest === user) {
      this.end(error); // only a hello can ask for the user's events
    } else if (error.code === "token_stale") {
      this.#parked.push(interest);
      this.#tokenStale();
    } else if (isTransient(error)) {
      void sleep(error.retryAfter + backoff(interest.refusals++), this.#life.signal).then(() =>
        this.subscribe(interest),
      );
    } else if (error.code === "forbidden" && route.stage === "requested" && keyring.renewable && !interest.refetched) {
      this.renewal.request(() => {
        interest.refetched = true;
        this.subscribe(interest);
      });
    } else {
      interests.delete(interest);
      interest.end(error);
      dispatcher.notify(() => (interest.options.onError ?? report)(error));
    }
  }

  /** Sends a frame that the server should answer. */
  #ask(bytes: Uint8Array): void {
    this.watchdog.expect(bytes.length);
    this.#write(bytes);
  }

  #send(frame: Frame): void {
    this.#write(encode(frame));
  }

  /** Frames of one turn share a write. */
  #write(bytes: Uint8Array): void {
    if (this.#unsentBytes + bytes.length > MAX_WRITE) this.#flush();
    if (this.#unsent.push(bytes) === 1) queueMicrotask(() => this.#flush());
    this.#unsentBytes += bytes.length;
  }

  #flush(): void {
    if (this.#unsent.length === 0) return;
    if (!this.#life.signal.aborted) this.#link.send(concat(this.#unsent));
    this.#unsent = [];
    this.#unsentBytes = 0;
  }
}

function toError(frame: Frame<"refusal" | "unsubscribed" | "close">): BuzzError {
  return new BuzzError(frame.code, frame.message, frame.retryAfter);
}
