interface TopicMarks {
  readonly lanes: number[];
  /** By key, with a prefix if the key is a sender's own. */
  keys?: Map<string, number>;
  ownKeys?: Map<string, number>;
}

const PRUNE_FROM = 256;

/** The newest stamps that a subscription has delivered. They filter out repeats and a key's older values. */
export class Marks {
  readonly #topics = new Map<string, TopicMarks>();
  #lastTopic = "";
  #last: TopicMarks | undefined;
  #size = 0;
  #pruneAt = PRUNE_FROM;

  get size(): number {
    return this.#size;
  }

  /** Reports whether `n` is new among the topic's unkeyed events on this lane, and marks it. */
  passLane(topic: string, lane: number, n: number): boolean {
    const { lanes } = this.#of(topic);
    if (n <= (lanes[lane] as number)) return false;
    lanes[lane] = n;
    return true;
  }

  /** Reports whether `n` is the key's newest, and marks it. `owner` is empty for a shared key. */
  passKey(topic: string, key: string, owner: string, n: number): boolean {
    const marks = this.#of(topic);
    if (owner === "") {
      marks.keys ??= new Map();
      return this.#raise(marks.keys, key, n);
    }
    marks.ownKeys ??= new Map();
    return this.#raise(marks.ownKeys, `${owner.length}:${owner}${key}`, n);
  }

  /** Drops the marks at or below `floor`, but only once they have doubled, so that the cost per event is constant. */
  prune(floor: number): void {
    if (this.#size >= this.#pruneAt) this.#drop(floor);
  }

  clear(): void {
    this.#drop(Number.POSITIVE_INFINITY);
  }

  #drop(floor: number): void {
    this.#size = 0;
    for (const [topic, { lanes, keys, ownKeys }] of this.#topics) {
      for (const map of [keys, ownKeys]) map?.forEach((n, key) => void (n <= floor && map.delete(key)));
      const kept = (keys?.size ?? 0) + (ownKeys?.size ?? 0);
      if (kept > 0 || lanes.some((n) => n > floor)) this.#size += 1 + kept;
      else this.#topics.delete(topic);
    }
    this.#last = undefined;
    this.#pruneAt = Math.max(PRUNE_FROM, 2 * this.#size);
  }

  #raise(keys: Map<string, number>, key: string, n: number): boolean {
    const mark = keys.get(key);
    if (mark === undefined) this.#size++;
    else if (n <= mark) return false;
    keys.set(key, n);
    return true;
  }

  #of(topic: string): TopicMarks {
    if (this.#last && topic === this.#lastTopic) return this.#last;
    let marks = this.#topics.get(topic);
    if (!marks) {
      marks = { lanes: [0, 0, 0] };
      this.#topics.set(topic, marks);
      this.#size++;
    }
    this.#lastTopic = topic;
    this.#last = marks;
    return marks;
  }
}
