import { advance, type Cursor, lowest, parseCursor, sameCursor } from "./cursor.js";
import { BuzzError } from "./errors.js";
import { MAX_DURATION } from "./fields.js";
import { type Frame, PRIORITIES, REASONS } from "./frames.js";
import { Marks } from "./marks.js";
import { Payload, utf8 } from "./payload.js";
import { checkText } from "./text.js";
import type { BuzzEvent, Priority, SubscribeOptions } from "./types.js";

const WITH_STATE = 1;
const FROM_HELLO = 2;
const DELETED = 1;
const OWN_KEY = 2;
/** With the largest cursor, this still fits the smallest frame limit, which a subscribe can't wait to learn. */
const MAX_PATTERN = 3072;

class Delivery extends Payload implements BuzzEvent {
  declare readonly topic: string;
  declare readonly priority: Priority;
  declare readonly key: string;
  declare readonly sender: string;
  declare readonly deleted: boolean;
  declare readonly time: number;

  constructor(frame: Frame<"event">, topic: string, lane: number) {
    super(frame.data);
    this.topic = topic;
    this.priority = PRIORITIES[lane] as Priority;
    this.key = frame.key;
    this.sender = frame.sender;
    this.deleted = (frame.flags & DELETED) !== 0;
    this.time = frame.n / 1000;
  }

  get durable(): boolean {
    return false;
  }

  ack(): void {}
}

/** What a subscription keeps across connections. Methods that call a handler return its result. */
export class Interest {
  readonly pattern: string;
  readonly options: SubscribeOptions;
  readonly ready: Promise<void>;
  readonly marks = new Marks();
  cursor: Cursor;
  ended = false;
  /** New credentials have been fetched because it was forbidden. */
  refetched = false;
  /** Passing refusals since it was last confirmed. */
  refusals = 0;
  readonly #keyInterval: number;
  #needsState: boolean;
  #resolve!: () => void;
  #reject!: (error: BuzzError) => void;

  constructor(pattern: string, options: SubscribeOptions) {
    if (utf8.encode(checkText("pattern", pattern)).length > MAX_PATTERN) {
      throw new BuzzError("too_large", `the pattern is over ${MAX_PATTERN} bytes`);
    }
    if (typeof options === "function") throw new BuzzError("invalid", "a handler goes in the options: { onEvent }");
    const { maxRate = Number.POSITIVE_INFINITY } = options;
    if (!(maxRate > 0)) throw new BuzzError("invalid", "maxRate must be a positive number of events a second");
    this.pattern = pattern;
    this.options = options;
    this.cursor = parseCursor(options.cursor ?? "");
    this.#keyInterval = Math.min(Math.ceil(1000 / maxRate), MAX_DURATION);
    this.#needsState = options.state ?? false;
    this.ready = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    this.ready.catch(() => {}); // an app need not look at it
  }

  request(sub: number, helloCursor: Cursor): Frame<"subscribe"> {
    const fromHello = this.cursor.length > 0 && sameCursor(this.cursor, helloCursor);
    return {
      type: "subscribe",
      sub,
      pattern: this.pattern,
      flags: (this.#needsState ? WITH_STATE : 0) | (fromHello ? FROM_HELLO : 0),
      cursor: fromHello ? [] : this.cursor,
      keyInterval: this.#keyInterval,
    };
  }

  confirm(frame: Frame<"subscribed">): void {
    this.cursor = frame.cursor;
    this.refetched = false;
    this.refusals = 0;
    if (frame.forget) this.marks.clear();
    this.#resolve();
  }

  checkpoint(cursor: Cursor, live: boolean): void {
    this.cursor = advance(this.cursor, cursor);
    if (live) this.marks.prune(lowest(this.cursor));
  }

  event(frame: Frame<"event">, topic: string, lane: number): unknown {
    const { key, n } = frame;
    const fresh =
      key === ""
        ? this.marks.passLane(topic, lane, n)
        : this.marks.passKey(topic, key, frame.flags & OWN_KEY ? frame.sender : "", n);
    return fresh && this.options.onEvent?.(new Delivery(frame, topic, lane));
  }

  gap(topic: string, reason: number, count: number): unknown {
    return !this.ended && this.options.onGap?.({ topic, reason: REASONS[reason] ?? "unknown", count });
  }

  live(incomplete: boolean): unknown {
    this.#needsState = false;
    return this.options.onLive?.({ incomplete });
  }

  end(error: BuzzError): void {
    this.ended = true;
    this.#reject(error);
  }
}
