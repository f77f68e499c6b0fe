// Lists and calls a gateway's tools.

import type { DescMethod, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { Channel } from "./channel.js";
import {
  type Capabilities,
  LOG_LEVELS,
  type Log,
  type LogLevel,
  type Progress,
  type Question,
} from "./events.js";
import { ToolService, type Question as WireQuestion } from "./generated/toolgate/v1/caller_pb.js";
import { ContextService, ItemKind } from "./generated/toolgate/v1/context_pb.js";
import type { Tool } from "./generated/toolgate/v1/tool_pb.js";
import { RpcError } from "./grpc.js";
import { type ConnectionOptions, header, resolve, variable } from "./options.js";
import {
  GatewayError,
  type Json,
  parse,
  resultFromWire,
  stringify,
  summary,
  ToolError,
  ToolResult,
} from "./results.js";

/** The gateway answers a deadline itself. This is how long the client waits for that answer. */
const DEADLINE_SLACK_MS = 1000;
/** The `grpc-timeout` header has eight digits. */
const MAX_TIMEOUT_MS = 99_999_999;
const [tools, context] = [ToolService.method, ContextService.method];

/** Who is calling. Each that is not given comes from its variable, such as TOOLGATE_CHAT. */
export interface Identity extends ConnectionOptions {
  workspace?: string;
  chat?: string;
  model?: string;
  mode?: "direct" | "code" | "search";
  allow?: readonly string[];
  deny?: readonly string[];
}

/** A tool as a model is shown it. */
export interface ToolDefinition {
  name: string;
  title: string;
  description: string;
  inputSchema: Json;
  outputSchema?: Json;
  hints: { readOnly?: boolean; idempotent?: boolean; destructive?: boolean; openWorld?: boolean };
  digest: string;
}

/** A list has changed, or a resource has been updated. */
export type ContextChange = { kind: "prompts" | "resources" } | { kind: "updated"; uri: string };

export interface CallOptions {
  /** If the tool's own limit does not come first. */
  timeoutMs?: number;
  /** Cancels the call, which then throws its reason. It may have run. */
  signal?: AbortSignal;
  meta?: Json;
  /** Gives TOOL_CHANGED unless the tool still has this digest. */
  expectDigest?: string;
  traceparent?: string;
  tracestate?: string;
  onProgress?: (progress: Progress) => unknown;
  onLog?: (log: Log) => unknown;
  /** The least that `onLog` is given. By default, info. */
  logLevel?: LogLevel;
  /** Gives the result of the question's method. The signal says that none is needed any more. */
  onQuestion?: (question: Question, signal: AbortSignal) => Json | Promise<Json>;
  /** What `onQuestion` can answer. By default, forms. */
  capabilities?: Capabilities;
}

const asGatewayError = (it: unknown) =>
  it instanceof RpcError ? new GatewayError(it.message, it.status) : it;

/** A caller's connection. It opens again when a request needs it, and never repeats a call. */
export class Client {
  readonly #channel: Channel;

  constructor(identity: Identity | string = {}) {
    const given = typeof identity === "string" ? { gateway: identity } : identity;
    const { targets, headers } = resolve(given);
    for (const name of ["workspace", "chat", "model", "mode", "allow", "deny"] as const) {
      Object.assign(
        headers,
        header(`toolgate-${name}`, (given[name] ?? variable(name))?.toString()),
      );
    }
    this.#channel = new Channel(targets, headers);
  }

  /** Cuts its running requests off. An idle client keeps no program alive without this. */
  close(): void {
    this.#channel.close();
  }

  /**
   * Makes a call, at most once. A failure is the result's `error`, whose `mayHaveRun` says what
   * became of the call.
   *
   * @throws GatewayError The call did not run.
   */
  async call(tool: string, args: Json = {}, options: CallOptions = {}): Promise<ToolResult> {
    const { timeoutMs, signal } = options;
    const limit =
      timeoutMs === undefined
        ? undefined
        : Math.min(Math.max(Math.ceil(timeoutMs), 1), MAX_TIMEOUT_MS);
    const headers = {
      ...header("traceparent", options.traceparent || undefined),
      ...header("tracestate", options.tracestate || undefined),
      ...header("grpc-timeout", limit ? `${limit}m` : undefined),
    };
    const late = new RpcError("its deadline has passed", "lost", "DEADLINE_EXCEEDED");
    const ending = new AbortController();
    const timer = limit
      ? setTimeout(() => ending.abort(late), limit + DEADLINE_SLACK_MS)
      : undefined;
    const cancel = () => ending.abort(signal?.reason);
    signal?.addEventListener("abort", cancel);
    try {
      signal?.throwIfAborted();
      return await this.#exchange(tool, args, options, { headers, signal: ending.signal });
    } catch (error) {
      if (!(error instanceof RpcError) || error.kind !== "lost") throw asGatewayError(error);
      const lost = `The call was sent, and its answer is lost (${error.message}), so it may or may not have run.`;
      const code = error.status === "DEADLINE_EXCEEDED" ? "TOOL_TIMEOUT" : "OUTCOME_UNKNOWN";
      return new ToolResult({
        error: new ToolError(code, `${lost} Check its effects before repeating it.`),
      });
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", cancel);
    }
  }

  async #exchange(
    tool: string,
    args: Json,
    {
      meta,
      expectDigest,
      onProgress,
      onLog,
      onQuestion,
      logLevel = "info",
      capabilities = { form: true },
    }: CallOptions,
    transport: { headers: Record<string, string>; signal: AbortSignal },
  ): Promise<ToolResult> {
    const call = {
      tool,
      argumentsJson: stringify(args),
      metaJson: stringify(meta),
      expectedDigest: expectDigest,
    };
    if (!onProgress && !onLog && !onQuestion) {
      return resultFromWire(
        (await only(this.#channel.responses(tools.callTool, { call }, transport))).result,
      );
    }
    const request = {
      call,
      logLevel: onLog && LOG_LEVELS.indexOf(logLevel) + 1,
      capabilities: onQuestion && capabilities,
    };
    const open = new Map<string, AbortController>();
    try {
      for await (const { event } of this.#channel.responses(tools.streamTool, request, transport)) {
        if (event.case === "result") return resultFromWire(event.value);
        if (event.case === "progress") {
          const { done, total, message } = event.value;
          await tell(onProgress, { done, total, message });
        } else if (event.case === "log") {
          const { level, logger, dataJson } = event.value;
          await tell(onLog, {
            level: LOG_LEVELS[level - 1] ?? "info",
            logger,
            data: parse(dataJson),
          });
        } else if (event.case === "question" && onQuestion) {
          const withdrawal = new AbortController();
          open.set(event.value.id, withdrawal);
          void this.#answer(event.value, onQuestion, withdrawal.signal);
        } else if (event.case === "withdrawn") {
          open.get(event.value)?.abort();
        }
      }
    } finally {
      for (const it of open.values()) it.abort();
    }
    throw new RpcError("the stream ended before its result", "lost");
  }

  async #answer(
    { id, method, paramsJson }: WireQuestion,
    ask: Required<CallOptions>["onQuestion"],
    signal: AbortSignal,
  ) {
    let answer: { case: "resultJson" | "error"; value: string };
    try {
      answer = {
        case: "resultJson",
        value: stringify(await ask({ method, params: parse(paramsJson) }, signal)),
      };
    } catch (error) {
      answer = { case: "error", value: summary(error) };
    }
    // The question may be over. If the gateway is gone, so is the call's stream.
    if (!signal.aborted) await this.#unary(tools.answerQuestion, { id, answer }).catch(() => {});
  }

  /** The tools that this caller may use, by name. */
  async listTools(): Promise<ToolDefinition[]> {
    return (await this.#unary(tools.listTools, {})).tools.map(definition);
  }

  /** The best matches among the tools that this caller can call now. */
  async findTools(query: string, limit = 5): Promise<ToolDefinition[]> {
    return (await this.#unary(tools.findTools, { query, limit })).tools.map(definition);
  }

  /** The revision of this caller's list, now and after each change. */
  async *watchTools(signal?: AbortSignal): AsyncGenerator<string, void> {
    for await (const it of this.#watch(tools.watchTools, {}, signal)) yield it.revision;
  }

  listPrompts(): Promise<Json[]> {
    return this.#items(ItemKind.PROMPT);
  }

  listResources(): Promise<Json[]> {
    return this.#items(ItemKind.RESOURCE);
  }

  listResourceTemplates(): Promise<Json[]> {
    return this.#items(ItemKind.RESOURCE_TEMPLATE);
  }

  async instructions(): Promise<string> {
    return (await this.#unary(context.getInstructions, {})).instructions;
  }

  /** Its messages, as MCP has them. A failure is thrown as a ToolError. */
  async getPrompt(name: string, args: Record<string, string> = {}): Promise<Json[]> {
    const { result } = await this.#unary(context.getPrompt, {
      name,
      argumentsJson: stringify(args),
    });
    return (resultFromWire(result).orThrow().structured as { messages: Json[] }).messages;
  }

  /** Its contents, as MCP has them. A failure is thrown as a ToolError. */
  async readResource(uri: string): Promise<Json[]> {
    const { result } = await this.#unary(context.readResource, { uri });
    return (resultFromWire(result).orThrow().structured as { contents: Json[] }).contents;
  }

  /** Suggests values for an argument of a prompt, or of a resource template. */
  async complete(name: string, argument: string, value = ""): Promise<string[]> {
    const target = { case: name.includes("{") ? "uriTemplate" : "prompt", value: name } as const;
    const { result } = await this.#unary(context.complete, { target, argument, value });
    return (resultFromWire(result).orThrow().structured as { completion: { values: string[] } })
      .completion.values;
  }

  /**
   * Each change to this caller's prompts and resources, and each update of `uris`. The first two
   * say that both lists may have changed, and so that the watch has begun.
   */
  async *watchContext(
    uris: string[] = [],
    signal?: AbortSignal,
  ): AsyncGenerator<ContextChange, void> {
    for await (const { change } of this.#watch(context.watchContext, { uris }, signal)) {
      if (change.case === "uri") yield { kind: "updated", uri: change.value };
      else if (change.case === "list")
        yield { kind: change.value === ItemKind.PROMPT ? "prompts" : "resources" };
      else yield* [{ kind: "prompts" }, { kind: "resources" }] as const;
    }
  }

  async #items(kind: ItemKind): Promise<Json[]> {
    const pages: Json[][] = [];
    let pageToken = "";
    do {
      const page = await this.#unary(context.listItems, { kind, pageToken });
      pages.push(page.itemsJson.map((it) => parse(it)));
      pageToken = page.nextPageToken;
    } while (pageToken);
    return pages.flat();
  }

  async #unary<M extends DescMethod>(
    method: M,
    fields: MessageInitShape<M["input"]>,
  ): Promise<MessageShape<M["output"]>> {
    try {
      return await only(this.#channel.responses(method, fields));
    } catch (error) {
      throw asGatewayError(error);
    }
  }

  async *#watch<M extends DescMethod>(
    method: M,
    fields: MessageInitShape<M["input"]>,
    signal?: AbortSignal,
  ) {
    try {
      yield* this.#channel.responses(method, fields, { signal });
    } catch (error) {
      throw asGatewayError(error);
    }
    throw new GatewayError("the watch ended");
  }
}

/** Its exception must not leave `call`, where it could pass for "did not run". */
async function tell<T>(callback: ((news: T) => unknown) | undefined, news: T): Promise<void> {
  try {
    await callback?.(news);
  } catch (error) {
    console.error("a callback has failed, and its call goes on:", error);
  }
}

async function only<T>(responses: AsyncIterable<T>): Promise<T> {
  let last: T | undefined;
  for await (const it of responses) last = it;
  if (last === undefined) throw new RpcError("the gateway sent no response", "lost");
  return last;
}

function definition({ name, title, description, digest, ...it }: Tool): ToolDefinition {
  const { readOnly, idempotent, destructive, openWorld } = it.hints ?? {};
  const hints = { readOnly, idempotent, destructive, openWorld };
  const outputSchema = it.outputSchemaJson ? parse(it.outputSchemaJson) : undefined;
  return {
    name,
    title,
    description,
    inputSchema: parse(it.inputSchemaJson),
    outputSchema,
    hints,
    digest,
  };
}
