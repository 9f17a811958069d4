import type { BuzzEvent, Client } from "../src/index.js";
import { find } from "./dom.js";

const TOPIC = "demo.pointers";

/** Everybody's pointer, this page's included, as it comes back from the server. */
export class Pointers {
  readonly #area = find("#pointers");
  readonly #shown = new Map<string, HTMLElement>();
  #client: Client | undefined;

  constructor() {
    for (const type of ["pointermove", "pointerdown"] as const) this.#area.addEventListener(type, (e) => this.#send(e));
  }

  attach(client: Client): void {
    this.#client = client;
    this.#clear();
    const subscribe = () => {
      const subscription = client.subscribe(TOPIC, {
        state: true,
        maxRate: 60,
        onEvent: (event) => this.#show(event),
        // A missed event may have been somebody leaving, so start again from the current state.
        onGap: () => {
          subscription.unsubscribe();
          this.#clear();
          subscribe();
        },
      });
    };
    subscribe();
  }

  #send({ offsetX, offsetY }: PointerEvent): void {
    if (this.#client?.status.state !== "connected") return;
    const at = { x: offsetX / this.#area.clientWidth, y: offsetY / this.#area.clientHeight };
    // A position that is refused needs no retry: the next move replaces it.
    this.#client.publish(TOPIC, at, { key: "pointer", ephemeral: true }).catch(() => {});
  }

  #show(event: BuzzEvent): void {
    const { sender } = event;
    const label = this.#shown.get(sender) ?? this.#area.appendChild(document.createElement("span"));
    if (event.deleted) {
      label.remove();
      this.#shown.delete(sender);
      return;
    }
    this.#shown.set(sender, label);
    const { x, y } = event.json<{ x: number; y: number }>();
    const status = this.#client?.status;
    label.textContent = status?.state === "connected" && status.user === sender ? "you" : sender;
    label.style.left = `${100 * x}%`;
    label.style.top = `${100 * y}%`;
    label.style.background = `hsl(${Number.parseInt(sender.slice(-6), 36) % 360} 85% 72%)`;
  }

  #clear(): void {
    this.#shown.clear();
    this.#area.replaceChildren();
  }
}
