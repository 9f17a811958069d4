export { type Client, connect } from "./client.js";
export { BuzzError } from "./errors.js";
export { escapeSegment } from "./text.js";
export type { Post, TimelineOptions, TimelinePage, TimelineQuery } from "./timeline.js";
export type * from "./types.js";
