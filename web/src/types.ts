import type { BuzzError } from "./errors.js";

export type Priority = "high" | "normal" | "low";
export type Transport = "webtransport" | "websocket";

/** The answer of `POST /v1/credentials`, as the app's backend passes it on. */
export interface Credentials {
  /** A JWT. Empty or absent for a logged-out session. */
  token?: string;
  endpoints: Endpoint[];
}

export interface Endpoint {
  url: string;
  websocket_url?: string;
  /** SHA-256 of each acceptable self-signed certificate, in hex. */
  cert_hashes?: string[];
}

/** Fixed credentials, or a function that fetches new ones each time it is called. */
export type CredentialsSource = Credentials | ((signal: AbortSignal) => Credentials | Promise<Credentials>);

export interface Options {
  credentials: CredentialsSource;
  /** "auto", the default, tries WebTransport and falls back to WebSocket. */
  transport?: Transport | "auto";
  /** Milliseconds that a publish or request may wait, offline time included. Default 30,000. */
  timeout?: number;
  /** Most publishes and requests that may be unanswered at once. Default 1,000. */
  maxPending?: number;
  /** The limit of the random wait between attempts starts at `initial` ms (250) and doubles up to `max` (20,000). */
  backoff?: { initial?: number; max?: number };
  /** Leave a durable message unacknowledged until its `ack()`. Default: acknowledge it when its handlers have finished. */
  manualAck?: boolean;
  /** Gets errors that have no other taker, such as a handler's exception. Default: `console.error`. */
  onError?: (error: unknown) => void;
}

export type Status =
  | { state: "connecting" }
  | { state: "connected"; transport: Transport; user: string; node: string }
  /** The client tries again in `retryIn` milliseconds. */
  | { state: "disconnected"; error: BuzzError; retryIn: number }
  /** Trying again cannot help. `setCredentials` revives the client. */
  | { state: "failed"; error: BuzzError }
  | { state: "closed" };

export interface BuzzEvent {
  /** Empty for an event sent to the user. */
  readonly topic: string;
  /** The published bytes: a view of a network buffer, so `slice()` what you keep for long. */
  readonly data: Uint8Array;
  readonly priority: Priority;
  /** Empty if the event has none. */
  readonly key: string;
  /** The verified user who published it, or empty if a backend did. */
  readonly sender: string;
  /** The key has left the topic's current state. There is no data. */
  readonly deleted: boolean;
  /** When the server accepted it, in milliseconds since 1970, with a fraction. */
  readonly time: number;
  /** It is from the user's inbox. Only then does it have the `category` and `id` that it was sent with. */
  readonly durable: boolean;
  readonly category?: string;
  readonly id?: string;
  /** Acknowledges a durable message and all before it. Needed only with `manualAck`, and harmless otherwise. */
  ack(): void;
  text(): string;
  json<T = unknown>(): T;
}

export type GapReason = "shed" | "expired" | "evicted" | "reset" | "unreachable" | "unknown";

/** Events that will not arrive. */
export interface Gap {
  /** A topic, the subscription's whole pattern, or empty for the user's events. */
  readonly topic: string;
  readonly reason: GapReason;
  /** How many events were missed, or 0 if that is not known. */
  readonly count: number;
}

/** If a handler returns a promise, the client's next handler waits for it. */
export type Handler<T> = (value: T) => unknown;

export interface SubscribeOptions {
  /** Start with the newest event of each key. */
  state?: boolean;
  /** Start after this cursor, from the HTTP API, a receipt or another subscription. */
  cursor?: string;
  /** Most `normal` or `low` events a second for each key. */
  maxRate?: number;
  onEvent?: Handler<BuzzEvent>;
  onGap?: Handler<Gap>;
  /** Snapshot and replay are over. Called again after each reconnect. */
  onLive?: Handler<{ incomplete: boolean }>;
  /** The server refused or ended the subscription, for good. */
  onError?: Handler<BuzzError>;
}

export interface Subscription {
  readonly pattern: string;
  /** Resolves at the server's first confirmation: nothing published after it is missed. */
  readonly ready: Promise<void>;
  /** Everything up to here has been handled. Empty until the subscription is confirmed. */
  readonly cursor: string;
  unsubscribe(): void;
}

/** A user who is in a topic. */
export interface Member {
  readonly user: string;
  /** The `info` claim of their token. */
  readonly info: unknown;
}

/** A user's second session is neither a join nor a leave. */
export interface PresenceOptions {
  /** Called for each user who is there at first, this one included, and for each who comes later. */
  onJoin?: Handler<Member>;
  onLeave?: Handler<Member>;
  /** The server refused or ended it, for good. */
  onError?: Handler<BuzzError>;
}

export interface Presence {
  readonly members: Member[];
  leave(): void;
}

export interface PublishOptions {
  priority?: Priority;
  /** A newer event with the same topic and key may replace this one. */
  key?: string;
  /** Milliseconds after which the event is not worth delivering. */
  ttl?: number;
  /** A repeat of this id delivers nothing. The SDK makes one up if there is none. */
  id?: string;
  /** Remove the key from the topic's current state. */
  delete?: boolean;
  /** Remove the key when this connection ends. */
  ephemeral?: boolean;
  /** Keep the event from this client's own subscriptions. */
  noEcho?: boolean;
}

export interface Receipt {
  /** "duplicate" if an id that the app gave had been used already. */
  readonly status: "published" | "duplicate";
  readonly cursor: string;
}

export interface Reply {
  readonly data: Uint8Array;
  text(): string;
  json<T = unknown>(): T;
}
