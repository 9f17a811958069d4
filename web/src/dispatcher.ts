import { IDLE, type Inflow } from "./inflow.js";
import { BUSY_AFTER } from "./lane.js";

/** Milliseconds of handlers after which the page gets a turn to paint, and the session to read. */
const SLICE = 8;

/**
 * Runs a client's handlers one at a time. It outlasts connections, so a handler
 * that is still running after a reconnect is not overtaken.
 */
export class Dispatcher {
  /** The current connection's frames. What an ended connection still held comes again. */
  inflow: Inflow | undefined;
  readonly #report: (error: unknown) => void;
  readonly #notices: (() => unknown)[] = [];
  #running = false;
  #stopped = false;
  /** Kept between runs, because a stream's buffered chunks can follow each other with no turn between. */
  #spent = 0;

  constructor(report: (error: unknown) => void) {
    this.#report = report;
  }

  /** Queues a handler's call ahead of all frames. It is made even if the connection ends. */
  notify(call: () => unknown): void {
    this.#notices.push(call);
    queueMicrotask(() => this.wake());
  }

  wake(): void {
    if (!this.#running) void this.#run();
  }

  /** No handler is called after this. */
  stop(): void {
    this.#stopped = true;
  }

  async #run(): Promise<void> {
    this.#running = true;
    let busyTimer: ReturnType<typeof setInterval> | undefined;
    let sliceStart = performance.now() - this.#spent;
    while (!this.#stopped) {
      const { inflow } = this;
      try {
        const result = this.#notices.length > 0 ? this.#notices.shift()?.() : inflow ? inflow.step() : IDLE;
        if (result === IDLE) break;
        if (typeof (result as PromiseLike<unknown> | undefined)?.then === "function") {
          busyTimer ??= this.#watchBacklog();
          await result;
        }
      } catch (error) {
        this.#report(error);
      }
      inflow?.finish();
      if (performance.now() - sliceStart >= SLICE) {
        busyTimer ??= this.#watchBacklog();
        await nextTask();
        sliceStart = performance.now();
      }
    }
    clearInterval(busyTimer);
    this.#spent = performance.now() - sliceStart;
    this.#running = false;
  }

  #watchBacklog(): ReturnType<typeof setInterval> {
    return setInterval(() => {
      for (const lane of this.inflow?.lanes ?? []) lane.reportIfBusy();
    }, BUSY_AFTER);
  }
}

/** A message, unlike a timer, is not delayed in a background tab. */
function nextTask(): Promise<void> {
  return new Promise((resolve) => {
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = () => {
      port1.close();
      resolve();
    };
    port2.postMessage(0);
  });
}
