// What a call gives.

import { create } from "@bufbuild/protobuf";
import * as wire from "./generated/toolgate/v1/tool_pb.js";

/** A JSON object, as MCP defines it. */
export type Json = Record<string, unknown>;

const MAX_MESSAGE_LENGTH = 64 << 10;
const DID_NOT_RUN = new Set(
  `UNKNOWN_TOOL UNKNOWN_PROMPT INVALID_ARGS CHECK_FAILED TOOL_CHANGED WEB_UNAVAILABLE
  LSP_UNAVAILABLE PROVIDER_UNAVAILABLE MODEL_INPUT_UNSUPPORTED OVERLOADED RATE_LIMITED
  CLUSTER_UNAVAILABLE AUDIT_UNAVAILABLE POLICY_DENIED APPROVAL_DENIED APPROVAL_PENDING
  APPROVAL_UNAVAILABLE AUTH_REQUIRED AUTH_UNAVAILABLE GATEWAY_UNAVAILABLE`.split(/\s+/),
);

/** A call's failure. A tool throws one with its own code, and a message for the model. */
export class ToolError extends Error {
  override readonly name: string = "ToolError";
  /** Whether making the same call again is safe, and may succeed. */
  readonly retryable: boolean;
  /** With RATE_LIMITED: how long until a call would be let through. */
  readonly retryAfterMs?: number;
  /** @internal */
  mcpErrorJson = "";
  /** @internal */
  isOfOtherCall = false;

  constructor(
    readonly code: string,
    message: string,
    options: { retryable?: boolean; retryAfterMs?: number } = {},
  ) {
    if (message === undefined) throw new TypeError("a ToolError takes a code, and then a message");
    super(message);
    this.retryable = options.retryable ?? false;
    this.retryAfterMs = options.retryAfterMs;
  }

  /** False only for the codes that promise that the call did not run. */
  get mayHaveRun(): boolean {
    return !DID_NOT_RUN.has(this.code);
  }

  override toString(): string {
    return `${this.code}: ${this.message}`;
  }
}

/** Thrown by a tool that has done nothing, so that the gateway can try a replica. */
export class Declined extends ToolError {
  constructor(message: string) {
    super("PROVIDER_UNAVAILABLE", message, { retryable: true });
  }
}

/** A request got no answer, or was refused as a whole. If it was a call, it did not run. */
export class GatewayError extends Error {
  override readonly name = "GatewayError";

  /** @param status The name of its gRPC status, such as UNAUTHENTICATED. */
  constructor(
    message: string,
    readonly status = "UNAVAILABLE",
  ) {
    super(message);
  }
}

/** An image, a sound or other binary data. */
export class Media {
  constructor(
    readonly data: Uint8Array,
    readonly mimeType: string,
  ) {
    if (!(data instanceof Uint8Array))
      throw new TypeError('Media takes bytes, such as Buffer.from(text, "base64")');
  }
}

/** A plain object is a content block of MCP. */
export type Content = string | Media | Json;

/** The answer to one call, successful or not. */
export class ToolResult {
  readonly content: readonly Content[];
  readonly structured?: unknown;
  readonly error?: ToolError;
  readonly meta?: Json;

  constructor(parts: Partial<Pick<ToolResult, "content" | "structured" | "error" | "meta">> = {}) {
    this.content = parts.content ?? [];
    this.structured = parts.structured;
    this.error = parts.error;
    this.meta = parts.meta;
  }

  /** Its text blocks, a line apart. */
  get text(): string {
    return this.content.filter((it) => typeof it === "string").join("\n");
  }

  /** Throws its error, or else returns itself. */
  orThrow(): this {
    if (this.error) throw this.error;
    return this;
  }
}

/** @internal */
export const stringify = (value: unknown): string => JSON.stringify(value) ?? "";

/** @internal */
export const parse = <T = Json>(text: string): T => JSON.parse(text || "{}") as T;

/** @internal Only its first line, since later ones can hold a stack. */
export function summary(error: unknown): string {
  try {
    return String(error).split("\n", 1).join().slice(0, 500);
  } catch {
    return "no message";
  }
}

/** @internal */
export function errorFromWire(it: wire.ToolError): ToolError {
  const retryAfterMs = it.retryAfterMs === undefined ? undefined : Number(it.retryAfterMs);
  const error = new ToolError(it.code, it.message, { retryable: it.retryable, retryAfterMs });
  return Object.assign(error, { mcpErrorJson: it.mcpErrorJson });
}

function blockToWire(it: Content): wire.Content["kind"] {
  if (typeof it === "string") return { case: "text", value: it };
  if (!(it instanceof Media)) return { case: "mcpJson", value: stringify(it) };
  return {
    case: "media",
    value: create(wire.MediaSchema, { data: it.data, mimeType: it.mimeType }),
  };
}

/** @internal */
export function resultToWire({ content, structured, error, meta }: ToolResult): wire.ToolResult {
  const wait = error?.retryAfterMs ?? Number.NaN;
  return create(wire.ToolResultSchema, {
    content: content.map((it) => ({ kind: blockToWire(it) })),
    structuredJson: stringify(structured),
    metaJson: stringify(meta),
    error: error && {
      code: String(error.code),
      message: error.message.slice(0, MAX_MESSAGE_LENGTH),
      retryable: Boolean(error.retryable),
      retryAfterMs:
        Number.isSafeInteger(Math.ceil(wait)) && wait >= 0 ? BigInt(Math.ceil(wait)) : undefined,
      mcpErrorJson: error.mcpErrorJson,
    },
  });
}

function blockFromWire({ kind }: wire.Content): Content {
  if (kind.case === "media") return new Media(kind.value.data, kind.value.mimeType);
  return kind.case === "mcpJson" ? parse(kind.value) : (kind.value ?? "");
}

/** @internal */
export function resultFromWire(it = create(wire.ToolResultSchema)): ToolResult {
  try {
    return new ToolResult({
      content: it.content.map(blockFromWire),
      structured: it.structuredJson ? parse(it.structuredJson) : undefined,
      error: it.error && Object.assign(errorFromWire(it.error), { isOfOtherCall: true }),
      meta: it.metaJson ? parse(it.metaJson) : undefined,
    });
  } catch (error) {
    const problem = `The call ran, but its result holds JSON that cannot be read: ${summary(error)}.`;
    return new ToolResult({ error: new ToolError("INVALID_RESULT", problem) });
  }
}

/** @internal Whether a tool got it from a call of its own, and its caller would take it for a promise. */
export const misleads = (error?: ToolError): boolean =>
  Boolean(error?.isOfOtherCall && (error.retryable || !error.mayHaveRun));
