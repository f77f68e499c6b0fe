// What a tool knows of its call, and can say about it.

import type { MessageInitShape } from "@bufbuild/protobuf";
import { durationMs } from "@bufbuild/protobuf/wkt";
import { type Capabilities, LOG_LEVELS, type LogLevel, type Question } from "./events.js";
import type { Answer, AttachRequestSchema, Invoke } from "./generated/toolgate/v1/provider_pb.js";
import type { MessageKind } from "./outbox.js";
import { errorFromWire, type Json, parse, stringify, ToolError } from "./results.js";

const MAX_PROGRESS_LENGTH = 1024;
const MAX_LOG_LENGTH = 8 << 10;
const MAX_ASK_BYTES = 8 << 20;
/** Reports that come faster than this wait, and only the newest is sent. */
const PROGRESS_INTERVAL_MS = 10;

/** @internal */
export type Outgoing = MessageInitShape<typeof AttachRequestSchema>["message"];

/** Who is calling, as the gateway established it. */
export interface Caller {
  subject: string;
  workspace: string;
  chatId: string;
  model: string;
}

/** The call that a handler is serving. Its members can be destructured. */
export class Context {
  /** Aborted once nobody waits for the call any more. */
  readonly signal: AbortSignal;
  /** This process's id among its replicas. */
  readonly instanceId: string;
  readonly #invoke: Invoke;
  readonly #send: (message: Outgoing, kind?: MessageKind) => void;
  readonly #over = new AbortController();
  readonly #asks = new Map<bigint, (answer: Answer) => void>();
  #lastAsk = 0n;
  #deadline: number;
  #waitingSince = 0;
  #progress?: Outgoing;
  #lastProgress = Number.NEGATIVE_INFINITY;

  /** @internal */
  constructor(
    invoke: Invoke,
    arrival: number,
    instanceId: string,
    send: (message: Outgoing, kind?: MessageKind) => void,
  ) {
    this.#invoke = invoke;
    this.#send = send;
    this.#deadline = arrival + (invoke.timeout ? durationMs(invoke.timeout) : 0);
    this.instanceId = instanceId;
    this.signal = this.#over.signal;
  }

  get caller(): Caller {
    const { subject = "", workspace = "", chatId = "", model = "" } = this.#invoke.caller ?? {};
    return { subject, workspace, chatId, model };
  }

  /** Which questions the caller can answer. */
  get capabilities(): Capabilities {
    return this.#invoke.capabilities ?? {};
  }

  /** The W3C `traceparent` to pass on, or nothing. */
  get traceparent(): string {
    return this.#invoke.traceparent;
  }

  get tracestate(): string {
    return this.#invoke.tracestate;
  }

  /** The `_meta` that the caller sent. */
  get meta(): Json {
    return parse(this.#invoke.metaJson);
  }

  /** Until the gateway cancels the call. It stands still during a question. */
  get timeLeftMs(): number {
    return Math.max(0, this.#deadline - (this.#asks.size ? this.#waitingSince : performance.now()));
  }

  /** The caller's own secret, which must be among the tool's `secrets`. */
  readonly secret = (name: string): string => {
    const value = this.#invoke.secrets?.values[name];
    if (typeof value === "string") return value;
    throw new Error(`the tool was not sent the secret "${name}"; name it in its secrets`);
  };

  /** Tells the caller how far the call has come. Under load only the newest report arrives. */
  readonly progress = (done: number, total?: number, message = ""): void => {
    const progress = { done, total, message: message.slice(0, MAX_PROGRESS_LENGTH) };
    const wasWaiting = this.#progress !== undefined;
    this.#progress = { case: "progress", value: { callId: this.#invoke.callId, progress } };
    if (performance.now() - this.#lastProgress >= PROGRESS_INTERVAL_MS) this.#flush();
    else if (!wasWaiting) setTimeout(() => this.#flush(), PROGRESS_INTERVAL_MS);
  };

  /** Sends the caller a log message, if it has asked for those of this level. */
  readonly log = (level: LogLevel, data: unknown): void => {
    const number = LOG_LEVELS.indexOf(level) + 1;
    const { callId } = this.#invoke;
    const wanted: number = this.#invoke.logLevel;
    if (number === 0) throw new TypeError(`"${level}" is no log level`);
    if (wanted === 0 || wanted > number || this.signal.aborted) return;
    let dataJson = stringify(data) || "null";
    if (dataJson.length > MAX_LOG_LENGTH)
      dataJson = stringify(`${dataJson.slice(0, MAX_LOG_LENGTH / 2)}…`);
    this.#send({ case: "log", value: { callId, log: { level: number, dataJson } } }, "report");
  };

  /** Asks the caller. One that cannot answer makes it throw MCP_INPUT_REQUIRED at once. */
  readonly ask = (question: Question, signal?: AbortSignal): Promise<Json> =>
    handled(this.#askAll({ answer: question }, signal).then((it) => it.answer));

  /** Asks up to 16 questions at once. `signal` withdraws them. */
  readonly askAll = <K extends string>(
    questions: Record<K, Question>,
    signal?: AbortSignal,
  ): Promise<Record<K, Json>> => handled(this.#askAll(questions, signal));

  async #askAll<K extends string>(
    questions: Record<K, Question>,
    signal?: AbortSignal,
  ): Promise<Record<K, Json>> {
    const requestsJson = stringify(questions);
    if (Buffer.byteLength(requestsJson) > MAX_ASK_BYTES) {
      throw new ToolError("QUESTION_FAILED", `A question may have ${MAX_ASK_BYTES} bytes.`);
    }
    const signals = signal ? [this.signal, signal] : [this.signal];
    for (const it of signals) it.throwIfAborted();
    const ask = { callId: this.#invoke.callId, askId: ++this.#lastAsk };
    if (this.#asks.size === 0) this.#waitingSince = performance.now();
    let withdraw = () => {};
    const answer = await new Promise<Answer | undefined>((resolve) => {
      withdraw = () => resolve(undefined);
      for (const it of signals) it.addEventListener("abort", withdraw);
      this.#asks.set(ask.askId, resolve);
      this.#flush();
      this.#send({ case: "ask", value: { ...ask, requestsJson } });
    });
    for (const it of signals) it.removeEventListener("abort", withdraw);
    this.#asks.delete(ask.askId);
    if (this.#asks.size === 0) this.#deadline += performance.now() - this.#waitingSince;
    if (!answer) {
      this.#send({ case: "ask", value: ask });
      throw signals.find((it) => it.aborted)?.reason;
    }
    if (answer.error) throw errorFromWire(answer.error);
    return parse(answer.responsesJson);
  }

  #flush(): void {
    if (!this.#progress || this.signal.aborted) return;
    const report = this.#progress;
    [this.#progress, this.#lastProgress] = [undefined, performance.now()];
    this.#send(report, "report");
  }

  /** @internal */
  takeAnswer(answer: Answer): void {
    this.#asks.get(answer.askId)?.(answer);
  }

  /** @internal */
  end(): void {
    this.#flush();
    this.#over.abort(CANCELLED);
  }
}

/** @internal */
export const CANCELLED = new ToolError("CANCELLED", "The call was cancelled.");

/** A question that nobody awaits any more fails with its call, which must not end the process. */
function handled<T>(promise: Promise<T>): Promise<T> {
  promise.catch(() => {});
  return promise;
}
