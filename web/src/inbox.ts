import type { BuzzError } from "./errors.js";
import { type Frame, PRIORITIES, REASONS } from "./frames.js";
import { Payload, toBytes } from "./payload.js";
import { FrameReader } from "./reader.js";
import { type Backoff, sleep } from "./timing.js";
import type { BuzzEvent, Gap, Priority } from "./types.js";

/** The key of the user events that carry letters. */
export const INBOX_KEY = "$inbox";
const HAS_MESSAGE = 1;
const ENDS_PAGE = 2;
const MORE_WAITS = 4;
/** The least milliseconds before an acknowledgement that nothing else carries. */
const ACK_REST = 20;
/** How long a client that is closing keeps its connection for the last one. */
const ACK_GRACE = 1000;

/** The app's side of the user's events. */
export interface Recipient {
  readonly manualAck: boolean;
  listening(): boolean;
  /** Resolves to whether every handler succeeded. */
  message(event: BuzzEvent): Promise<boolean>;
  gap(gap: Gap): Promise<unknown>;
}

/** How far the app has got in one user's inbox, as letters' `n`s. */
interface Receipts {
  readonly user: string;
  handed: number;
  acked: number;
  confirmed: number;
}

/** Where one connection's requests go. */
export interface Line {
  readonly signal: AbortSignal;
  /** Sends a request, and returns its `seq`. */
  request(data: Uint8Array): number;
}

interface Request {
  ack?: number;
  read?: boolean;
  start?: boolean;
  after?: number;
  known?: number;
}

class DurableMessage extends Payload implements BuzzEvent {
  readonly topic = "";
  readonly sender = "";
  readonly deleted = false;
  readonly durable = true;
  readonly priority: Priority;
  readonly key: string;
  readonly category: string;
  readonly id: string;
  readonly time: number;
  readonly ack: () => void;

  constructor(letter: Frame<"letter">, ack: () => void) {
    super(letter.data);
    this.priority = PRIORITIES[letter.priority] ?? "normal";
    this.key = letter.key;
    this.category = letter.category;
    this.id = letter.id;
    this.time = letter.n / 1000;
    this.ack = ack;
  }
}

/** The user's durable messages, across connections. */
export class Inbox {
  readonly recipient: Recipient;
  readonly backoff: Backoff;
  /** The current connection's, from the confirmation of the user's events. */
  reading: Reading | undefined;
  #receipts: Receipts | undefined;

  constructor(recipient: Recipient, backoff: Backoff) {
    this.recipient = recipient;
    this.backoff = backoff;
  }

