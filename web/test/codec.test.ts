import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { advance, formatCursor, parseCursor } from "../src/cursor.js";
import { BuzzError } from "../src/errors.js";
import { encode, type Frame } from "../src/frames.js";
import { FrameReader } from "../src/reader.js";
import { escapeSegment } from "../src/text.js";

type Vector = { name: string; hex: string; type: number; fields: unknown[]; decode_only?: boolean; code: string };
const vectors: Record<"frames" | "malformed", Vector[]> = JSON.parse(
  readFileSync(new URL("../../codec/testdata/vectors.json", import.meta.url), "utf8"),
);

const toHex = (bytes: Uint8Array) => Buffer.from(bytes).toString("hex");
const fromHex = (hex: string) => Buffer.from(hex, "hex");

function read(...chunks: Uint8Array[]): [Frame, number][] {
  const frames: [Frame, number][] = [];
  const reader = new FrameReader((frame, laneBytes) => frames.push([frame as Frame, laneBytes]));
  for (const chunk of chunks) reader.push(chunk);
  return frames;
}

test("the golden vectors decode and encode", () => {
  for (const { name, hex, type, fields, decode_only } of vectors.frames) {
    const [frame, laneBytes] = read(fromHex(hex))[0] as [Frame, number];
    const values = Object.values(frame).map((v) => (v instanceof Uint8Array ? { bin: toHex(v) } : v));
    assert.deepEqual(values.slice(1), fields, name);
    assert.equal(laneBytes, type >= 64 ? hex.length / 2 : 0, name);
    if (!decode_only) assert.equal(toHex(encode(frame)), hex, name);
  }
});

test("the malformed vectors are refused", () => {
  for (const { name, hex, code } of vectors.malformed) assert.throws(() => read(fromHex(hex)), { code }, name);
});

test("a stream may be split at any byte", () => {
  const wire = fromHex(vectors.frames.map((v) => v.hex).join(""));
  const whole = read(wire);
  assert.equal(whole.length, vectors.frames.length);
  assert.deepEqual(read(...Array.from(wire, (byte) => Uint8Array.of(byte))), whole);
  for (let at = 0; at < wire.length; at += 3) assert.deepEqual(read(wire.subarray(0, at), wire.subarray(at)), whole);
});

test("a vector with any byte changed is refused or survives a round trip", () => {
  for (const { hex } of vectors.frames.filter((v) => v.hex.length < 120)) {
    for (let change = 0; change < hex.length * 8; change++) {
      const wire = fromHex(hex);
      wire[change >> 4] = (change * 37) & 0xff;
      try {
        const frames = read(wire).filter(([frame]) => (frame.type as string) !== "unknown");
        for (const [frame] of frames) assert.deepEqual(read(encode(frame))[0]?.[0], frame);
      } catch (error) {
        if (!(error instanceof BuzzError)) throw error;
      }
    }
  }
});

test("cursors", () => {
  const advanced = (from: string, to: string) => formatCursor(advance(parseCursor(from), parseCursor(to)));
  assert.equal(advanced("", "2gosa7pa2gv-5"), "2gosa7pa2gv-5");
  assert.equal(advanced("1-9.2-5", "2-6.1-7"), "2-6.1-9");
  assert.equal(advanced("1-9.2-5", "3-4"), "3-5");
  for (const text of ["1", "1-", "1-1.", "1-1-1", "1-2gosa7pa2gw", `${"1-1.".repeat(256)}1-1`]) {
    assert.throws(() => parseCursor(text), { code: "invalid" }, text);
  }
});

test("escapeSegment", () => {
  assert.deepEqual(["", "a.b", "$*>%", "房间\0\x7f"].map(escapeSegment), ["%", "a%2Eb", "%24%2A%3E%25", "房间%00%7F"]);
});
