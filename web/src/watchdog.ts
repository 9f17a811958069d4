import { after, type Timer } from "./timing.js";

/** How long the server may take over a frame, and then over a probe. */
const ANSWER_TIME = 2000;
const PROBE_TIME = 4000;
/** After this many frames in quick succession, silence is worth a probe: the node may have died. */
const FLOW = 16;
/** Bytes a millisecond. A probe waits behind what was sent before it, on a link that may be this slow. */
const SLOWEST_LINK = 8;

/** Notices a dead connection. Hearing from the server costs no timer. */
export class Watchdog {
  /** Milliseconds of silence that are normal. */
  heartbeat = 25_000;
  readonly #ping: () => void;
  readonly #dead: () => void;
  readonly #owed: () => boolean;
  #timer: Timer | undefined;
  #state: "quiet" | "expecting" | "probing" | "stopped" = "quiet";
  #due = Number.POSITIVE_INFINITY;
  #deadline = 0;
  #unheardBytes = 0;
  #heardAt = 0;
  #run = 0;

  /** `owed` says whether a call still waits for its answer. */
  constructor(ping: () => void, dead: () => void, owed: () => boolean) {
    this.#owed = owed;
    this.#ping = ping;
    this.#dead = dead;
  }

  heard(): void {
    if (this.#state === "stopped") return;
    this.#unheardBytes = 0;
    const now = performance.now();
    this.#run = now - this.#heardAt < ANSWER_TIME ? this.#run + 1 : 1;
    this.#heardAt = now;
    const soon = this.#run >= FLOW || this.#owed();
    this.#watch("quiet", Math.min(this.heartbeat * 1.1, soon ? ANSWER_TIME : Number.POSITIVE_INFINITY));
  }

  /** A frame of this size has been sent that should be answered. */
  expect(bytes: number): void {
    this.#unheardBytes += bytes;
    if (this.#state === "quiet") this.#watch("expecting", ANSWER_TIME);
  }

  probe(): void {
    if (this.#state === "probing" || this.#state === "stopped") return;
    this.#watch("probing", PROBE_TIME + this.#unheardBytes / SLOWEST_LINK);
    this.#ping();
  }

  stop(): void {
    this.#state = "stopped";
    clearTimeout(this.#timer);
  }

  #watch(state: "quiet" | "expecting" | "probing", ms: number): void {
    this.#state = state;
    this.#deadline = performance.now() + ms;
    if (this.#deadline < this.#due) this.#arm();
  }

  #arm(): void {
    clearTimeout(this.#timer);
    this.#due = this.#deadline;
    this.#timer = after(Math.ceil(this.#due - performance.now()), () => {
      const moved = this.#deadline > this.#due;
      this.#due = Number.POSITIVE_INFINITY;
      if (moved) this.#arm();
      else if (this.#state === "probing") this.#dead();
      else this.probe();
    });
  }
}
