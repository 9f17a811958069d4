import { BuzzError } from "./errors.js";
import { type Link, openWebSocket, openWebTransport } from "./link.js";
import type { Endpoint, Transport } from "./types.js";

const DIAL_TIMEOUT = 10_000;
/** How long WebTransport has to itself, and how long if it lost the last race. */
const HEAD_START = 800;
const SHORT_HEAD_START = 300;

const openers = { webtransport: openWebTransport, websocket: openWebSocket };

/** Opens links. The hello goes only on the winner of a race, so the loser never becomes a session. */
export class Dialer {
  readonly #choice: Transport | "auto";
  readonly #pinFailed: () => void;
  #headStart = HEAD_START;

  /** `pinFailed` is called when a failure may be due to certificate hashes that are out of date. */
  constructor(choice: Transport | "auto", pinFailed: () => void) {
    if (choice !== "auto" && !Object.hasOwn(openers, choice)) {
      throw new BuzzError("invalid", `transport "${choice}" is not auto, webtransport or websocket`);
    }
    this.#choice = choice;
    this.#pinFailed = pinFailed;
  }

  /** The link stays open until `signal` is aborted, which the caller must also do after a failure. */
  dial(endpoint: Endpoint, signal: AbortSignal): Promise<Link> {
    const waiting = this.#transports(endpoint);
    const attempts: AbortController[] = [];
    const failures: string[] = [];
    return new Promise((resolve, reject) => {
      const finish = (winner?: AbortController) => {
        clearTimeout(fallback);
        clearTimeout(deadline);
        waiting.length = 0;
        for (const attempt of attempts) if (attempt !== winner) attempt.abort();
      };
      const fail = () => {
        finish();
        reject(new BuzzError("unreachable", `${endpoint.url}: ${failures.join("; ") || "no answer"}`));
      };
      const startNext = async () => {
        const transport = waiting.shift();
        if (!transport) return;
        const attempt = new AbortController();
        attempts.push(attempt);
        try {
          const link = await openers[transport](endpoint, attempt.signal);
          if (attempt.signal.aborted) return;
          finish(attempt);
          this.#headStart = transport === "websocket" ? SHORT_HEAD_START : HEAD_START;
          resolve(link);
        } catch (cause) {
          if (attempt.signal.aborted) return;
          if (transport === "webtransport" && endpoint.cert_hashes?.length) this.#pinFailed();
          failures.push(`${transport}: ${cause instanceof Error ? cause.message : cause}`);
          if (waiting.length > 0) void startNext();
          else if (failures.length === attempts.length) fail();
        }
      };
      const fallback = setTimeout(startNext, this.#headStart);
      const deadline = setTimeout(fail, DIAL_TIMEOUT);
      signal.addEventListener("abort", fail);
      void startNext();
    });
  }

  #transports(endpoint: Endpoint): Transport[] {
    if (this.#choice !== "auto") return [this.#choice];
    if (!endpoint.websocket_url) return ["webtransport"];
    // Safari's WebTransport sessions are reported to freeze, and every browser on iOS has its engine and vendor.
    const webkit = globalThis.navigator?.vendor?.startsWith("Apple");
    return webkit || !("WebTransport" in globalThis) ? ["websocket"] : ["webtransport", "websocket"];
  }
}
