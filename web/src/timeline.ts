import type { Client } from "./client.js";
import type { BuzzError } from "./errors.js";
import type { Gap, Handler, Subscription } from "./types.js";

export interface Post<T = unknown> {
  /** Later posts have higher ids, when compared as text. */
  readonly id: string;
  readonly author: string;
  /** RFC 3339. */
  readonly time: string;
  /** Absent if everyone may see it. */
  readonly visibility?: "followers" | "listed";
  readonly mentions?: string[];
  readonly data: T;
}

export interface TimelineQuery {
  /** A relation graph other than the default. */
  graph?: string;
  /** From 1 to 100. Default 10. */
  limit?: number;
  /** The `next` of the page before. */
  cursor?: string;
  /** A post's id. The pages end just above it. */
  newerThan?: string;
}

export interface TimelinePage<T = unknown> {
  /** Newest first. */
  readonly posts: Post<T>[];
  /** The cursor of the page after. Absent at the end. */
  readonly next?: string;
}

export interface TimelineOptions<T = unknown> {
  /** A relation graph other than the default. */
  graph?: string;
  /** New posts, oldest first. */
  onPost?: Handler<Post<T>>;
  /** The id of a post that has been deleted. */
  onDelete?: Handler<string>;
  /** Posts or deletions may have been missed, as after any reconnect: read the timeline again. */
  onGap?: Handler<Gap>;
  /** The server refused or ended the subscription, for good. */
  onError?: Handler<BuzzError>;
}

export async function readTimeline<T>(client: Client, { newerThan, ...rest }: TimelineQuery): Promise<TimelinePage<T>> {
  return (await client.request("timeline", { ...rest, newer_than: newerThan })).json();
}

export function watchTimeline<T>(client: Client, options: TimelineOptions<T>): Subscription {
  const { graph, onPost, onDelete, ...rest } = options;
  return client.subscribe(graph ? `$home.${graph}` : "$home", {
    ...rest,
    onEvent: (event) => {
      const post = event.json<Post<T> & { deleted?: true }>();
      return post.deleted ? onDelete?.(post.id) : onPost?.(post);
    },
  });
}
