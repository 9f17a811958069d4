import { type Cursor, MAX_ORIGINS } from "./cursor.js";
import { BuzzError } from "./errors.js";

export const MAX_DURATION = 10 * 365 * 24 * 3600 * 1000;

const NO_BYTES = new Uint8Array();
const strictUtf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

export function malformed(problem: string): BuzzError {
  return new BuzzError("protocol", `malformed frame: ${problem}`);
}

/**
 * Reads the fields of one frame in place. A field that was left out reads as zero.
 * A general MessagePack decoder would not do: it hides a value's format, which the
 * protocol restricts, and builds an array for every event.
 */
export class Fields {
  #bytes: Uint8Array = NO_BYTES;
  #buffer: ArrayBufferLike = NO_BYTES.buffer;
  #offset = 0;
  #at = 0;
  #end = 0;
  #left = 0;

  /** Starts on the body at `bytes[start:end]`, and returns its type. */
  open(bytes: Uint8Array, start: number, end: number): number {
    if (bytes !== this.#bytes) {
      this.#bytes = bytes;
      this.#buffer = bytes.buffer;
      this.#offset = bytes.byteOffset;
    }
    this.#at = start;
    this.#end = end;
    this.#left = this.#arrayLength();
    if (this.#left === 0) throw malformed("it has no type");
    return this.byte();
  }

  /** Ends the frame. Fields that a later version has added are ignored. */
  close(): void {
    if (this.#left === 0 && this.#at < this.#end) throw malformed("bytes follow its last field");
  }

  uint(): number {
    return this.#next() ? this.#uint(Number.MAX_SAFE_INTEGER) : 0;
  }

  byte(): number {
    return this.#next() ? this.#uint(0xff) : 0;
  }

  ms(): number {
    return this.#next() ? this.#uint(MAX_DURATION) : 0;
  }

  bool(): boolean {
    if (!this.#next()) return false;
    const code = this.#number(1);
    if (code !== 0xc2 && code !== 0xc3) throw malformed("expected a boolean");
    return code === 0xc3;
  }

  bin(): Uint8Array {
    if (!this.#next()) return NO_BYTES;
    const code = this.#number(1);
    if (code < 0xc4 || code > 0xc6) throw malformed("expected binary data");
    const length = this.#number(1 << (code - 0xc4));
    return new Uint8Array(this.#buffer, this.#offset + this.#skip(length), length);
  }

  str(): string {
    if (!this.#next()) return "";
    const code = this.#number(1);
    if (code >> 5 === 5) return this.#text(code & 0x1f);
    if (code < 0xd9 || code > 0xdb) throw malformed("expected a string");
    return this.#text(this.#number(1 << (code - 0xd9)));
  }

  cursor(): Cursor {
    const length = this.#next() ? this.#arrayLength() : 0;
    if (length % 2 || length > 2 * MAX_ORIGINS) throw malformed("a cursor has a wrong length");
    return Array.from({ length }, () => this.#uint(Number.MAX_SAFE_INTEGER));
  }

  #next(): boolean {
    if (this.#left === 0) return false;
    this.#left--;
    return true;
  }

  /** Passes over `length` bytes and returns where they start. */
  #skip(length: number): number {
    const start = this.#at;
    if (length > this.#end - start) throw malformed("it is truncated");
    this.#at = start + length;
    return start;
  }

  #number(width: number): number {
    const bytes = this.#bytes;
    let value = 0;
    for (let i = this.#skip(width), end = i + width; i < end; i++) value = value * 256 + (bytes[i] as number);
    return value;
  }

  #uint(limit: number): number {
    const code = this.#number(1);
    if (code < 0x80) return code;
    if (code < 0xcc || code > 0xcf) throw malformed("expected an unsigned integer");
    const value = this.#number(1 << (code - 0xcc));
    if (value > limit) throw malformed("an integer is out of range");
    return value;
  }

  #arrayLength(): number {
    const code = this.#number(1);
    if (code >> 4 !== 9 && code !== 0xdc) throw malformed("expected an array");
    const length = code === 0xdc ? this.#number(2) : code & 0x0f;
    if (length > this.#end - this.#at) throw malformed("it is truncated");
    return length;
  }

  #text(length: number): string {
    const bytes = this.#bytes;
    const start = this.#skip(length);
    const end = start + length;
    // Most keys are short and ASCII, and for those a call to TextDecoder costs more than this loop.
    if (length <= 12) {
      let text = "";
      for (let i = start; i < end && (bytes[i] as number) < 0x80; i++) text += String.fromCharCode(bytes[i] as number);
      if (text.length === length) return text;
    }
    try {
      return strictUtf8.decode(bytes.subarray(start, end));
    } catch {
      throw malformed("a string is not UTF-8");
    }
  }
}
