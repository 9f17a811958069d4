/** Timers are coarse, so a throttle that has overslept may catch up by this many milliseconds. */
const CATCH_UP = 50;

/** Spaces events out to a rate. */
export class Throttle {
  perSecond = Number.POSITIVE_INFINITY;
  #freeAt = 0;

  /** Accounts for one event. If the next must wait, it returns a promise for when it may go. */
  take(): Promise<void> | undefined {
    const now = performance.now();
    this.#freeAt = Math.max(this.#freeAt, now - CATCH_UP) + 1000 / this.perSecond;
    return this.#freeAt > now ? new Promise((resolve) => setTimeout(resolve, this.#freeAt - now)) : undefined;
  }
}
