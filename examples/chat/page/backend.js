/**
 * Calls the chat's backend. The session is kept per tab, so two tabs can be two users.
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 */
export async function call(method, path, body) {
  const headers = { authorization: `Bearer ${sessionStorage.getItem("session")}` };
  const response = await fetch(`api/${path}`, { method, headers, body: JSON.stringify(body) });
  if (response.status === 401) {
    sessionStorage.clear();
    location.reload();
  }
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}
