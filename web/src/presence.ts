import { BuzzError } from "./errors.js";
import { after, type Timer } from "./timing.js";
import type { BuzzEvent, Member, Presence, PresenceOptions, SubscribeOptions, Subscription } from "./types.js";

/** Milliseconds between attempts to get a whole list after a gap. */
const RETRY = 1000;

type Subscribe = (pattern: string, options: SubscribeOptions) => Subscription;

/** Keeps the user in a topic, and follows who else is there. */
export class Attendance implements Presence {
  readonly #pattern: string;
  readonly #options: PresenceOptions;
  readonly #subscribe: Subscribe;
  readonly #open: AbortSignal;
  readonly #members = new Map<string, Member>();
  /** The last is followed. One before it keeps the user in the topic until that is confirmed. */
  readonly #subscriptions: Subscription[] = [];
  #timer: Timer | undefined;

  constructor(topic: string, options: PresenceOptions, subscribe: Subscribe, open: AbortSignal) {
    if (/^\$|[*>]/.test(topic)) throw new BuzzError("invalid", "presence is of one topic of the app's");
    this.#pattern = `$presence.${topic}`;
    this.#options = options;
    this.#subscribe = subscribe;
    this.#open = open;
    this.#follow();
  }

  get members(): Member[] {
    return [...this.#members.values()];
  }

  leave(): void {
    clearTimeout(this.#timer);
    for (const subscription of this.#subscriptions.splice(0)) subscription.unsubscribe();
  }

  /** A gap may hide a leave, so each is followed by a new list, which is compared with the old. */
  #follow(): void {
    let list: Map<string, Member> | undefined = new Map();
    let spoilt = false;
    const subscription = this.#subscribe(this.#pattern, {
      state: true,
      onError: this.#options.onError,
      onEvent: (event) => {
        if (!list) return this.#change(member(event), !event.deleted);
        return event.deleted ? list.delete(event.key) : list.set(event.key, member(event));
      },
      onGap: () => {
        if (!spoilt) this.#timer = after(RETRY, () => this.#open.aborted || this.#follow());
        spoilt = true;
      },
      onLive: async () => {
        if (!list || spoilt) return;
        const whole = list;
        list = undefined;
        for (const old of this.members) if (!whole.has(old.user)) await this.#change(old, false);
        for (const present of whole.values()) await this.#change(present, true);
      },
    });
    this.#subscriptions.push(subscription);
    const dropOlder = () => {
      for (const old of this.#subscriptions.splice(0, this.#subscriptions.indexOf(subscription))) old.unsubscribe();
    };
    subscription.ready.then(dropOlder, () => this.leave());
  }

  #change(member: Member, here: boolean): unknown {
    const old = this.#members.get(member.user);
    if (here) this.#members.set(member.user, member);
    else this.#members.delete(member.user);
    if (here && !old) return this.#options.onJoin?.(member);
    return old && !here ? this.#options.onLeave?.(old) : undefined;
  }
}

function member(event: BuzzEvent): Member {
  return { user: event.key, info: event.data.length > 0 ? event.json() : undefined };
}
