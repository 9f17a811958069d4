// A network between a browser and a node, on loopback, that a test can break.
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { connect, createServer } from "node:net";

const HOST = "127.0.0.1";

export class Relay {
  dropUdp = false;
  #udp = createSocket("udp4");
  #tcp = createServer({ noDelay: true });
  #upstreams = new Map();
  #silenced = new Set();
  #sockets = new Set();
  #held;

  static async start(port) {
    const relay = new Relay();
    relay.#udp.on("message", (packet, from) => relay.#relayPacket(packet, from.port, port)).bind(0, HOST);
    relay.#tcp.on("connection", (socket) => relay.#relayStream(socket, port)).listen(0, HOST);
    await Promise.all([once(relay.#udp, "listening"), once(relay.#tcp, "listening")]);
    return relay;
  }

  /** The node's endpoint, as reached through this relay. */
  endpoint({ cert_hashes }) {
    const websocket_url = `ws://${HOST}:${this.#tcp.address().port}/buzz`;
    return { url: `https://${HOST}:${this.#udp.address().port}`, websocket_url, cert_hashes };
  }

  /** Delays all traffic until `release`. */
  hold() {
    this.#held ??= [];
  }

  release() {
    const held = this.#held ?? [];
    this.#held = undefined;
    for (const deliver of held) deliver();
  }

  /** Today's connections carry nothing more, and neither end is told. New ones work. */
  silence() {
    for (const path of [...this.#upstreams.values(), ...this.#sockets]) this.#silenced.add(path);
  }

  resetTcp() {
    for (const socket of this.#sockets) socket.destroy();
  }

  close() {
    this.silence();
    this.resetTcp();
    for (const socket of [this.#udp, this.#tcp, ...this.#upstreams.values()]) socket.close();
  }

  #pass(path, deliver) {
    if (this.#held) this.#held.push(() => this.#pass(path, deliver));
    else if (!this.#silenced.has(path)) deliver();
  }

  #relayPacket(packet, from, to) {
    if (this.dropUdp) return;
    if (!this.#upstreams.has(from)) {
      const socket = createSocket("udp4").bind(0, HOST);
      socket.on("message", (reply) => this.#pass(socket, () => this.#udp.send(reply, from, HOST)));
      this.#upstreams.set(from, socket);
    }
    const upstream = this.#upstreams.get(from);
    this.#pass(upstream, () => upstream.send(packet, to, HOST));
  }

  #relayStream(browser, port) {
    const node = connect({ port, host: HOST, noDelay: true });
    const forward = (from, to) => {
      this.#sockets.add(from);
      from.on("data", (bytes) => this.#pass(from, () => to.write(bytes)));
      from.on("error", () => {}); // "close" follows
      from.on("close", () => this.#pass(from, () => this.#sockets.delete(from) && to.end()));
    };
    forward(browser, node);
    forward(node, browser);
  }
}
