import { asBuzzError, BuzzError } from "./errors.js";
import { after } from "./timing.js";
import type { Credentials, CredentialsSource } from "./types.js";

const FETCH_TIMEOUT = 10_000;
/** A function that gives a refused token this many times in a row counts as a fixed token. */
const MAX_REPEATS = 3;

/** Holds the credentials between connections, so that a reconnect needs no call to the app's backend. */
export class Keyring {
  #source: CredentialsSource;
  /** What this source has given. A session may still be running on an earlier one's. */
  #given = new WeakSet<Credentials>();
  #cached: Credentials | undefined;
  #expires = Number.POSITIVE_INFINITY;
  #doubted = false;
  #refused: { token: string; error: BuzzError; repeats: number } | undefined;

  constructor(source: CredentialsSource) {
    this.#source = checkSource(source);
  }

  get renewable(): boolean {
    return typeof this.#source === "function";
  }

  /** The server's refusal, once it is clear that the source has no other token. */
  get exhausted(): BuzzError | undefined {
    const refused = this.#refused;
    return refused && (!this.renewable || refused.repeats >= MAX_REPEATS) ? refused.error : undefined;
  }

  replace(source: CredentialsSource): void {
    this.#source = checkSource(source);
    this.#given = new WeakSet();
    this.#cached = this.#refused = undefined;
  }

  /** The server has accepted these credentials, for `expiresIn` milliseconds or, if 0, for good. */
  accept(credentials: Credentials, expiresIn: number): void {
    if (!this.#given.has(credentials)) return;
    if (credentials !== this.#cached) this.#doubted = false;
    this.#cached = credentials;
    this.#expires = Date.now() + (expiresIn || Number.POSITIVE_INFINITY);
    this.#refused = undefined;
  }

  refuse(credentials: Credentials, error: BuzzError): void {
    if (!this.#given.has(credentials)) return;
    this.#cached = undefined;
    this.#refused = { token: credentials.token ?? "", error, repeats: 0 };
  }

  /** The endpoints or their certificates may have changed. */
  doubt(): void {
    this.#doubted = true;
  }

  /** Credentials to dial with. */
  async current(signal: AbortSignal): Promise<Credentials> {
    const usable = Date.now() < this.#expires ? this.#cached : undefined;
    if (usable && !this.#doubted) return usable;
    let fresh: Credentials;
    try {
      fresh = await this.fetch(signal);
    } catch (error) {
      if (!usable || signal.aborted) throw error;
      return usable; // the app's backend may be down while buzz is up
    }
    if (this.#refused?.token === (fresh.token ?? "")) {
      this.#refused.repeats++;
      throw this.#refused.error;
    }
    this.#doubted = false;
    this.accept(fresh, 0);
    return fresh;
  }

  /** Asks the source. An answer that comes after `signal` is aborted is dropped. */
  async fetch(signal: AbortSignal): Promise<Credentials> {
    const given = this.#given;
    const credentials = await this.#ask(signal);
    given.add(credentials);
    return credentials;
  }

  async #ask(signal: AbortSignal): Promise<Credentials> {
    const source = this.#source;
    if (typeof source !== "function") return source;
    const call = new AbortController();
    const cancel = () => call.abort(signal.reason);
    const timer = after(FETCH_TIMEOUT, () => call.abort(new Error(`no answer in ${FETCH_TIMEOUT} ms`)));
    signal.addEventListener("abort", cancel);
    try {
      const answer = await new Promise<Credentials>((resolve, reject) => {
        signal.throwIfAborted();
        call.signal.addEventListener("abort", () => reject(call.signal.reason));
        Promise.resolve(source(call.signal)).then(resolve, reject);
      });
      return checkCredentials(answer);
    } catch (cause) {
      throw asBuzzError(cause, "credentials", "the credentials function failed");
    } finally {
      clearTimeout(timer);
      signal.removeEventListener("abort", cancel);
    }
  }
}

function checkSource(source: CredentialsSource): CredentialsSource {
  return typeof source === "function" ? source : checkCredentials(source);
}

function checkCredentials(credentials: Credentials | undefined): Credentials {
  const { token = "", endpoints } = credentials ?? {};
  const valid = Array.isArray(endpoints) && endpoints.length > 0 && endpoints.every((e) => typeof e?.url === "string");
  if (!valid || typeof token !== "string") {
    throw new BuzzError("credentials", "expected the answer of POST /v1/credentials: a token and a list of endpoints");
  }
  return { token, endpoints };
}
