import { Connector } from "./connector.js";
import { formatCursor } from "./cursor.js";
import { Dispatcher } from "./dispatcher.js";
import { BuzzError } from "./errors.js";
import { Inbox, type Recipient } from "./inbox.js";
import { Interest } from "./interest.js";
import { Keyring } from "./keyring.js";
import { Outbox } from "./outbox.js";
import { Attendance } from "./presence.js";
import type { Shared } from "./session.js";
import { randomName } from "./text.js";
import {
  readTimeline,
  type TimelineOptions,
  type TimelinePage,
  type TimelineQuery,
  watchTimeline,
} from "./timeline.js";
import { fullJitter, onWake } from "./timing.js";
import type {
  BuzzEvent,
  CredentialsSource,
  Gap,
  Handler,
  Options,
  Presence,
  PresenceOptions,
  PublishOptions,
  Receipt,
  Reply,
  Status,
  SubscribeOptions,
  Subscription,
} from "./types.js";

/** Starts connecting, and returns a client that can be used at once. */
export function connect(options: Options): Client {
  return new Client(options);
}

export class Client {
  readonly #shared: Shared;
  readonly #connector: Connector;
  readonly #open = new AbortController();
  readonly #onMessage = new Set<Handler<BuzzEvent>>();
  readonly #onMessageGap = new Set<Handler<Gap>>();
  readonly #onState = new Set<Handler<Status>>();
  #status: Status = { state: "connecting" };

  constructor(options: Options) {
    const report = (error: unknown) => {
      try {
        (options.onError ?? console.error)(error);
      } catch (thrown) {
        console.error(thrown);
      }
    };
    const backoff = fullJitter(options.backoff);
    const recipient: Recipient = {
      manualAck: options.manualAck ?? false,
      listening: () => this.#onMessage.size > 0,
      message: (event) => this.#callAll(this.#onMessage, event),
      gap: (gap) => this.#callAll(this.#onMessageGap, gap),
    };
    this.#shared = {
      name: randomName(),
      user: new Interest("", { onEvent: recipient.message, onGap: recipient.gap }),
      inbox: new Inbox(recipient, backoff),
      interests: new Set(),
      dispatcher: new Dispatcher(report),
      outbox: new Outbox(options),
      keyring: new Keyring(options.credentials),
      backoff,
      report,
    };
    this.#connector = new Connector(this.#shared, options.transport, (status) => this.#announce(status));
    onWake(() => this.#connector.wake(), this.#open.signal);
    // Later, so that the credentials function and the first listeners can refer to this client.
    queueMicrotask(() => void this.#run());
  }

  get status(): Status {
    return this.#status;
  }

  /** Subscribes to a topic or a pattern, now and after every reconnect. */
  subscribe(pattern: string, options: SubscribeOptions = {}): Subscription {
    this.#open.signal.throwIfAborted();
    const interest = new Interest(pattern, options);
    this.#shared.interests.add(interest);
    this.#connector.session?.subscribe(interest);
    return {
      pattern,
      ready: interest.ready,
      get cursor() {
        return formatCursor(interest.cursor);
      },
      unsubscribe: () => {
        interest.end(new BuzzError("closed", "the app unsubscribed"));
        this.#shared.interests.delete(interest);
        this.#connector.session?.unsubscribe(interest);
      },
    };
  }

  /** Enters a topic that the user may subscribe to, and follows who is in it. */
  presence(topic: string, options: PresenceOptions = {}): Presence {
    return new Attendance(topic, options, (pattern, how) => this.subscribe(pattern, how), this.#open.signal);
  }

  /** Publishes bytes as they are, and any other value as JSON. It is retried safely across reconnects. */
  publish(topic: string, data?: unknown, options: PublishOptions = {}): Promise<Receipt> {
    return this.#shared.outbox.publish(topic, data, options);
  }

  /** Calls a method of the server. */
  request(method: string, data?: unknown): Promise<Reply> {
    return this.#shared.outbox.request(method, data);
  }

  /** Reads a page of the user's home timeline. */
  timeline<T = unknown>(query: TimelineQuery = {}): Promise<TimelinePage<T>> {
    return readTimeline(this, query);
  }

  /** Subscribes to the user's home timeline. To miss nothing, read the first page once it is `ready`. */
  watchTimeline<T = unknown>(options: TimelineOptions<T>): Subscription {
    return watchTimeline(this, options);
  }

  /** Handles the events sent to this user. Like the next two, it returns a function that removes the handler. */
  onMessage(handler: Handler<BuzzEvent>): () => void {
    const remove = register(this.#onMessage, handler);
    this.#shared.inbox.reading?.sync();
    return remove;
  }

  /** Handles gaps in the events sent to this user. */
  onMessageGap(handler: Handler<Gap>): () => void {
    return register(this.#onMessageGap, handler);
  }

  /** Follows the connection. These listeners don't wait for other handlers, and are not waited for. */
  onState(listener: Handler<Status>): () => void {
    return register(this.#onState, listener);
  }

  /** Switches to other credentials, in place if possible. It revives a client that has failed. */
  setCredentials(source: CredentialsSource): void {
    this.#open.signal.throwIfAborted();
    this.#shared.keyring.replace(source);
    if (this.#status.state === "failed") void this.#run();
    else this.#connector.renew();
  }

  /** Ends the client for good. Unanswered publishes and requests fail. */
  close(): void {
    if (this.#open.signal.aborted) return;
    const error = new BuzzError("closed", "the client was closed");
    this.#announce({ state: "closed" });
    this.#open.abort(error);
    this.#shared.outbox.fail(error);
    this.#shared.dispatcher.stop();
    this.#connector.stop(this.#shared.inbox.reading?.finish());
    for (const interest of [this.#shared.user, ...this.#shared.interests]) interest.end(error);
    this.#shared.interests.clear();
  }

  async #run(): Promise<void> {
    if (this.#open.signal.aborted) return;
    this.#shared.outbox.revive();
    const error = await this.#connector.run();
    if (!error || this.#open.signal.aborted) return;
    this.#shared.outbox.fail(error);
    this.#announce({ state: "failed", error });
    this.#shared.report(error);
  }

  /** Listeners run later, so that whatever they call finds the client in a settled state. */
  #announce(status: Status): void {
    if (this.#open.signal.aborted) return;
    this.#status = status;
    queueMicrotask(() => this.#callAll(this.#onState, status));
  }

  /** One handler's failure does not keep the value from the others. It resolves to whether none failed. */
  async #callAll<T>(handlers: Set<Handler<T>>, value: T): Promise<boolean> {
    const calls = Array.from(handlers, async (handler) => handler(value));
    const succeeded = await Promise.all(calls.map((call) => call.then(() => true, this.#shared.report)));
    return succeeded.every((ok) => ok === true);
  }
}

function register<T>(handlers: Set<Handler<T>>, handler: Handler<T>): () => void {
  const own: Handler<T> = (value) => handler(value); // the same function may be registered twice
  handlers.add(own);
  return () => void handlers.delete(own);
}
