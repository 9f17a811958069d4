import { asBuzzError } from "./errors.js";
import type { Reply } from "./types.js";

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
export const utf8 = new TextEncoder();

export class Payload implements Reply {
  declare readonly data: Uint8Array;

  constructor(data: Uint8Array) {
    this.data = data;
  }

  text(): string {
    return decoder.decode(this.data);
  }

  json<T = unknown>(): T {
    return JSON.parse(this.text());
  }
}

/** Bytes are copied, since they may be sent later; `undefined` is no data; all else becomes JSON. */
export function toBytes(value: unknown): Uint8Array {
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength).slice();
  if (value instanceof ArrayBuffer) return new Uint8Array(value).slice();
  if (value === undefined) return new Uint8Array();
  try {
    if (value instanceof Blob) throw new TypeError("it is a Blob, so give its arrayBuffer()");
    const json = JSON.stringify(value);
    if (json === undefined) throw new TypeError(`it is a ${typeof value}`);
    return utf8.encode(json);
  } catch (cause) {
    throw asBuzzError(cause, "invalid", "the data has no JSON form");
  }
}
