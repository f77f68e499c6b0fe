// gRPC on Node's HTTP/2. A library's channel would hide whether a request was ever sent.

import { once } from "node:events";
import http2 from "node:http2";
import { unescape } from "node:querystring";
import { readPem, type Target } from "./options.js";

const CONNECT_TIMEOUT_MS = 3000;
const READINESS_ATTEMPTS = 5;
/** A frozen gateway is given up after the interval and the timeout together. */
const KEEP_ALIVE_INTERVAL_MS = 5000;
const KEEP_ALIVE_TIMEOUT_MS = 10_000;
const WINDOW_BYTES = 4 << 20;
const PREFIX_BYTES = 5;
const STATUSES = `OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS
  PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED
  INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED`.split(/\s+/);
const REFUSALS = `INVALID_ARGUMENT OUT_OF_RANGE PERMISSION_DENIED UNAUTHENTICATED UNIMPLEMENTED
  NOT_FOUND ALREADY_EXISTS FAILED_PRECONDITION`.split(/\s+/);

export class RpcError extends Error {
  constructor(
    message: string,
    /** Only "lost" leaves open whether the gateway has acted on the request. */
    readonly kind: "unsent" | "refused" | "lost",
    readonly status = "UNAVAILABLE",
  ) {
    super(message);
  }
}

export function framed(message: Uint8Array): Buffer {
  const prefix = Buffer.alloc(PREFIX_BYTES);
  prefix.writeUInt32BE(message.length, 1);
  return Buffer.concat([prefix, message]);
}

/** One connection, to a gateway that was ready when it opened. It does not reconnect. */
export class Connection {
  readonly #session: http2.ClientHttp2Session;
  #streams = 0;
  #failure?: Error;

  private constructor({ url, files }: Target) {
    const session = http2.connect(url, {
      ca: readPem(files.ca),
      cert: readPem(files.cert),
      key: readPem(files.key),
      settings: { initialWindowSize: WINDOW_BYTES },
      // In megabytes. Beyond it Node fails streams, and one result can be larger than its default.
      maxSessionMemory: 1 << 20,
    });
    this.#session = session;
    session.on("error", (error: Error) => {
      this.#failure = error;
    });
    session.on("connect", () => session.setLocalWindowSize(WINDOW_BYTES));
    const pinging = setInterval(() => this.#ping(), KEEP_ALIVE_INTERVAL_MS).unref();
    session.on("close", () => clearInterval(pinging));
  }

  static async open(target: Target): Promise<Connection> {
    // Behind a load balancer, the next connection may reach a node that is ready.
    for (let attempt = 0; attempt < READINESS_ATTEMPTS; attempt++) {
      const connection = new Connection(target);
      const late = () => connection.destroy(`no answer within ${CONNECT_TIMEOUT_MS / 1000} s`);
      const timer = setTimeout(late, CONNECT_TIMEOUT_MS);
      try {
        await once(connection.#session, "connect");
        const check = connection.request("/grpc.health.v1.Health/Check", {});
        check.end(framed(new Uint8Array()));
        for await (const it of connection.responses(check)) {
          if (it.toString("hex") === "0801") return connection;
        }
      } catch (error) {
        connection.destroy();
        throw error;
      } finally {
        clearTimeout(timer);
      }
      connection.destroy();
    }
    throw new Error("it is stopping, or has not joined its cluster");
  }

  /** One that was asked to move still carries its running calls. */
  get isClosed(): boolean {
    return this.#session.closed || this.#session.destroyed;
  }

  destroy(why = "it was closed"): void {
    this.#session.destroy(new Error(why));
  }

  #ping(): void {
    if (this.#streams === 0 || this.#session.destroyed) return;
    // After a turn of the loop, since a program that was blocked has not read the answer yet.
    let isAnswered = false;
    const check = () => isAnswered || this.destroy("it answers no ping");
    const timer = setTimeout(() => setImmediate(check), KEEP_ALIVE_TIMEOUT_MS).unref();
    this.#session.ping(() => {
      isAnswered = true;
      clearTimeout(timer);
    });
  }

  request(path: string, headers: Record<string, string>): http2.ClientHttp2Stream {
    if (this.isClosed) throw new RpcError("its connection closed", "unsent");
    const stream = this.#session.request({
      ":method": "POST",
      ":path": path,
      "content-type": "application/grpc",
      te: "trailers",
      ...headers,
      [http2.sensitiveHeaders]: ["authorization"],
    });
    // An idle connection does not keep the program alive.
    if (this.#streams++ === 0) this.#session.ref();
    stream.on("close", () => --this.#streams === 0 && this.#session.unref());
    return stream.on("error", () => {});
  }

  /** Start on it at once. Leaving it early cancels the request. */
  async *responses(
    stream: http2.ClientHttp2Stream,
    onBytes?: () => void,
  ): AsyncGenerator<Buffer, void> {
    let headers: http2.IncomingHttpHeaders = {};
    let cause = "its connection closed";
    stream.once("response", (it) => (headers = it));
    stream.once("trailers", (it: http2.IncomingHttpHeaders) => (headers = it));
    let [chunks, size, wanted]: [Buffer[], number, number] = [[], 0, PREFIX_BYTES];
    try {
      for await (const chunk of stream.iterator({
        destroyOnReturn: false,
      }) as AsyncIterable<Buffer>) {
        onBytes?.();
        if (!headers["content-type"]?.startsWith("application/grpc") && ":status" in headers) break;
        chunks.push(chunk);
        size += chunk.length;
        if (size < wanted) continue;
        let rest = Buffer.concat(chunks);
        const end = () => PREFIX_BYTES + (rest.length < PREFIX_BYTES ? 0 : rest.readUInt32BE(1));
        for (wanted = end(); rest.length >= wanted; wanted = end()) {
          yield rest.subarray(PREFIX_BYTES, wanted);
          rest = rest.subarray(wanted);
        }
        [chunks, size] = [[rest], rest.length];
      }
    } catch (error) {
      cause = (error as Error).message;
    } finally {
      if (!stream.closed && !stream.readableEnded) stream.close(http2.constants.NGHTTP2_CANCEL);
    }
    if (headers["grpc-status"] !== "0") throw this.#failureOf(stream, headers, cause);
  }

  #failureOf(
    stream: http2.ClientHttp2Stream,
    headers: http2.IncomingHttpHeaders,
    cause: string,
  ): RpcError {
    const status = STATUSES[Number(headers["grpc-status"])];
    if (status) {
      const isLimited = status === "RESOURCE_EXHAUSTED" && "retry-after" in headers;
      const message = unescape(String(headers["grpc-message"] ?? status));
      return new RpcError(
        message,
        isLimited || REFUSALS.includes(status) ? "refused" : "lost",
        status,
      );
    }
    if (":status" in headers && Number(headers[":status"]) !== 200) {
      return new RpcError(`it answered with HTTP ${String(headers[":status"])}`, "lost");
    }
    // HTTP/2's promise that a request was not looked at. Node gives it for a GOAWAY too.
    const isUnsent = stream.rstCode === http2.constants.NGHTTP2_REFUSED_STREAM;
    return new RpcError(this.#failure?.message ?? cause, isUnsent ? "unsent" : "lost");
  }
}
