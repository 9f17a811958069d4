import type { Cursor } from "./cursor.js";
import { type Frame, USER_SUB } from "./frames.js";
import { INBOX_KEY, type Inbox } from "./inbox.js";
import type { Interest } from "./interest.js";
import { Lane } from "./lane.js";

/** Past this many, a new checkpoint replaces the last: skipping one is harmless. */
const MAX_CHECKPOINTS = 64;

/** What `step` returns when no frame can go to the app. */
export const IDLE = Symbol("idle");

/** A subscription on one connection. */
export interface Route {
  readonly interest: Interest;
  stage: "requested" | "confirmed" | "live";
}

/** Takes one connection's lane frames to their subscriptions, `high` first. It does no I/O. */
export class Inflow {
  readonly lanes: readonly [Lane, Lane, Lane];
  readonly #byUrgency: readonly Lane[];
  /** A number that is missing here has ended. */
  readonly #routes = new Map<number, Route>();
  readonly #numbers = new Map<Interest, number>();
  readonly #lives: Frame<"live">[] = [];
  readonly #checkpoints: Frame<"checkpoint">[] = [];
  readonly #inbox: Pick<Inbox, "reading">;
  #lastSub = USER_SUB;
  /** The lane whose first frame the app is handling. */
  #current: Lane | undefined;

  constructor(user: Interest, inbox: Pick<Inbox, "reading">, sendCredit: (credit: Frame<"credit">) => void) {
    this.#inbox = inbox;
    const [normal, high, low] = [new Lane(0, sendCredit), new Lane(1, sendCredit), new Lane(2, sendCredit)];
    this.lanes = [normal, high, low];
    this.#byUrgency = [high, normal, low];
    this.#routes.set(USER_SUB, { interest: user, stage: "requested" });
  }

  /** Numbers a subscription, and returns the frame that asks for it. */
  add(interest: Interest, helloCursor: Cursor): Frame<"subscribe"> {
    const sub = ++this.#lastSub;
    this.#routes.set(sub, { interest, stage: "requested" });
    this.#numbers.set(interest, sub);
    return interest.request(sub, helloCursor);
  }

  numberOf(interest: Interest): number | undefined {
    return this.#numbers.get(interest);
  }

  remove(sub: number): Route | undefined {
    const route = this.#routes.get(sub);
    this.#routes.delete(sub);
    if (route) this.#numbers.delete(route.interest);
    return route;
  }

  confirm(frame: Frame<"subscribed">): Interest | undefined {
    const route = this.#routes.get(frame.sub);
    if (!route) return undefined;
    route.stage = "confirmed";
    route.interest.confirm(frame);
    return route.interest;
  }

  /** Keeps a frame until the lanes have been consumed as far as it says. */
  defer(frame: Frame<"live" | "checkpoint">): void {
    if (frame.type === "live") {
      this.#lives.push(frame);
      return;
    }
    if (this.#checkpoints.length === MAX_CHECKPOINTS) this.#checkpoints.pop();
    this.#checkpoints.push(frame);
  }

  /** Calls at most one handler, and returns its result or IDLE. Call `finish` when the handler is done. */
  step(): unknown {
    if (this.#lives.length > 0 && this.#reached(this.#lives[0]))
      return this.#goLive(this.#lives.shift() as Frame<"live">);
    if (this.#checkpoints.length > 0) this.#applyCheckpoints();
    for (const lane of this.#byUrgency) {
      let frame = lane.first;
      for (; frame?.type === "source"; frame = lane.first) {
        lane.sub = frame.sub;
        lane.topic = frame.sub === USER_SUB ? "" : frame.topic;
        lane.finish();
      }
      if (!frame) continue;
      const route = this.#routes.get(lane.sub);
      if (route?.stage === "requested") continue; // the lane has overtaken the confirmation
      this.#current = lane;
      if (!route) return undefined;
      if (lane.sub === USER_SUB) {
        const { reading } = this.#inbox;
        if (frame.type === "letter") return reading?.letter(frame);
        if (frame.type === "event" && frame.key === INBOX_KEY) return reading?.pushed(frame.data);
        if (frame.type === "gap") reading?.missedPush();
      }
      const { interest } = route;
      const topic = lane.topic || interest.pattern;
      if (frame.type === "event") return interest.event(frame, topic, lane.id);
      if (frame.type !== "gap" || (frame.n > 0 && !interest.marks.passLane(topic, lane.id, frame.n))) return undefined;
      return interest.gap(topic, frame.reason, frame.count);
    }
    // A source at the end of a lane may have been all that a live was waiting for.
    return this.#reached(this.#lives[0]) ? undefined : IDLE;
  }

  finish(): void {
    this.#current?.finish();
    this.#current = undefined;
  }

  #reached(frame: Frame<"live" | "checkpoint"> | undefined): boolean {
    const { lanes } = this;
    return (
      frame !== undefined &&
      lanes[0].consumed >= frame.sentNormal &&
      lanes[1].consumed >= frame.sentHigh &&
      lanes[2].consumed >= frame.sentLow
    );
  }

  #goLive(frame: Frame<"live">): unknown {
    const route = this.#routes.get(frame.sub);
    if (!route) return undefined;
    route.stage = "live";
    return route.interest.live(frame.incomplete);
  }

  #applyCheckpoints(): void {
    let last: Frame<"checkpoint"> | undefined;
    while (this.#reached(this.#checkpoints[0])) last = this.#checkpoints.shift();
    if (!last) return;
    for (const [sub, { interest, stage }] of this.#routes) {
      if (sub <= last.lastSub && stage !== "requested") interest.checkpoint(last.cursor, stage === "live");
    }
  }
}
