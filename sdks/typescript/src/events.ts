// What passes between a tool and its caller during a call.

import type { Json } from "./results.js";
import { jsonSchemaOf, type Schema } from "./schemas.js";

/** In the protocol's order, in which the first has the number 1. */
export const LOG_LEVELS = [
  "debug",
  "info",
  "notice",
  "warning",
  "error",
  "critical",
  "alert",
  "emergency",
] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];

/** How far a call has come. */
export interface Progress {
  done: number;
  total?: number;
  message: string;
}

/** A log message about a call. */
export interface Log {
  level: LogLevel;
  logger: string;
  data: unknown;
}

/** The questions that a caller can answer, and whether it shows MCP Apps. */
export interface Capabilities {
  form?: boolean;
  url?: boolean;
  sampling?: boolean;
  samplingTools?: boolean;
  samplingContext?: boolean;
  roots?: boolean;
  apps?: boolean;
}

/** A request of MCP that a tool makes of its caller. Its answer is that method's result. */
export interface Question {
  method: string;
  params: Json;
}

export const Question = {
  /** A form of flat fields. The answer has an `action`, and with "accept" a `content`. */
  form(message: string, fields: Schema): Question {
    const { properties, required = [] } = jsonSchemaOf(fields, "input");
    const requestedSchema = { type: "object", properties, required };
    return { method: "elicitation/create", params: { message, requestedSchema } };
  },

  /** A link for the user to open. The answer has an `action`. */
  url(message: string, url: string): Question {
    return { method: "elicitation/create", params: { mode: "url", message, url } };
  },

  /** A prompt for the caller's model. The answer has its reply in `content`. */
  sample(text: string, maxTokens: number): Question {
    const messages = [{ role: "user", content: { type: "text", text } }];
    return { method: "sampling/createMessage", params: { messages, maxTokens } };
  },

  /** The folders that the caller works in. The answer has them in `roots`. */
  roots(): Question {
    return { method: "roots/list", params: {} };
  },
};
