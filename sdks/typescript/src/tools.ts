// A tool: its offer, and what becomes of its handler's value.

import { create } from "@bufbuild/protobuf";
import { durationFromMs } from "@bufbuild/protobuf/wkt";
import type { Context } from "./context.js";
import { type Offer, OfferSchema, Routing } from "./generated/toolgate/v1/provider_pb.js";
import {
  type Content,
  type Json,
  Media,
  misleads,
  parse,
  stringify,
  summary,
  ToolError,
  ToolResult,
} from "./results.js";
import { type Schema, schemaFor, validate } from "./schemas.js";

export interface ToolOptions<Input extends Schema = Schema, Output extends Schema = Schema> {
  description?: string;
  title?: string;
  /** Of an object. Without it the tool takes no arguments. */
  input?: Input;
  /** Of what the handler returns. */
  output?: Output;
  /** It changes nothing, so a call whose provider is lost may be sent to a replica. */
  readOnly?: boolean;
  /** Running it twice equals running it once, so a lost call may be sent to a replica. */
  idempotent?: boolean;
  destructive?: boolean;
  openWorld?: boolean;
  /** In place of the gateway's limit. */
  timeoutMs?: number;
  /** Each call comes with these secrets of its caller's. */
  secrets?: string[];
  /** A bundle's tools are accepted, listed and withdrawn together. */
  bundle?: string;
  routing?: "byChat" | "single";
  priority?: number;
  /** Serves only calls whose argument ends in one of these. */
  onlyFor?: { argument: string; suffixes: string[] };
  instanceArgument?: string;
  requiresModelInput?: string[];
  /** MCP's `icons`, `_meta` and further `annotations`. */
  metadata?: Json;
}

/** @internal */
export type Handler = (input: never, context: Context) => unknown;

const NO_ARGUMENTS = { type: "object", properties: {}, additionalProperties: false };
const MCP_FIELDS = ["content", "structuredContent", "isError", "_meta"];
const MCP_BLOCKS = ["text", "image", "audio", "resource", "resource_link"];
const KNOWN = `description title input output readOnly idempotent destructive openWorld timeoutMs
  secrets bundle routing priority onlyFor instanceArgument requiresModelInput metadata`.split(
  /\s+/,
);

/** @internal */
export function checkDefinition(name: string, handler: unknown): void {
  if (!/^[\w-]{1,64}$/.test(name))
    throw new TypeError(`"${name}" is not 1 to 64 letters, digits, _ and -`);
  if (typeof handler !== "function")
    throw new TypeError(`${name} needs its options, and then a function`);
}

/** @internal */
export async function callHandler(
  handler: Handler,
  schema: Schema | undefined,
  input: Json,
  context: Context,
) {
  const fail = (why: string) => new ToolError("INVALID_ARGS", `The arguments do not fit: ${why}.`);
  return handler((await validate(schema, input, fail)) as never, context);
}

/** JSON would have `{}` for these, and lose all that they hold. */
function refuseOpaque(_: string, value: unknown): unknown {
  const kind = [Map, Set, ArrayBuffer, Promise].find((it) => value instanceof it);
  if (kind) throw new TypeError(`JSON has no ${kind.name}`);
  return value;
}

interface McpResult {
  content: Json[];
  structuredContent?: unknown;
  isError?: boolean;
  _meta?: Json;
}

/** As a handler for MCP's own SDK returns. Taken for JSON, its failure would be a success. */
function isOfMcp(value: unknown): value is McpResult {
  const { content } = (value ?? {}) as Json;
  return (
    Array.isArray(content) &&
    content.every((it) => MCP_BLOCKS.includes((it as Json | null)?.type as string)) &&
    Object.keys(value as Json).every((it) => MCP_FIELDS.includes(it)) &&
    (content.length > 0 || Object.keys(value as Json).length > 1)
  );
}

function fromMcp({ content, structuredContent, isError, _meta }: McpResult): ToolResult {
  const isText = (it: Json) => it.type === "text" && Object.keys(it).length === 2;
  const blocks = content.map((it) => (isText(it) ? String(it.text) : it));
  const message = blocks.find((it) => typeof it === "string") ?? "The tool reports a failure.";
  const error = isError ? new ToolError("MCP_TOOL_ERROR", message) : undefined;
  return new ToolResult({ content: blocks, structured: structuredContent, error, meta: _meta });
}

const invalid = (why: string) =>
  new ToolError(
    "INVALID_RESULT",
    `The call ran, but its result is not what the tool declares: ${why}.`,
  );

/** @internal */
export class Tool {
  readonly offer: Offer;

  constructor(
    name: string,
    readonly options: ToolOptions,
    readonly handler: Handler,
  ) {
    checkDefinition(name, handler);
    const unknown = Object.keys(options).find((it) => !KNOWN.includes(it));
    if (unknown)
      throw new TypeError(`a tool has no option "${unknown}". It has ${KNOWN.join(", ")}`);
    const { input, output, readOnly, idempotent, destructive, openWorld, timeoutMs, routing } =
      options;
    this.offer = create(OfferSchema, {
      tool: {
        name,
        title: options.title,
        description: options.description,
        inputSchemaJson: stringify(schemaFor(name, input ?? NO_ARGUMENTS, "input")),
        outputSchemaJson: stringify(output && schemaFor(name, output, "output")),
        hints: { readOnly, idempotent, destructive, openWorld },
        requiredModelInputs: options.requiresModelInput,
        metadataJson: stringify(options.metadata),
      },
      routing: routing && { byChat: Routing.BY_CHAT, single: Routing.SINGLE }[routing],
      priority: options.priority,
      onlyFor: options.onlyFor,
      instanceArgument: options.instanceArgument,
      timeout: timeoutMs === undefined ? undefined : durationFromMs(timeoutMs),
      secrets: options.secrets?.length ? { names: options.secrets } : undefined,
    });
  }

  async run(argumentsJson: string, context: Context): Promise<ToolResult> {
    const { input, output } = this.options;
    const returned = await callHandler(this.handler, input, parse(argumentsJson), context);
    if (returned instanceof ToolResult)
      return misleads(returned.error) ? returned.orThrow() : returned;
    if (returned instanceof Error) throw returned;
    if (Array.isArray(returned) && returned.some((it) => it instanceof Media)) {
      return new ToolResult({ content: returned as Content[] });
    }
    if (!output && isOfMcp(returned)) return fromMcp(returned);
    const value = await validate(output, returned, invalid);
    if (value === undefined) return new ToolResult();
    if (value instanceof Uint8Array)
      return new ToolResult({ content: [new Media(value, "application/octet-stream")] });
    if (value instanceof Media) return new ToolResult({ content: [value] });
    if (typeof value === "string")
      return new ToolResult({ content: [value], structured: output && value });
    try {
      return new ToolResult({ content: [JSON.stringify(value, refuseOpaque)], structured: value });
    } catch (error) {
      throw invalid(summary(error));
    }
  }
}
