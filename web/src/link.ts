import { BuzzError } from "./errors.js";
import { MAIN_LANE } from "./frames.js";
import type { Endpoint, Transport } from "./types.js";

export interface Receiver {
  /** The next bytes of a lane's stream. */
  data(lane: number, chunk: Uint8Array): void;
  lost(cause: unknown): void;
}

/** An open connection of either transport. Aborting the signal that opened it closes it. */
export interface Link {
  readonly transport: Transport;
  listen(receiver: Receiver): void;
  /** Writes whole frames to the main stream. */
  send(bytes: Uint8Array<ArrayBuffer>): void;
}

export async function openWebTransport(endpoint: Endpoint, signal: AbortSignal): Promise<Link> {
  const hashes = endpoint.cert_hashes?.map((hex) => ({
    algorithm: "sha-256",
    value: Uint8Array.from(hex.match(/../g) ?? [], (pair) => Number.parseInt(pair, 16)),
  }));
  const url = `${endpoint.url.replace(/\/$/, "")}/buzz`;
  const session = new WebTransport(url, hashes?.length ? { serverCertificateHashes: hashes } : {});
  const closed = session.closed.then(
    () => "the server closed it",
    (cause: unknown) => cause,
  );
  signal.addEventListener("abort", () => session.close());
  await session.ready;
  const main = await session.createBidirectionalStream();
  const writer = main.writable.getWriter();
  return {
    transport: "webtransport",
    listen(receiver) {
      const lost = (cause: unknown) => receiver.lost(cause);
      const accept = (stream: ReadableStream<Uint8Array>) => void readLane(stream, receiver).catch(lost);
      void closed.then(lost);
      readAll(main.readable, (chunk: Uint8Array) => receiver.data(MAIN_LANE, chunk)).then(
        () => lost("the server ended it"),
        lost,
      );
      readAll(session.incomingUnidirectionalStreams, accept).catch(lost);
    },
    // A failed write also fails the reads, which report it after any close frame that they still hold.
    send: (bytes) => void writer.write(bytes).catch(() => {}),
  };
}

async function readAll<T>(stream: ReadableStream<T>, take: (value: T) => void): Promise<void> {
  const reader = stream.getReader();
  for (let next = await reader.read(); !next.done; next = await reader.read()) take(next.value);
}

function readLane(stream: ReadableStream<Uint8Array>, receiver: Receiver): Promise<void> {
  let lane: number | undefined;
  return readAll(stream, (chunk) => {
    const skip = lane === undefined ? 1 : 0;
    lane ??= chunk[0];
    if (lane !== undefined) receiver.data(lane, chunk.subarray(skip));
  });
}

export function openWebSocket(endpoint: Endpoint, signal: AbortSignal): Promise<Link> {
  return new Promise((resolve, reject) => {
    if (!endpoint.websocket_url) throw new BuzzError("unreachable", `${endpoint.url} has no websocket_url`);
    const socket = new WebSocket(endpoint.websocket_url);
    socket.binaryType = "arraybuffer";
    signal.addEventListener("abort", () => socket.close());
    socket.onclose = () => reject(new Error("the connection was refused, or its certificate is not trusted"));
    socket.onopen = () =>
      resolve({
        transport: "websocket",
        listen(receiver) {
          socket.onclose = ({ code }) => receiver.lost(`WebSocket code ${code}`);
          socket.onmessage = ({ data }) => {
            const message = new Uint8Array(data);
            if (message.length > 0) receiver.data(message[0] as number, message.subarray(1));
          };
        },
        send: (bytes) => void (socket.readyState === WebSocket.OPEN && socket.send(bytes)),
      });
  });
}
