import { find } from "../demo/dom.js";
import { type Api, messageOf, type Session, type Step, sleep, type Trace } from "./api.js";
import { bytes, count, make, numberCell, seconds, type Tone, tag, textCell, toned } from "./view.js";

const POLL_EVERY = 500;
const SHOWN = 100;
/** Steps are kept by outcome, so that a flood of one kind can't push out a rare one. */
const KEPT = 2000;
const LISTED_SUBSCRIPTIONS = 30;

const OUTCOMES: Record<string, [Tone, string]> = {
  sent: ["good", ""],
  coalesced: ["brand", "A newer event with this key replaced it"],
  shed: ["bad", "Dropped, because the session could not keep up"],
  expired: ["violet", "Its TTL ran out while it waited"],
  deferred: ["blue", "To be fetched when there is room"],
  gap: ["bad", "The client was told of a loss"],
  own: ["dim", "The session published it, with no echo"],
  offline: ["bad", "The user had no session"],
  stored: ["blue", "Saved in the user's inbox"],
  muted: ["violet", "The user has muted it"],
  duplicate: ["dim", "Its id was a repeat"],
  refused: ["bad", ""],
};

const toneOf = (outcome: string): Tone => OUTCOMES[outcome]?.[0] ?? "dim";

const clock = new Intl.DateTimeFormat("en-GB", {
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  fractionalSecondDigits: 3,
});

/** The steps of one outcome, and the button that shows only them. */
interface Group {
  total: number;
  steps: { order: number; step: Step }[];
  button: HTMLElement;
}

const pressed = (button: Element): boolean => button.getAttribute("aria-pressed") === "true";

function toggle(button: Element): void {
  button.setAttribute("aria-pressed", String(!pressed(button)));
}

/** "Why didn't it arrive?" */
export class Tracer {
  readonly #api: Api;
  readonly #pause = find<HTMLButtonElement>("#trace-pause");
  readonly #stop = find<HTMLButtonElement>("#trace-stop");
  readonly #search = find<HTMLInputElement>("#trace [type=search]");
  readonly #notice = find("#trace .failure");
  #groups = new Map<string, Group>();
  #run = new AbortController();
  #order = 0;

  constructor(api: Api) {
    this.#api = api;
    const user = find<HTMLInputElement>("#trace-user");
    user.value = new URLSearchParams(location.hash.slice(1)).get("user") ?? "";
    find("#trace form").addEventListener("submit", (event) => {
      event.preventDefault();
      void this.#follow(user.value);
    });
    this.#pause.addEventListener("click", () => toggle(this.#pause));
    this.#stop.addEventListener("click", () => this.#setRunning(false));
    this.#search.addEventListener("input", () => this.#showSteps());
    if (user.value) void this.#follow(user.value);
  }

  #setRunning(running: boolean): AbortSignal {
    this.#run.abort();
    this.#run = new AbortController();
    this.#pause.disabled = this.#stop.disabled = !running;
    this.#pause.setAttribute("aria-pressed", "false");
    return this.#run.signal;
  }

  async #follow(user: string): Promise<void> {
    const run = this.#setRunning(true);
    this.#groups = new Map();
    find("#trace-outcomes").replaceChildren();
    find("#trace-view").hidden = true;
    const holes = { missed: 0, interrupted: false };
    for (let cursor = ""; !run.aborted; await sleep(POLL_EVERY)) {
      try {
        const trace = await this.#api.call<Trace>("GET", `v1/trace?${new URLSearchParams({ user, cursor })}`);
        if (run.aborted) return;
        cursor = trace.next;
        holes.missed += trace.missed ?? 0;
        holes.interrupted ||= trace.interrupted === true;
        this.#notice.textContent = caveats({ ...trace, ...holes });
        this.#take(trace);
      } catch (error) {
        if (!run.aborted) this.#notice.textContent = messageOf(error);
      }
    }
  }

  #take({ steps, sessions }: Trace): void {
    for (const step of steps) {
      const group = this.#group(step.outcome);
      group.total++;
      group.steps.push({ order: this.#order++, step });
    }
    for (const [outcome, group] of this.#groups) {
      group.steps = group.steps.slice(-KEPT);
      group.button.textContent = `${outcome} ${count(group.total)}`;
    }
    if (pressed(this.#pause)) return;
    const items = sessions.length > 0 ? sessions.map(sessionItem) : [make("li", "", "The user has no session.")];
    find("#trace-sessions").replaceChildren(...items);
    find("#trace-view").hidden = false;
    this.#showSteps();
  }

  #group(outcome: string): Group {
    const known = this.#groups.get(outcome);
    if (known) return known;
    const button = toned(toneOf(outcome), make("button", "tag"));
    button.value = outcome;
    button.setAttribute("aria-pressed", "false");
    button.addEventListener("click", () => {
      toggle(button);
      this.#showSteps();
    });
    find("#trace-outcomes").append(button);
    const group = { total: 0, steps: [], button };
    this.#groups.set(outcome, group);
    return group;
  }

  #showSteps(): void {
    const all = [...this.#groups.values()];
    const chosen = all.filter((group) => pressed(group.button));
    const text = this.#search.value;
    const matches = (step: Step) => !text || [step.topic, step.key, step.cursor].some((field) => field?.includes(text));
    const rows = (chosen.length > 0 ? chosen : all)
      .flatMap((group) => group.steps.filter(({ step }) => matches(step)).slice(-SHOWN))
      .sort((a, b) => b.order - a.order)
      .slice(0, SHOWN);
    find("#trace tbody").replaceChildren(...rows.map(({ step }) => stepRow(step)));
  }
}

function caveats({ missed, interrupted, failures = [] }: Trace): string {
  const lines = failures.map(({ node, detail }) => `Node ${node} is left out: ${detail}.`);
  if (missed) lines.push(`${count(missed)} steps came too fast to be read.`);
  if (interrupted) lines.push("The trace was interrupted, so steps may be missing.");
  return lines.join(" ");
}

function stepRow(step: Step): HTMLElement {
  const row = make(
    "tr",
    "",
    textCell(clock.format(new Date(step.time)), "dim"),
    make("td", "", tag(toneOf(step.outcome), step.outcome)),
    step.topic ? textCell(step.topic) : textCell(step.priority ? "(to the user)" : "", "dim"),
    textCell(step.key ?? ""),
    textCell(step.priority ?? "", step.priority === "high" ? "" : "dim"),
    numberCell(step.age_ms === undefined ? "" : seconds(step.age_ms / 1000)),
    textCell([step.node, step.session].filter(Boolean).join(" · "), "dim"),
    textCell([OUTCOMES[step.outcome]?.[1], step.detail].filter(Boolean).join(": "), "dim"),
  );
  if (step.cursor) row.title = `Cursor ${step.cursor}`;
  return row;
}

function sessionItem(s: Session): HTMLElement {
  const facts = [
    `on ${s.node}`,
    s.transport,
    s.device,
    `round trip ${seconds(s.rtt_ms / 1000)}`,
    `${bytes(s.queued_bytes)} queued`,
    s.stale && "held until it shows a new token",
  ];
  const more = s.subscriptions.length - LISTED_SUBSCRIPTIONS;
  return make(
    "li",
    "",
    make("b", "", s.id),
    ` ${facts.filter(Boolean).join(" · ")} · subscribed to `,
    make("b", "", s.subscriptions.slice(0, LISTED_SUBSCRIPTIONS).join(", ") || "no topic"),
    more > 0 ? ` and ${more} more` : "",
  );
}
