import { formatCursor } from "./cursor.js";
import { BuzzError } from "./errors.js";
import { MAX_DURATION } from "./fields.js";
import { encode, FRAME_SLACK, type Frame, PRIORITIES } from "./frames.js";
import { Payload, toBytes } from "./payload.js";
import { checkText, randomName } from "./text.js";
import { after, positive, type Timer } from "./timing.js";
import type { Options, PublishOptions, Receipt, Reply } from "./types.js";

const DUPLICATE = 1;
/** The server remembers an id for five minutes, so a later retry could publish twice. */
const MAX_TIMEOUT = 240_000;

interface Call {
  readonly frame: Frame<"publish" | "request">;
  readonly made: number;
  readonly timer: Timer;
  readonly resolve: (answer: Frame<"ack" | "reply">) => void;
  readonly reject: (error: BuzzError) => void;
  /** It has been sent on the current connection, and not refused. */
  inFlight: boolean;
  /** It was in flight when a connection ended. */
  inDoubt: boolean;
}

/** Where calls go while a session can take them. */
export interface Outlet {
  readonly limits: Frame<"welcome">;
  ask(bytes: Uint8Array): void;
}

/** Publishes and requests that are not yet answered, in the order they were made. */
export class Outbox {
  readonly #calls = new Map<number, Call>();
  readonly #timeout: number;
  readonly #maxPending: number;
  readonly #idPrefix = randomName();
  #seq = 0;
  #outlet: Outlet | undefined;
  /** Why new calls fail at once, if they do. */
  #refusal: BuzzError | undefined;

  constructor({ timeout = 30_000, maxPending = 1000 }: Options) {
    if (timeout > MAX_TIMEOUT) throw new BuzzError("invalid", `timeout must be at most ${MAX_TIMEOUT} ms`);
    this.#timeout = positive("timeout", timeout);
    this.#maxPending = positive("maxPending", maxPending);
  }

  get unanswered(): number {
    return this.#calls.size;
  }

  nextSeq(): number {
    return ++this.#seq;
  }

  async publish(topic: string, data: unknown, options: PublishOptions): Promise<Receipt> {
    const priority = PRIORITIES.indexOf(options.priority ?? "normal");
    if (priority < 0) throw new BuzzError("invalid", `priority "${options.priority}" is not high, normal or low`);
    const seq = this.nextSeq();
    // An ephemeral key goes with its connection, so its retry must not count as a repeat.
    const id = options.id || (options.ephemeral ? "" : this.#idPrefix + seq.toString(36));
    const ack = await this.#call<"ack">({
      type: "publish",
      seq,
      topic: checkText("topic", topic),
      data: toBytes(options.delete ? (data ?? undefined) : data),
      priority,
      key: checkText("key", options.key ?? ""),
      id: checkText("id", id),
      ttl: options.ttl === undefined ? 0 : Math.min(Math.ceil(positive("ttl", options.ttl)), MAX_DURATION),
      flags: (options.delete ? 1 : 0) | (options.ephemeral ? 2 : 0) | (options.noEcho ? 4 : 0),
      user: "",
      category: "",
    });
    const status = ack.status === DUPLICATE && options.id ? "duplicate" : "published";
    return { status, cursor: formatCursor(ack.n ? [ack.origin, ack.n] : []) };
  }

  async request(method: string, data: unknown): Promise<Reply> {
    const seq = this.nextSeq();
    const frame = { type: "request", seq, method: checkText("method", method), data: toBytes(data) } as const;
    return new Payload((await this.#call<"reply">(frame)).data);
  }

  /** Sends what waits, and then each new call at once. */
  open(outlet: Outlet): void {
    this.#outlet = outlet;
    for (const call of this.#calls.values()) if (!call.inFlight) this.#send(call, outlet);
  }

  /** Holds new calls until `open`, so that they stay behind any that are sent again. */
  hold(): void {
    this.#outlet = undefined;
  }

  answer(frame: Frame<"ack" | "reply">): void {
    this.#take(frame.seq)?.resolve(frame);
  }

  refuse(seq: number, error: BuzzError): void {
    const call = this.#calls.get(seq);
    if (call && error.code === "token_stale") call.inFlight = false;
    else this.#take(seq)?.reject(error);
  }

  /** The connection has ended. A publish is safe to send again, but a request may have had its effect. */
  disconnect(): void {
    this.hold();
    for (const [seq, call] of this.#calls) {
      if (!call.inFlight) continue;
      call.inFlight = false;
      call.inDoubt = true;
      if (call.frame.type === "request")
        this.refuse(seq, new BuzzError("disconnected", "the connection ended before the reply"));
    }
  }

  /** Fails every call, waiting or new, until `revive`. */
  fail(error: BuzzError): void {
    this.#refusal = error;
    for (const seq of this.#calls.keys()) this.#take(seq)?.reject(error);
  }

  revive(): void {
    this.#refusal = undefined;
  }

  #call<A extends "ack" | "reply">(frame: Call["frame"]): Promise<Frame<A>> {
    if (this.#refusal) throw this.#refusal;
    if (this.#calls.size >= this.#maxPending) {
      throw new BuzzError("limit", `${this.#calls.size} calls are unanswered, which is maxPending`);
    }
    return new Promise((resolve, reject) => {
      const timer = after(this.#timeout, () => this.refuse(frame.seq, tooLate(call, `${this.#timeout} ms`)));
      const made = Date.now(); // unlike timers and performance.now, it counts the time that a device sleeps
      const call: Call = {
        frame,
        made,
        timer,
        resolve: resolve as Call["resolve"],
        reject,
        inFlight: false,
        inDoubt: false,
      };
      this.#calls.set(frame.seq, call);
      if (this.#outlet) this.#send(call, this.#outlet, 0);
    });
  }

  #send(call: Call, outlet: Outlet, waited = Math.max(0, Date.now() - call.made)): void {
    const prepared = this.#prepare(call, outlet.limits, waited);
    if (prepared instanceof BuzzError) {
      this.refuse(call.frame.seq, prepared);
      return;
    }
    call.inFlight = true;
    outlet.ask(prepared);
  }

  /** Encodes a call that has waited so many milliseconds, or says why it must not be sent. */
  #prepare(call: Call, { maxPayload, maxTopic }: Outlet["limits"], waited: number): Uint8Array | BuzzError {
    let { frame } = call;
    if (waited >= this.#timeout) return tooLate(call, `${this.#timeout} ms`);
    if (frame.type === "publish" && frame.ttl > 0) {
      if (waited >= frame.ttl) return tooLate(call, "its ttl");
      frame = { ...frame, ttl: frame.ttl - waited };
    }
    // The server closes a session over an oversized frame, so it must not see one.
    if (frame.data.length > maxPayload) {
      return new BuzzError("too_large", `the payload is ${frame.data.length} bytes; max-payload is ${maxPayload}`);
    }
    const bytes = encode(frame);
    if (bytes.length <= maxPayload + maxTopic + FRAME_SLACK) return bytes;
    return new BuzzError("too_large", "the topic, key, id or method is far over its limit");
  }

  #take(seq: number): Call | undefined {
    const call = this.#calls.get(seq);
    this.#calls.delete(seq);
    clearTimeout(call?.timer);
    return call;
  }
}

function tooLate(call: Call, limit: string): BuzzError {
  return call.inFlight || call.inDoubt
    ? new BuzzError("timeout", `no answer within ${limit}; the server may have acted on it`)
    : new BuzzError("offline", `it could not be sent within ${limit}`);
}
