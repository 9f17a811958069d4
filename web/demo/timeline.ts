import type { Client, Post } from "../src/index.js";
import { find, row } from "./dom.js";

const SHOWN = 6;

/** The guest's home timeline: a page of it, kept up to date by live posts. */
export class Timeline {
  readonly #list = find("#timeline ul");
  readonly #problem = find("#timeline output");
  readonly #bots = Array.from(document.querySelectorAll<HTMLInputElement>("#timeline [type=checkbox]"));
  #client: Client | undefined;
  #posts: Post<string>[] = [];

  constructor() {
    for (const bot of this.#bots) bot.addEventListener("change", () => this.#try(this.#follow(bot)));
    const text = find<HTMLInputElement>("#timeline [type=text]");
    find("#timeline form").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#try(this.#ask("POST", "posts", text.value));
      text.value = "";
    });
  }

  attach(client: Client): void {
    this.#client = client;
    this.#show([]);
    const subscription = client.watchTimeline<string>({
      onPost: (post) => this.#show([post, ...this.#posts]),
      onDelete: () => this.#try(this.#load()),
      onGap: () => this.#try(this.#load()),
    });
    const stop = client.onState(({ state }) => {
      if (state !== "connected") return;
      stop();
      this.#try(subscription.ready.then(() => Promise.all(this.#bots.map((bot) => this.#follow(bot)))));
    });
  }

  async #follow(bot: HTMLInputElement): Promise<void> {
    await this.#ask(bot.checked ? "PUT" : "DELETE", `following/${bot.value}`, null);
    await this.#load();
  }

  async #ask(method: string, path: string, body: string | null): Promise<void> {
    const status = this.#client?.status;
    if (status?.state !== "connected") throw new Error("the page is offline");
    const response = await fetch(`users/${status.user}/${path}`, { method, body });
    if (!response.ok) throw new Error(await response.text());
  }

  /** Live posts may overtake the page, so those that came meanwhile are kept. */
  async #load(): Promise<void> {
    const before = this.#posts;
    const page = await this.#client?.timeline<string>({ limit: SHOWN });
    const newest = page?.posts[0]?.id ?? "";
    const meanwhile = this.#posts.filter((post) => post.id > newest && !before.includes(post));
    this.#show([...meanwhile, ...(page?.posts ?? [])]);
  }

  #show(posts: Post<string>[]): void {
    this.#posts = posts.filter((post, i) => posts.findIndex(({ id }) => id === post.id) === i).slice(0, SHOWN);
    this.#list.replaceChildren(...this.#posts.map((post) => row(post.data, post.author)));
  }

  #try(work: Promise<unknown>): Promise<void> {
    const report = (problem: string) => {
      this.#problem.textContent = problem;
    };
    return work.then(
      () => report(""),
      (error) => report(String(error)),
    );
  }
}
