// One Attach stream, from Hello to its end.

import { setImmediate as nextTurn } from "node:timers/promises";
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { durationMs } from "@bufbuild/protobuf/wkt";
import { CANCELLED, Context, type Outgoing } from "./context.js";
import * as wire from "./generated/toolgate/v1/provider_pb.js";
import { LARGE_BYTES, LargeResults } from "./large-results.js";
import type { Target } from "./options.js";
import { type Bundle, EMPTY, type Logger, Registration } from "./registration.js";
import type { MessageKind } from "./outbox.js";
import { Declined, misleads, resultToWire, summary, ToolError, ToolResult } from "./results.js";
import type { Send, Streams } from "./streams.js";

const REOFFER_INTERVAL_MS = 30_000;
/** The least time that the gateway gets to read our last results after a drain. */
const CLOSE_TIMEOUT_MS = 10_000;
/** Of a CallFinished, around its result. */
const ENVELOPE_BYTES = 32;
const PIECE_BYTES = 64 << 10;

/** What all sessions of a provider have in common. */
export interface Shared {
  hello: wire.Hello;
  headers: Record<string, string>;
  streams: Streams;
  log: Logger;
  drainLimitMs: number;
  bundles(): Map<string, Bundle>;
  problem(): string;
  /** Why each address last failed, so that a long outage is one line of log. */
  lastErrors: Map<string, string>;
}

class Flag {
  isSet = false;
  set = () => {};
  readonly wait = new Promise<void>((resolve) => {
    this.set = () => {
      this.isSet = true;
      resolve();
    };
  });
}

const encode = (message: Outgoing) =>
  toBinary(wire.AttachRequestSchema, create(wire.AttachRequestSchema, { message }));

export class Session {
  /** Every bundle has a status. */
  readonly registered = new Flag();
  readonly askedToMove = new Flag();
  readonly ended = new Flag();
  isRetiring = false;
  readonly #command: Send;
  readonly #registrations = new Map<string, Registration>();
  readonly #calls = new Map<bigint, Context>();
  readonly #large = new LargeResults((whole) => this.#sendLarge(whole));
  readonly #reoffering = setInterval(() => this.#reoffer(), REOFFER_INTERVAL_MS);
  #welcome?: wire.Welcome;
  #problem = "";
  #isDrained = false;

