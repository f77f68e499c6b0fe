// What a provider has beside its tools: prompts, resources and instructions.

import type { Context } from "./context.js";
import { type Invoke, Method } from "./generated/toolgate/v1/provider_pb.js";
import { type Json, parse, stringify, ToolError } from "./results.js";
import { type Schema, schemaFor } from "./schemas.js";
import { Template } from "./templates.js";
import { callHandler, checkDefinition, type Handler } from "./tools.js";

const MAX_COMPLETIONS = 100;

/** One message of a prompt. An object is a content block of MCP. */
export interface Message {
  role: "user" | "assistant";
  content: string | Json;
}

interface Described {
  description?: string;
  title?: string;
  icons?: Json[];
  _meta?: Json;
  /** Suggests values, given an argument's name and what has been typed of it. */
  complete?: (argument: string, typed: string) => string[] | Promise<string[]>;
}

export interface PromptOptions<Input extends Schema = Schema> extends Described {
  /** Of an object. MCP sends each argument as a string. */
  input?: Input;
}

export interface ResourceOptions extends Described {
  /** By default, its URI. */
  name?: string;
  mimeType?: string;
  annotations?: Json;
}

/** @internal */
export class Prompt {
  readonly definition: Json;

  constructor(
    name: string,
    readonly options: PromptOptions,
    readonly handler: Handler,
  ) {
    checkDefinition(name, handler);
    const { input, ...fields } = options;
    const schema: { properties?: Record<string, Json>; required?: string[] } = schemaFor(
      name,
      input ?? {},
      "input",
    );
    const listed = Object.entries(schema.properties ?? {}).map(([name, { description }]) => {
      return { name, description, required: schema.required?.includes(name) ?? false };
    });
    this.definition = { name, ...fields, arguments: listed };
  }

  async get(argumentsJson: string, context: Context): Promise<Json> {
    const value = await callHandler(
      this.handler,
      this.options.input,
      parse(argumentsJson),
      context,
    );
    const messages = ([value].flat() as (string | Message)[]).map((it) => {
      const { role, content } = typeof it === "string" ? { role: "user", content: it } : it;
      return {
        role,
        content: typeof content === "string" ? { type: "text", text: content } : content,
      };
    });
    return { messages };
  }
}

/** @internal */
export class Resource {
  readonly definition: Json;
  readonly template?: Template;

  constructor(
    uri: string,
    readonly options: ResourceOptions,
    readonly handler: Handler,
  ) {
    checkDefinition("resource", handler);
    this.template = uri.includes("{") ? new Template(uri) : undefined;
    this.definition = { [this.template ? "uriTemplate" : "uri"]: uri, name: uri, ...options };
  }

  async read(uri: string, context: Context): Promise<Json> {
    const value = await callHandler(
      this.handler,
      undefined,
      this.template?.match(uri) ?? {},
      context,
    );
    const isJson = !(value instanceof Uint8Array) && typeof value !== "string";
    const body =
      value instanceof Uint8Array
        ? { blob: Buffer.from(value).toString("base64") }
        : { text: isJson ? stringify(value) : value };
    // A host of MCP Apps looks for a page's `_meta` here.
    const { mimeType = isJson ? "application/json" : undefined, _meta } = this.options;
    return { contents: [{ uri, ...body, mimeType, _meta }] };
  }
}

/** @internal It does not change. */
export class Extras {
  constructor(
    readonly instructions = "",
    readonly prompts: ReadonlyMap<string, Prompt> = new Map(),
    readonly resources: ReadonlyMap<string, Resource> = new Map(),
  ) {}

  get size(): number {
    return Number(this.instructions !== "") + this.prompts.size + this.resources.size;
  }

  toWire(provider: string) {
    const list = (all: { definition: Json }[]) => stringify(all.map((it) => it.definition));
    return {
      server: provider.replace(/[^A-Za-z0-9-]/g, "_").slice(0, 64),
      instructions: this.instructions,
      promptsJson: list([...this.prompts.values()]),
      resourcesJson: list([...this.resources.values()].filter((it) => !it.template)),
      templatesJson: list([...this.resources.values()].filter((it) => it.template)),
    };
  }

  /** The parts are as a BundleStatus names them. */
  without(parts: string[]): Extras {
    if (parts.includes("extras:all")) return new Extras();
    const prompts = new Map(
      [...this.prompts].filter(([name]) => !parts.includes(`prompt:${name}`)),
    );
    return new Extras(
      this.instructions,
      prompts,
      parts.includes("extras:resources") ? undefined : this.resources,
    );
  }

  async serve({ method, tool: key, argumentsJson }: Invoke, context: Context): Promise<Json> {
    switch (method) {
      case Method.GET_PROMPT:
        return this.#prompt(key).get(argumentsJson, context);
      case Method.READ_RESOURCE:
        return this.#resource(key).read(key, context);
      case Method.COMPLETE_PROMPT:
        return complete(this.#prompt(key).options, argumentsJson);
      case Method.COMPLETE_TEMPLATE:
        return complete(this.#resource(key).options, argumentsJson);
      default: // Every update is sent, whoever has subscribed.
        return {};
    }
  }

  #prompt(name: string): Prompt {
    const found = this.prompts.get(name);
    if (!found) throw new ToolError("UNKNOWN_PROMPT", `There is no prompt "${name}".`);
    return found;
  }

  #resource(uri: string): Resource {
    const found =
      this.resources.get(uri) ?? [...this.resources.values()].find((it) => it.template?.match(uri));
    if (!found)
      throw new ToolError("UNKNOWN_RESOURCE", `There is no resource "${uri.slice(0, 200)}".`);
    return found;
  }
}

async function complete(options: Described, requestJson: string): Promise<Json> {
  const { name, value } = parse<{ argument: { name: string; value: string } }>(
    requestJson,
  ).argument;
  const all = (await options.complete?.(name, value)) ?? [];
  const values = all.slice(0, MAX_COMPLETIONS);
  return { completion: { values, total: all.length, hasMore: all.length > values.length } };
}
