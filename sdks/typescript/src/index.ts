export {
  type CallOptions,
  Client,
  type ContextChange,
  type Identity,
  type ToolDefinition,
} from "./client.js";
export type { Caller, Context } from "./context.js";
export { type Capabilities, type Log, type LogLevel, type Progress, Question } from "./events.js";
export type { Message, PromptOptions, ResourceOptions } from "./extras.js";
export { type Options, optionsFromCommandLine } from "./options.js";
export { Provider, type ProviderOptions } from "./provider.js";
export {
  type Content,
  Declined,
  GatewayError,
  type Json,
  Media,
  ToolError,
  ToolResult,
} from "./results.js";
export type { Schema } from "./schemas.js";
export type { ToolOptions } from "./tools.js";
