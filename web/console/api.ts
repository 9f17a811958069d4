// The HTTP API, as far as the console uses it. /openapi.json describes these answers.

export interface Reading {
  time: string;
  started: string;
  sessions: Record<string, number>;
  cluster_users: number;
  published: number;
  sent: number;
  dropped: Record<string, number>;
  delivery: { seconds: number; count: number }[];
  writes: number;
  queued_bytes: number;
  lag_seconds: number;
  memory_bytes: number;
  memory_budget: number;
}

export interface NodeStats {
  name: string;
  state: string;
  reading?: Reading;
  failure?: string;
}

export interface Stats {
  nodes: NodeStats[];
  topics: { topic: string; events: number; bytes: number; deliveries: number }[];
  reviews: { board: string; items: number }[];
}

export interface Step {
  time: string;
  node: string;
  outcome: string;
  session?: string;
  topic?: string;
  key?: string;
  priority?: string;
  cursor?: string;
  age_ms?: number;
  detail?: string;
}

export interface Session {
  id: string;
  node: string;
  transport: string;
  device?: string;
  subscriptions: string[];
  queued_bytes: number;
  rtt_ms: number;
  stale?: boolean;
}

export interface Trace {
  steps: Step[];
  sessions: Session[];
  next: string;
  missed?: number;
  interrupted?: boolean;
  failures?: { node: string; detail: string }[];
}

export interface Review {
  item: string;
  since: string;
  reason: string;
  held_points: number;
}

const PATIENCE = 10_000;

export class WrongKey extends Error {}

export class Api {
  readonly #authorization: string;

  constructor(key: string) {
    // A header takes one character for each byte.
    this.#authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;
  }

  /** `path` is relative, so that the console also works under a proxy's prefix. */
  async call<T>(method: string, path: string, body?: string): Promise<T> {
    const headers = { authorization: this.#authorization };
    const signal = AbortSignal.timeout(PATIENCE);
    const response = await fetch(path, { method, headers, body, signal, cache: "no-store" }).catch(() => {
      throw new Error("The node does not answer");
    });
    if (response.status === 401) throw new WrongKey("That is not this node's API key.");
    if (response.ok) return response.json();
    const problem: { detail?: string } = await response.json().catch(() => ({}));
    throw new Error(problem.detail ?? `The answer's status is ${response.status}`);
  }
}

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));

export const sleep = (ms: number): Promise<void> => new Promise((resolve) => setTimeout(resolve, ms));