  constructor(
    readonly shared: Shared,
    readonly target: Target,
  ) {
    this.#command = shared.streams.add((it, arrival) =>
      typeof it === "string" ? this.#end(it) : this.#receive(it, arrival),
    );
    this.#command({ kind: "open", target, headers: shared.headers });
    this.send({ case: "hello", value: shared.hello });
    this.offerChanges();
  }

  get activeBundles(): number {
    return [...this.#registrations.values()].filter((it) => it.isActive).length;
  }

  readonly send = (message: Outgoing, kind: MessageKind = "message"): void => {
    if (message && !this.ended.isSet) this.#command({ kind, bytes: encode(message) });
  };

  offerChanges(): void {
    if (this.isRetiring) return;
    const wanted = this.shared.bundles();
    for (const name of new Set([...this.#registrations.keys(), ...wanted.keys()])) {
      const it =
        this.#registrations.get(name) ?? new Registration(name, this.target.url, this.shared.log);
      const bundle = wanted.get(name) ?? EMPTY;
      this.#registrations.set(name, it);
      if (!it.isWanted(bundle)) this.send(it.offer(bundle));
    }
    if (this.#problem !== this.shared.problem()) {
      this.#problem = this.shared.problem();
      this.send({ case: "problem", value: { text: this.#problem } });
    }
  }

  #reoffer(): void {
    for (const it of this.#registrations.values()) {
      if (it.isIncomplete && !this.isRetiring) this.send(it.offer(it.wanted));
    }
  }

  /** Withdraws its tools, and ends once its calls have. */
  retire(): void {
    if (this.isRetiring) return;
    this.isRetiring = true;
    if (this.#welcome) this.send({ case: "drain", value: {} });
    else this.#command({ kind: "end" });
  }

  #end(why: string): void {
    const { url } = this.target;
    const { log, lastErrors } = this.shared;
    this.ended.set();
    clearInterval(this.#reoffering);
    for (const it of this.#calls.values()) it.end();
    this.#large.waiting.clear();
    if (this.isRetiring) {
      if (this.#welcome) log.info(`left the gateway at ${url}`);
    } else if (lastErrors.get(url) !== why) {
      lastErrors.set(url, why);
      log.warn(
        `${this.#welcome ? "lost" : "cannot attach to"} the gateway at ${url} (${why}); will keep trying`,
      );
    }
  }

  #receive(bytes: Uint8Array, arrival: number): void {
    if (bytes.length === 0) {
      this.#large.noteSent();
      return this.#closeIfDone();
    }
    const { message } = fromBinary(wire.AttachResponseSchema, bytes);
    switch (message.case) {
      case "invoke":
        return void this.#answer(message.value, arrival);
      case "cancel":
        return this.#cancel(message.value.callId);
      case "answer":
        return this.#calls.get(message.value.callId)?.takeAnswer(message.value);
      case "welcome":
        this.#welcome = message.value;
        if (message.value.silenceLimit) {
          this.#command({ kind: "silenceLimit", ms: durationMs(message.value.silenceLimit) });
        }
        return this.#noteRegistered();
      case "bundleStatus": {
        const smaller = this.#registrations.get(message.value.bundle)?.takeStatus(message.value);
        if (!this.isRetiring) this.send(smaller);
        return this.#noteRegistered();
      }
      case "goAway":
        return this.askedToMove.set();
      case "reoffer":
        return this.#reoffer();
      case "drained":
        this.#isDrained = true;
        return this.#closeIfDone();
    }
  }

  #cancel(callId: bigint): void {
    this.#calls.get(callId)?.end();
    if (!this.#large.waiting.delete(callId)) return;
    const result = resultToWire(new ToolResult({ error: CANCELLED }));
    this.send({ case: "finished", value: { callId, result } });
    this.#closeIfDone();
  }

  #noteRegistered(): void {
    if ([...this.#registrations.values()].some((it) => it.unanswered.length > 0)) return;
    this.shared.lastErrors.clear();
    this.registered.set();
  }

  #closeIfDone(): void {
    if (!this.#isDrained || this.#calls.size > 0 || this.#large.waiting.size > 0) return;
    // The gateway ends its side once it has read all of ours.
    this.#command({ kind: "finish" });
    const limit = Math.max(CLOSE_TIMEOUT_MS, this.shared.drainLimitMs);
    setTimeout(() => this.#command({ kind: "end" }), limit).unref();
  }

  async #answer(invoke: wire.Invoke, arrival: number): Promise<void> {
    const { callId } = invoke;
    const context = new Context(invoke, arrival, this.shared.hello.instanceId, this.send);
    const finished = (result: ToolResult, notStarted = false) =>
      encode({ case: "finished", value: { callId, result: resultToWire(result), notStarted } });
    this.#calls.set(callId, context);
    let bytes: Uint8Array;
    try {
      bytes = finished(await this.#resultOf(invoke, context));
      if (context.signal.aborted && bytes.length > LARGE_BYTES) throw CANCELLED;
      const limit = Number(this.#welcome?.maxResultBytes);
      if (bytes.length - ENVELOPE_BYTES > limit) {
        const problem = `The call ran, but its result of ${bytes.length} bytes is over the limit of ${limit}.`;
        throw new ToolError("RESULT_TOO_LARGE", `${problem} Ask for less at a time.`);
      }
    } catch (thrown) {
      const error = this.#forCaller(thrown, invoke, context);
      bytes = finished(new ToolResult({ error }), error instanceof Declined);
    }
    context.end();
    this.#calls.delete(callId);
    if (bytes.length > LARGE_BYTES) this.#large.add(callId, bytes);
    else this.#command({ kind: "message", bytes });
    this.#closeIfDone();
  }

  #sendLarge(bytes: Uint8Array): void {
    if (this.#welcome?.takesPieces) {
      for (let at = 0; at < bytes.length; at += PIECE_BYTES) {
        const data = bytes.subarray(at, at + PIECE_BYTES);
        this.send({ case: "piece", value: { messageBytes: BigInt(bytes.length), data } }, "large");
      }
    } else {
      this.#command({ kind: "large", bytes });
    }
    this.#command({ kind: "large", bytes: new Uint8Array() });
  }

  async #resultOf(invoke: wire.Invoke, context: Context): Promise<ToolResult> {
    // Now, since a later status may replace them.
    const bundles = Array.from(this.#registrations.values(), (it) => it.accepted);
    // It may have waited behind a handler that blocked, and its Cancel may be next.
    await nextTurn();
    if (context.signal.aborted || context.timeLeftMs === 0) throw CANCELLED;
    for (const accepted of bundles) {
      const tool = accepted.tools.get(invoke.tool);
      if (invoke.method === wire.Method.UNSPECIFIED) {
        if (tool) return tool.run(invoke.argumentsJson, context);
      } else if (invoke.method in wire.Method && accepted.extras) {
        return new ToolResult({ structured: await accepted.extras.serve(invoke, context) });
      }
    }
    throw new Declined("The provider has no such tool. The call did not run.");
  }

  #forCaller(thrown: unknown, invoke: wire.Invoke, context: Context): ToolError {
    if (thrown instanceof ToolError && typeof thrown.message === "string" && !misleads(thrown))
      return thrown;
    if (context.signal.aborted) return CANCELLED;
    this.shared.log.error(`${JSON.stringify(invoke.tool)} has failed:`, thrown);
    const cause = summary(thrown);
    return new ToolError(
      "PROVIDER_PANIC",
      `The tool failed, and may have done part of its work: ${cause}`,
    );
  }
}