  open(user: string, line: Line): void {
    if (this.#receipts?.user !== user) this.#receipts = { user, handed: 0, acked: 0, confirmed: 0 };
    this.reading = new Reading(this, this.#receipts, line);
    this.reading.sync();
  }
}

/** One connection's way through the inbox. */
class Reading {
  readonly #inbox: Inbox;
  readonly #receipts: Receipts;
  readonly #line: Line;
  /** Where the next letter must start, and the highest `n` heard of. */
  #position: number;
  #known = 0;
  /** A page is wanted even if nothing new is known. */
  #wanted = true;
  /** The first page has been asked for, and has ended. */
  #started = false;
  #settled = false;
  /** From asking for a page to its last letter. */
  #awaiting = false;
  /** A handler has thrown. Acknowledging a later message would acknowledge that one too. */
  #spoilt = false;
  /** It stands during the wait after a refusal, and for good if the server keeps no inboxes. */
  #request: { seq: number; body: Request } | undefined;
  #resting = false;
  #failures = 0;
  #handling = false;
  /** Set once the client is closing, and aborted when the server has every acknowledgement. */
  #closing: AbortController | undefined;

  constructor(inbox: Inbox, receipts: Receipts, line: Line) {
    this.#inbox = inbox;
    this.#receipts = receipts;
    this.#line = line;
    this.#position = receipts.acked;
  }

  /** Sends a request, if one is due and none is under way. */
  sync(): void {
    if (!this.#owes()) this.#closing?.abort();
    if (this.#request || this.#line.signal.aborted) return;
    const { acked, confirmed } = this.#receipts;
    let body: Request = {};
    if (!this.#awaiting && (this.#wanted || this.#known > this.#position) && this.#listening()) {
      body = { read: true, start: !this.#started, after: this.#position, known: this.#known };
      [this.#started, this.#awaiting, this.#wanted, this.#known] = [true, true, false, 0];
    } else if (acked === confirmed || (this.#resting && !this.#closing)) return;
    if (acked > confirmed) body.ack = acked;
    this.#request = { seq: this.#line.request(toBytes(body)), body };
  }

  /** Hands over no more. If an acknowledgement is owed, the promise says when the connection may go. */
  finish(): Promise<void> | undefined {
    this.#closing = new AbortController();
    this.sync();
    return this.#owes() ? sleep(ACK_GRACE, this.#closing.signal) : undefined;
  }

  #owes(): boolean {
    return !this.#line.signal.aborted && (this.#handling || this.#receipts.acked > this.#receipts.confirmed);
  }

  #listening(): boolean {
    return !this.#closing && this.#inbox.recipient.listening();
  }

  /** Takes the answer to a request, and returns false if it was not one of the inbox's. */
  answer(seq: number, refusal?: BuzzError): boolean {
    if (this.#request?.seq !== seq) return false;
    const { body } = this.#request;
    if (refusal) this.#refused(body, refusal);
    else this.#accepted(body);
    return true;
  }

  /** After a gap in the user's events, a push may have been missed. */
  missedPush(): void {
    this.#wanted = true;
    this.sync();
  }

  async pushed(data: Uint8Array): Promise<void> {
    const letters: Frame<"letter">[] = [];
    new FrameReader((frame) => frame.type === "letter" && letters.push(frame)).push(data);
    for (const letter of letters) await this.letter(letter, true);
  }

  async letter(letter: Frame<"letter">, pushed = false): Promise<void> {
    if (this.#line.signal.aborted) return;
    const { n, after, flags } = letter;
    const next = after <= this.#position && this.#position < n && (this.#settled || !pushed);
    this.#known = Math.max(this.#known, n);
    if (next && this.#listening()) {
      [this.#position, this.#handling] = [n, true];
      await this.#hand(letter);
      this.#handling = false;
    }
    if (flags & ENDS_PAGE) {
      [this.#settled, this.#awaiting] = [true, false];
      this.#wanted ||= (flags & MORE_WAITS) !== 0;
    }
    this.sync();
  }

  async #hand(letter: Frame<"letter">): Promise<void> {
    const [receipts, { recipient }] = [this.#receipts, this.#inbox];
    if (letter.n <= receipts.acked) return; // acknowledged since this connection asked for it
    const ack = () => {
      receipts.acked = Math.max(receipts.acked, letter.n);
      this.#inbox.reading?.sync();
    };
    if (letter.flags & HAS_MESSAGE) {
      receipts.handed = letter.n;
      if (!(await recipient.message(new DurableMessage(letter, ack)))) this.#spoilt = true;
      if (!recipient.manualAck && !this.#spoilt) ack();
    } else if (letter.gap) {
      await recipient.gap({ topic: "", reason: REASONS[letter.gap] ?? "unknown", count: letter.count });
      if (receipts.acked >= receipts.handed) ack();
    }
  }

  #accepted({ ack = 0 }: Request): void {
    [this.#request, this.#failures] = [undefined, 0];
    this.#receipts.confirmed = Math.max(this.#receipts.confirmed, ack);
    if (ack > 0 && !this.#resting) {
      this.#resting = true;
      void sleep(ACK_REST, this.#line.signal).then(() => {
        this.#resting = false;
        this.sync();
      });
    }
    this.sync();
  }

  #refused(body: Request, error: BuzzError): void {
    if (error.code === "not_found") return;
    if (body.read) {
      [this.#started, this.#awaiting, this.#wanted] = [!body.start, false, true];
      this.#known = Math.max(this.#known, body.known ?? 0);
    }
    void sleep(error.retryAfter + this.#inbox.backoff(this.#failures++), this.#line.signal).then(() => {
      this.#request = undefined;
      this.sync();
    });
  }
}
