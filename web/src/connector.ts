import { Dialer } from "./dial.js";
import { asBuzzError, type BuzzError } from "./errors.js";
import { type Ending, Session, type Shared } from "./session.js";
import { sleep } from "./timing.js";
import type { Credentials, Endpoint, Options, Status } from "./types.js";

/** A session must last this long to reset the backoff, or a server that drops each one would be hammered. */
const STABLE_AFTER = 5000;

/** Keeps a client connected. */
export class Connector {
  session: Session | undefined;
  readonly #shared: Shared;
  readonly #dialer: Dialer;
  readonly #announce: (status: Status) => void;
  /** Ends the current attempt or session. */
  #life = new AbortController();
  /** Ends the wait between attempts. */
  #pause = new AbortController();
  #stopped = false;
  #failures = 0;
  #endpoint = 0;
  /** Endpoints that have not been tried since the last wait. */
  #untried = 0;
  #readyAt: number | undefined;

  constructor(shared: Shared, transport: Options["transport"], announce: (status: Status) => void) {
    this.#shared = shared;
    this.#dialer = new Dialer(transport ?? "auto", () => shared.keyring.doubt());
    this.#announce = announce;
  }

  /** Resolves with the error that made further attempts pointless, or with nothing after `stop`. */
  async run(): Promise<BuzzError | undefined> {
    const { keyring, backoff } = this.#shared;
    this.#failures = 0;
    while (!this.#stopped) {
      const { error, advice } = await this.#attempt();
      if (this.#stopped) break;
      const final = advice === "stop" ? error : keyring.exhausted;
      if (final) return final;
      if (this.#readyAt !== undefined && performance.now() - this.#readyAt >= STABLE_AFTER) this.#failures = 0;
      const moveOn = error.code === "unreachable" && this.#untried > 0;
      const jitter = moveOn ? 0 : backoff(this.#failures++);
      const life = this.#renewLife();
      this.#pause = new AbortController();
      this.#announce({ state: "disconnected", error, retryIn: error.retryAfter + jitter });
      // Waking cuts our own wait short, but not the one that the server asked for.
      if (error.retryAfter > 0) await sleep(error.retryAfter + jitter, life.signal);
      else await sleep(jitter, this.#pause.signal);
    }
    return undefined;
  }

  /** The network or the page is back: check the connection, or try for one now. */
  wake(): void {
    this.session?.watchdog.probe();
    this.#pause.abort();
  }

  /** The app has given other credentials. */
  renew(): void {
    if (this.session) this.session.renewal.replace();
    else this.#interrupt();
  }

  /** The connection is kept until `when`, if that is given. */
  stop(when?: Promise<void>): void {
    this.#stopped = true;
    if (when) void when.then(() => this.#interrupt());
    else this.#interrupt();
  }

  #interrupt(): void {
    this.#life.abort();
    this.#pause.abort();
  }

  #renewLife(): AbortController {
    this.#life = new AbortController();
    return this.#life;
  }

  async #attempt(): Promise<Ending> {
    const { keyring } = this.#shared;
    const life = this.#renewLife();
    this.#readyAt = undefined;
    this.#announce({ state: "connecting" });
    try {
      const credentials = await keyring.current(life.signal);
      life.signal.throwIfAborted();
      const link = await this.#dialer.dial(this.#pick(credentials), life.signal);
      life.signal.throwIfAborted();
      const session = new Session(this.#shared, link, credentials, life, ({ user, node }) => {
        this.#readyAt = performance.now();
        this.#untried = 0;
        this.#announce({ state: "connected", transport: link.transport, user, node });
      });
      this.session = session;
      const ending = await session.ended;
      if (ending.advice === "refresh") keyring.refuse(session.renewal.credentials, ending.error);
      else if (this.#readyAt === undefined || ending.error.code === "shutdown") this.#endpoint++;
      return ending;
    } catch (cause) {
      const error = asBuzzError(cause, "disconnected", "the attempt was given up");
      if (error.code === "unreachable") {
        this.#endpoint++;
        if (this.#untried === 0) keyring.doubt();
      }
      return { error, advice: "retry" };
    } finally {
      this.session = undefined;
      life.abort();
    }
  }

  #pick({ endpoints }: Credentials): Endpoint {
    this.#untried = (this.#untried || endpoints.length) - 1;
    return endpoints[this.#endpoint % endpoints.length] as Endpoint;
  }
}
