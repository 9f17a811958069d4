/** @param {string} id */
export const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Users' words go into the page only as text.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} text
 */
export function make(tag, text) {
  const made = document.createElement(tag);
  made.textContent = text;
  return made;
}

/** @param {unknown} error */
export function showError(error) {
  element("error").textContent = error instanceof Error ? error.message : String(error);
}

/**
 * Gives `act` the text of a form's one field, and puts it back if that fails.
 * @param {string} id
 * @param {(text: string) => Promise<unknown>} act
 */
export function onSubmit(id, act) {
  const input = /** @type {HTMLInputElement} */ (element(id).querySelector("input"));
  element(id).onsubmit = (event) => {
    event.preventDefault();
    const text = input.value;
    input.value = "";
    showError("");
    act(text).catch((error) => {
      input.value ||= text;
      showError(error);
    });
  };
}
