import type { Frame, Unknown } from "./frames.js";

const INITIAL_WINDOW = 64 << 10;
/** A lane is busy once frames have waited on it for this long without a break. */
export const BUSY_AFTER = 100;

/** The frames of one priority that wait for the app, and the credit owed for them. */
export class Lane {
  readonly id: number;
  /** The lane's last source. */
  sub = -1;
  topic = "";
  consumed = 0;
  readonly #send: (credit: Frame<"credit">) => void;
  #frames: (Frame | Unknown)[] = [];
  #sizes: number[] = [];
  #head = 0;
  #window = INITIAL_WINDOW;
  #reported = 0;
  #waitingSince = 0;

  constructor(id: number, send: (credit: Frame<"credit">) => void) {
    this.id = id;
    this.#send = send;
  }

  /** The oldest frame. It stays first until `finish`. */
  get first(): Frame | Unknown | undefined {
    return this.#head < this.#frames.length ? this.#frames[this.#head] : undefined;
  }

  push(frame: Frame | Unknown, size: number): void {
    if (this.#frames.length === 0) this.#waitingSince = performance.now();
    this.#frames.push(frame);
    this.#sizes.push(size);
  }

  /** The app has finished with the first frame. */
  finish(): void {
    this.consumed += this.#sizes[this.#head++] as number;
    if (this.#head === this.#frames.length || (this.#head > 1024 && 2 * this.#head > this.#frames.length)) {
      this.#frames = this.#frames.slice(this.#head);
      this.#sizes = this.#sizes.slice(this.#head);
      this.#head = 0;
    }
    this.#reportIfDue();
  }

  resize(window: number): void {
    this.#window = window;
    this.#reportIfDue();
  }

  reportIfBusy(): void {
    if (this.#busy()) this.#report();
  }

  #busy(): boolean {
    return this.#frames.length > 0 && performance.now() - this.#waitingSince >= BUSY_AFTER;
  }

  #reportIfDue(): void {
    if (4 * (this.consumed - this.#reported) >= this.#window) this.#report();
  }

  #report(): void {
    if (this.consumed === this.#reported) return;
    this.#reported = this.consumed;
    this.#send({ type: "credit", lane: this.id, consumed: this.consumed, busy: this.#busy() });
  }
}
