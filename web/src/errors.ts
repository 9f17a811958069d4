/** A refusal from the server, or a failure in the SDK. docs/browser-sdk.md lists the codes. */
export class BuzzError extends Error {
  override readonly name = "BuzzError";
  readonly code: string;
  /** Milliseconds after which the same operation may succeed, or 0. */
  readonly retryAfter: number;

  constructor(code: string, message: string, retryAfter = 0, options?: ErrorOptions) {
    super(`${code}: ${message}`, options);
    this.code = code;
    this.retryAfter = retryAfter;
  }
}

/** Returns `cause` if it is a BuzzError, and otherwise wraps it in one. */
export function asBuzzError(cause: unknown, code: string, what: string): BuzzError {
  if (cause instanceof BuzzError) return cause;
  return new BuzzError(code, `${what}: ${cause instanceof Error ? cause.message : cause}`, 0, { cause });
}

/** Whether the server refused something only for the moment. */
export function isTransient(error: BuzzError): boolean {
  return error.retryAfter > 0 || ["rate_limited", "overloaded", "unavailable", "internal"].includes(error.code);
}
