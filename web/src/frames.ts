import { Encoder } from "@msgpack/msgpack";
import type { Fields } from "./fields.js";
import type { GapReason, Priority } from "./types.js";

export const VERSION = 1;
export const MAX_SERVER_FRAME = 16 << 20;
/** What a client's frame may hold beside its payload and topic. */
export const FRAME_SLACK = 8192;
/** Indexed by lane. */
export const PRIORITIES: readonly Priority[] = ["normal", "high", "low"];
export const REASONS: readonly GapReason[] = ["unknown", "shed", "expired", "evicted", "reset", "unreachable"];
export const MAIN_LANE = 1;
export const USER_SUB = 0;

export const SOURCE = 64;
export const EVENT = 65;

const error = { code: "str", message: "str", retryAfter: "ms" } as const;
const sent = { sentNormal: "uint", sentHigh: "uint", sentLow: "uint" } as const;

/** Each frame's type, and its fields in wire order. */
const LAYOUTS = {
  ping: [1, { seq: "uint", padding: "bin" }],
  pong: [2, { seq: "uint" }],
  hello: [16, { version: "uint", token: "str", client: "str", cursor: "cursor" }],
  subscribe: [17, { sub: "uint", pattern: "str", flags: "byte", cursor: "cursor", keyInterval: "ms" }],
  unsubscribe: [18, { sub: "uint" }],
  publish: [
    19,
    {
      seq: "uint",
      topic: "str",
      data: "bin",
      priority: "byte",
      key: "str",
      id: "str",
      ttl: "ms",
      flags: "byte",
      user: "str",
      category: "str",
    },
  ],
  credit: [20, { lane: "byte", consumed: "uint", busy: "bool" }],
  token: [21, { seq: "uint", token: "str" }],
  request: [22, { seq: "uint", method: "str", data: "bin" }],
  welcome: [32, { user: "str", expiresIn: "ms", heartbeat: "ms", maxPayload: "uint", maxTopic: "uint", node: "str" }],
  ready: [33, {}],
  subscribed: [34, { sub: "uint", cursor: "cursor", gap: "byte", forget: "bool" }],
  live: [35, { sub: "uint", ...sent, incomplete: "bool" }],
  unsubscribed: [36, { sub: "uint", ...error }],
  ack: [37, { seq: "uint", status: "byte", origin: "uint", n: "uint", online: "bool" }],
  reply: [38, { seq: "uint", data: "bin" }],
  refusal: [39, { seq: "uint", ...error }],
  checkpoint: [40, { cursor: "cursor", lastSub: "uint", ...sent }],
  window: [41, { lane: "byte", size: "uint" }],
  reauth: [42, {}],
  token_ok: [43, { seq: "uint", expiresIn: "ms" }],
  close: [44, { ...error, advice: "byte" }],
  source: [SOURCE, { sub: "uint", topic: "str", origin: "uint" }],
  event: [EVENT, { n: "uint", data: "bin", key: "str", sender: "str", flags: "byte" }],
  gap: [66, { reason: "byte", count: "uint", n: "uint" }],
  letter: [
    67,
    {
      n: "uint",
      after: "uint",
      flags: "byte",
      data: "bin",
      priority: "byte",
      key: "str",
      category: "str",
      id: "str",
      gap: "byte",
      count: "uint",
    },
  ],
} as const;

type Kind = Exclude<keyof Fields, "open" | "close">;
type Name = keyof typeof LAYOUTS;
type Values<L> = { -readonly [F in keyof L]: ReturnType<Fields[L[F] & Kind]> };
export type Frame<N extends Name = Name> = N extends Name ? { type: N } & Values<(typeof LAYOUTS)[N][1]> : never;
export type Unknown = { type: "unknown" };

const byType = new Map<number, [string, [string, Kind][]]>(
  Object.entries(LAYOUTS).map(([name, [type, fields]]) => [type, [name, Object.entries(fields)]]),
);

/** Decodes the frame that `fields` has opened. */
export function decode(type: number, fields: Fields): Frame | Unknown {
  const frame = decodeFields(type, fields);
  fields.close();
  return frame;
}

function decodeFields(type: number, f: Fields): Frame | Unknown {
  // The two frames that come in floods are spelled out, which is several times faster than the table.
  if (type === EVENT)
    return { type: "event", n: f.uint(), data: f.bin(), key: f.str(), sender: f.str(), flags: f.byte() };
  if (type === SOURCE) return { type: "source", sub: f.uint(), topic: f.str(), origin: f.uint() };
  const [name, layout] = byType.get(type) ?? ["unknown", []];
  const frame: Record<string, unknown> = { type: name };
  for (const [field, kind] of layout) frame[field] = f[kind]();
  return frame as Frame | Unknown;
}

const encoder = new Encoder();

/** Encodes a frame with its length prefix. */
export function encode(frame: Frame): Uint8Array<ArrayBuffer> {
  const [type, layout] = LAYOUTS[frame.type];
  const values = Object.keys(layout).map((field) => (frame as Record<string, unknown>)[field]);
  while (values.length > 0 && isZero(values.at(-1))) values.pop();
  const body = encoder.encodeSharedRef([type, ...values]);
  const prefix = [];
  let rest = body.length;
  for (; rest > 0x7f; rest >>>= 7) prefix.push((rest & 0x7f) | 0x80);
  return concat([[...prefix, rest], body]);
}

function isZero(value: unknown): boolean {
  return !value || (value as ArrayLike<unknown>).length === 0;
}

export function concat(parts: ArrayLike<number>[]): Uint8Array<ArrayBuffer> {
  const whole = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  let at = 0;
  for (const part of parts) {
    whole.set(part, at);
    at += part.length;
  }
  return whole;
}
