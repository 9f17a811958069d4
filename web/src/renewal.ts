import { BuzzError, isTransient } from "./errors.js";
import type { Frame } from "./frames.js";
import type { Keyring } from "./keyring.js";
import { after, type Backoff, sleep, type Timer } from "./timing.js";
import type { Credentials } from "./types.js";

export interface RenewalHost {
  readonly keyring: Keyring;
  readonly backoff: Backoff;
  /** Aborted when the session ends. */
  readonly signal: AbortSignal;
  /** Sends a token frame and returns its seq. */
  offer(token: string): number;
  /** The session has a current token again. */
  renewed(): void;
  /** The new token needs a new session, as when it is another user's. */
  restart(error: BuzzError): void;
  report(error: unknown): void;
}

/** Replaces one session's token in place. Whatever it learns after that session has ended is ignored. */
export class Renewal {
  /** What the session is running on. */
  credentials: Credentials;
  readonly #host: RenewalHost;
  #timer: Timer | undefined;
  #running = false;
  /** Callers that need a token fetched after they asked. */
  #waiting: (() => void)[] = [];
  #offer: { seq: number; answer: (result: number | BuzzError) => void } | undefined;
  #stale = false;
  #replaced = false;

  constructor(credentials: Credentials, host: RenewalHost) {
    this.credentials = credentials;
    this.#host = host;
    host.signal.addEventListener("abort", () => clearTimeout(this.#timer));
  }

  /** Plans the next renewal, with jitter so that clients which connected together don't renew together. */
  schedule(expiresIn: number): void {
    clearTimeout(this.#timer);
    if (expiresIn === 0) return;
    const wait = Math.max(250, expiresIn * (0.6 + 0.2 * Math.random()));
    this.#timer = after(wait, () => this.#host.keyring.renewable && this.request());
  }

  /** Gets a new token, and then calls `then`. */
  request(then: () => void = () => {}): void {
    this.#waiting.push(then);
    void this.#run();
  }

  /** The server wants a new token. One that is on its way will do, if the server takes it. */
  demand(): void {
    this.#stale = true;
    if (this.#host.keyring.renewable) void this.#run();
  }

  /** The app has given other credentials. */
  replace(): void {
    this.#replaced = true;
    this.request();
  }

  /** Takes the answer to a token frame, and reports whether it was one. */
  answer(seq: number, result: Frame<"token_ok">["expiresIn"] | BuzzError): boolean {
    if (this.#offer?.seq !== seq) return false;
    if (typeof result === "number") {
      // At once, because a reauth may be the very next frame.
      this.#stale = false;
      this.#host.renewed();
    }
    this.#offer.answer(result);
    return true;
  }

  async #run(): Promise<void> {
    if (this.#running) return;
    this.#running = true;
    const { signal, backoff, report } = this.#host;
    await undefined; // refusals that arrived together share one fetch
    for (let failures = 0; (this.#stale || this.#waiting.length > 0) && !signal.aborted; ) {
      const served = this.#waiting.length;
      try {
        await this.#renew();
        failures = 0;
        for (const then of this.#waiting.splice(0, served)) then();
      } catch (error) {
        if (signal.aborted) return;
        const retryAfter = error instanceof BuzzError ? error.retryAfter : 0;
        if (!(error instanceof BuzzError && error.code === "token_stale")) report(error);
        await sleep(retryAfter + backoff(failures++), signal);
      }
    }
    this.#running = false;
  }

  async #renew(): Promise<void> {
    const { keyring, signal } = this.#host;
    const replaced = this.#replaced;
    const fresh = await keyring.fetch(signal);
    signal.throwIfAborted();
    if (!fresh.token && !this.credentials.token) return;
    if (!fresh.token || !this.credentials.token) {
      keyring.accept(fresh, 0);
      return this.#host.restart(new BuzzError("disconnected", "the user has logged in or out"));
    }
    const result = await new Promise<number | BuzzError>((answer) => {
      this.#offer = { seq: this.#host.offer(fresh.token as string), answer };
    });
    if (typeof result !== "number") {
      if (replaced && !isTransient(result)) return this.#host.restart(result);
      throw result;
    }
    if (replaced) this.#replaced = false;
    this.credentials = fresh;
    keyring.accept(fresh, result);
    this.schedule(result);
  }
}
