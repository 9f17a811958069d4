import { find } from "../demo/dom.js";
import { type Api, messageOf } from "./api.js";
import { tag } from "./view.js";

/** Makes the test event's form work. */
export function attachPublisher(api: Api): void {
  const form = find<HTMLFormElement>("#publish");
  const [kind, output] = [find<HTMLSelectElement>("[name=kind]", form), find("output", form)];
  kind.addEventListener("change", () => {
    for (const name of ["category", "durable"]) {
      find<HTMLInputElement>(`[name=${name}]`, form).disabled = kind.value !== "user";
    }
  });
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    output.replaceChildren();
    try {
      const body = eventOf(new FormData(form));
      const { status, cursor } = await api.call<{ status: string; cursor?: string }>("POST", "v1/publish", body);
      const unheard = status === "offline" || status === "muted";
      output.replaceChildren(tag(unheard ? "brand" : "good", status), cursor ? ` cursor ${cursor}` : "");
    } catch (error) {
      output.replaceChildren(tag("bad", "failed"), ` ${messageOf(error)}`);
    }
  });
}

function eventOf(form: FormData): string {
  const field = (name: string) => String(form.get(name) ?? "") || undefined;
  const data = field("data") ?? "";
  try {
    JSON.parse(data);
  } catch {
    throw new Error('The data is not JSON. Text needs quotes, as in "hello".');
  }
  const fields = JSON.stringify({
    [String(form.get("kind"))]: field("to"),
    priority: field("priority"),
    key: field("key"),
    ttl: field("ttl"),
    category: field("category"),
    durable: form.has("durable") || undefined,
  });
  // The data goes as it was typed: encoding it again would round large numbers.
  return `${fields.slice(0, -1)},"data":${data}}`;
}
