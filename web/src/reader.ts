import { BuzzError } from "./errors.js";
import { Fields } from "./fields.js";
import { concat, decode, type Frame, MAX_SERVER_FRAME, SOURCE, type Unknown } from "./frames.js";

const MAX_PREFIX = 4;

/** `laneBytes` is what the frame counts for in credit: 0 for a control frame. */
export type FrameSink = (frame: Frame | Unknown, laneBytes: number) => void;

/** Finds the frames in a stream's chunks. Only a frame that spans chunks is copied. */
export class FrameReader {
  readonly #sink: FrameSink;
  readonly #fields = new Fields();
  /** The start of an unfinished frame, and how many more bytes it needs at least. */
  #parts: Uint8Array[] = [];
  #missing = 0;

  constructor(sink: FrameSink) {
    this.#sink = sink;
  }

  /** Throws a BuzzError if the bytes are at fault. */
  push(chunk: Uint8Array): void {
    let at = 0;
    while (this.#missing > 0 && at < chunk.length) {
      const part = chunk.subarray(at, at + this.#missing);
      at += part.length;
      this.#parts.push(part);
      this.#missing -= part.length;
      if (this.#missing === 0) this.#scan(concat(this.#parts.splice(0)), 0);
    }
    this.#scan(chunk, at);
  }

  #scan(bytes: Uint8Array, from: number): void {
    for (let start = from; start < bytes.length; ) {
      let body = start;
      let length = 0;
      let byte = 0x80;
      while (byte > 0x7f && body < bytes.length && body - start < MAX_PREFIX) {
        byte = bytes[body] as number;
        length |= (byte & 0x7f) << (7 * (body++ - start));
      }
      if (length > MAX_SERVER_FRAME || (byte > 0x7f && body - start === MAX_PREFIX)) {
        throw new BuzzError("too_large", `a frame is over the limit of ${MAX_SERVER_FRAME} bytes`);
      }
      const end = byte > 0x7f ? body + 1 : body + length;
      if (end > bytes.length) {
        this.#parts.push(bytes.subarray(start));
        this.#missing = end - bytes.length;
        return;
      }
      const type = this.#fields.open(bytes, body, end);
      this.#sink(decode(type, this.#fields), type >= SOURCE ? end - start : 0);
      start = end;
    }
  }
}
