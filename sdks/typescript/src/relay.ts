// The worker thread that holds a provider's streams, and passes their messages on.
//
// A tool can block the main thread, as `execSync` does. The gateway would then hear no Pong, and
// drop the provider.

import type { ClientHttp2Stream } from "node:http2";
import { parentPort, workerData } from "node:worker_threads";
import { Connection, framed } from "./grpc.js";
import type { Target } from "./options.js";
import { type MessageKind, Outbox } from "./outbox.js";

export type Command =
  | { kind: "open"; target: Target; headers: Record<string, string> }
  | { kind: MessageKind; bytes: Uint8Array }
  | { kind: "silenceLimit"; ms: number }
  | { kind: "finish" | "end" };
/** A message, or why the stream has ended. The time is that of `process.hrtime`, which threads share. */
export type Report = [stream: number, what: Uint8Array | string, arrival: bigint];

const [PING, PONG] = [Buffer.of(0x2a, 0), Buffer.of(0x32, 0)];
const WELCOME_TIMEOUT_MS = 6000;
const TICK_MS = 100;
/** A provider that leaves more unread is stuck, and loses its stream. */
const MAX_UNREAD_BYTES = 256 << 20;

const streams = new Map<number, Stream>();
/** The main thread subtracts what it reads. */
const unreadBytes = workerData as Int32Array;

function tell(stream: number, what: Report[1]): void {
  Atomics.add(unreadBytes, 0, what.length);
  parentPort?.postMessage([stream, what, process.hrtime.bigint()]);
}

class Stream {
  #connection?: Connection;
  #call?: ClientHttp2Stream;
  #silenceLimit = WELCOME_TIMEOUT_MS;
  #lastHeard = performance.now();
  #lastPong = performance.now();
  readonly #unsent = new Outbox();
  #state: "open" | "finish" | "end" = "open";

  constructor(readonly number: number) {}

  /** Returns why it has ended. */
  async run(target: Target, headers: Record<string, string>): Promise<string> {
    const checking = setInterval(() => this.#check(), TICK_MS);
    try {
      const connection = await Connection.open(target);
      this.#connection = connection;
      if (this.#state === "end") return "it was closed";
      this.#lastHeard = this.#lastPong = performance.now();
      this.#call = connection.request("/toolgate.v1.ProviderService/Attach", headers);
      this.#call.on("drain", () => this.#flush());
      this.#flush();
      const onBytes = () => (this.#lastHeard = performance.now());
      for await (const message of connection.responses(this.#call, onBytes)) {
        if (message.equals(PING)) this.#pong();
        // A copy, or all of the buffer that it lies in would be sent.
        else if (message.length > 0) tell(this.number, new Uint8Array(message));
      }
      return "it closed the stream";
    } catch (error) {
      return (error as Error).message || String((error as { code?: string }).code);
    } finally {
      clearInterval(checking);
      this.#connection?.destroy();
    }
  }

  take(command: Command): void {
    if (command.kind === "silenceLimit") {
      this.#silenceLimit = command.ms;
    } else if (command.kind === "finish" || command.kind === "end") {
      this.#state = command.kind;
    } else if ("bytes" in command) {
      this.#unsent.put(command.kind, command.bytes);
    }
    if (this.#state === "end") this.#connection?.destroy();
    else this.#flush();
  }

  #flush(): void {
    while (this.#call?.writable && !this.#call.writableNeedDrain) {
      const next = this.#unsent.take();
      if (next?.length === 0) tell(this.number, next);
      else if (next) this.#call.write(framed(next));
      else if (this.#state === "finish") this.#call.end();
      else break;
    }
  }

  #pong(): void {
    this.#lastPong = performance.now();
    if (!this.#unsent.hasSmall) this.take({ kind: "message", bytes: PONG });
  }

  #check(): void {
    if (!this.#call) return;
    if (performance.now() - this.#lastHeard > this.#silenceLimit) {
      this.#connection?.destroy(`silent for ${this.#silenceLimit / 1000} s`);
    } else if (Atomics.load(unreadBytes, 0) > MAX_UNREAD_BYTES) {
      this.#connection?.destroy("a tool has blocked the main thread for too many calls");
    } else if (performance.now() - this.#lastPong > this.#silenceLimit / 2) {
      // A Ping can be stuck behind a large Invoke.
      this.#pong();
    }
  }
}

parentPort?.on("message", ([number, command]: [number, Command]) => {
  if (command.kind !== "open") return streams.get(number)?.take(command);
  const stream = new Stream(number);
  streams.set(number, stream);
  void stream.run(command.target, command.headers).then((why) => {
    streams.delete(number);
    tell(number, why);
  });
});
