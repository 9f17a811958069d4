// Runs real buzz processes. `npm test` builds the binary, and the examples, first.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

export const built = (name) => fileURLToPath(new URL(`../../web/node_modules/.cache/${name}`, import.meta.url));

const BINARY = built("buzz");
export const API_KEY = "the-api-key-of-a-throwaway-test-node";
const env = { ...process.env, BUZZ_API_KEY: API_KEY };
const run = promisify(execFile);

/** Starts buzz or another program, and waits until its output matches `pattern`. */
export async function startProcess(args, pattern, program = BINARY, options = {}) {
  const child = spawn(program, args, { env, ...options });
  const exited = once(child, "exit");
  let output = "";
  const match = await new Promise((resolve, reject) => {
    const read = (text) => {
      output += text;
      if (pattern.test(output)) resolve(pattern.exec(output));
    };
    child.stdout.on("data", read);
    child.stderr.on("data", read);
    exited.then(() => reject(new Error(`${program} exited: ${output}`)), reject);
  });
  return { match, child, output: () => output, stop: (signal = "SIGKILL") => child.kill(signal) && exited };
}

export class Node {
  #flags;
  #data;
  #process;
  port = 0;

  static async start(...flags) {
    const node = new Node();
    node.#flags = flags;
    node.#data = await mkdtemp(join(tmpdir(), "buzz-"));
    await node.#serve();
    return node;
  }

  async #serve() {
    const listen = [`--listen=127.0.0.1:${this.port}`, "--api-listen=127.0.0.1:0", "--plain-tcp"];
    this.#process = await startProcess(
      ["serve", `--data=${this.#data}`, ...listen, ...this.#flags],
      /msg=listening.* clients=\S+:(\d+).* api=(?:http:\/\/)?(\S+)\s/,
    );
    this.port = Number(this.#process.match[1]);
    this.api = `http://${this.#process.match[2]}`;
  }

  /** With `wipe`, the node comes back with another certificate and token secret. */
  async restart(signal, { wipe = false } = {}) {
    await this.#process.stop(signal);
    if (wipe) await rm(this.#data, { recursive: true });
    await this.#serve();
  }

  async stop() {
    await this.#process.stop();
    await rm(this.#data, { recursive: true, force: true });
  }

  async call(method, path, body) {
    const headers = { authorization: `Bearer ${API_KEY}`, "content-type": "application/json" };
    const response = await fetch(this.api + path, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    if (!response.ok) throw new Error(`${path}: ${text}`);
    return text && JSON.parse(text);
  }

  publish(events) {
    return this.call("POST", "/v1/publish", events);
  }

  curl(json) {
    const headers = ["-H", `Authorization: Bearer ${API_KEY}`, "-H", "Content-Type: application/json"];
    return run("curl", ["-fsS", "--noproxy", "*", ...headers, "-d", json, `${this.api}/v1/publish`]);
  }

  /** Publishes through the Go SDK. */
  pub(topic, data) {
    return run(BINARY, ["pub", `--api=${this.api}`, `--data=${this.#data}`, topic, data], { env });
  }
}
