// A provider: what it offers, and the loop that keeps it attached.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { create } from "@bufbuild/protobuf";
import type { Context } from "./context.js";
import {
  Extras,
  type Message,
  Prompt,
  type PromptOptions,
  Resource,
  type ResourceOptions,
} from "./extras.js";
import { HelloSchema } from "./generated/toolgate/v1/provider_pb.js";
import {
  concurrencyOf,
  type Options,
  optionsFromCommandLine,
  resolve,
  type Target,
  variable,
} from "./options.js";
import type { Bundle } from "./registration.js";
import type { ToolResult } from "./results.js";
import type { Accepted, Parsed, Schema } from "./schemas.js";
import { Session, type Shared } from "./session.js";
import { Streams } from "./streams.js";
import { Tool, type ToolOptions } from "./tools.js";

const [FIRST_WAIT_MS, LONGEST_WAIT_MS] = [50, 1000];
const MOVE_RETRY_MS = 200;
const MAX_UNSENT_UPDATES = 100_000;
const EXIT_DELAY_MS = 1000;

type Awaitable<T> = T | Promise<T>;
/** The names in a URI template. */
type Variables<Uri extends string> = Uri extends `${string}{${infer Name}}${infer Rest}`
  ? Variable<Name> & Variables<Rest>
  : Partial<Record<string, string>>;
type Variable<Name extends string> = Name extends `?${string}`
  ? unknown
  : Record<Name extends `+${infer Bare}` | `${infer Bare}*` ? Bare : Name, string>;

export interface ProviderOptions {
  /** What `toolgate providers` shows. */
  version?: string;
  /** Tells the model how to use its tools. */
  instructions?: string;
  /** How long running calls get to finish when it stops. By default, 30 s. */
  drainLimitMs?: number;
  /** By default, standard error. */
  logger?: Record<"info" | "warn" | "error", (...parts: unknown[]) => void>;
}

const toStandardError =
  (level: string) =>
  (...parts: unknown[]) =>
    console.error(new Date().toISOString(), level, ...parts);

/** A set of tools, offered for as long as it runs. They can change meanwhile. */
export class Provider {
  readonly #options: ProviderOptions;
  readonly #tools = new Map<string, Tool>();
  readonly #updates = new Map<string, { uri: string; subject: string }>();
  #extras: Extras;
  #problem = "";
  /** Undefined unless it runs. */
  #sessions?: Session[];
  #hasChanged = false;
  #flushing?: NodeJS.Immediate;

  /** @param name Its replicas share it. */
  constructor(
    readonly name: string,
    options: ProviderOptions = {},
  ) {
    this.#options = options;
    this.#extras = new Extras(options.instructions);
  }

  /** Offers a function that returns text, a JSON value, `Media` or a `ToolResult`. */
  tool<Input extends Schema, Output extends Schema>(
    name: string,
    options: ToolOptions<Input, Output>,
    handler: (input: Parsed<Input>, context: Context) => Awaitable<Accepted<Output> | ToolResult>,
  ): this {
    this.#tools.set(unused(name, this.#tools), new Tool(name, options, handler));
    return this.#noteChange();
  }

  /** Withdraws a tool. Its running calls finish. */
  removeTool(name: string): this {
    if (!this.#tools.delete(name)) throw new TypeError(`the provider has no tool "${name}"`);
    return this.#noteChange();
  }

  /** Offers a function that returns a text or messages. */
  prompt<Input extends Schema>(
    name: string,
    options: PromptOptions<Input>,
    handler: (input: Parsed<Input>, context: Context) => Awaitable<string | (string | Message)[]>,
  ): this {
    const { instructions, prompts, resources } = this.#extras;
    const added = new Map(prompts).set(unused(name, prompts), new Prompt(name, options, handler));
    this.#extras = new Extras(instructions, added, resources);
    return this.#noteChange();
  }

  /** Offers a function that returns text, bytes or JSON. It gets the `{variables}` of `uri`. */
  resource<Uri extends string>(
    uri: Uri,
    options: ResourceOptions,
    handler: (variables: Variables<Uri>, context: Context) => unknown,
  ): this {
    const { instructions, prompts, resources } = this.#extras;
    const added = new Map(resources).set(
      unused(uri, resources),
      new Resource(uri, options, handler),
    );
    this.#extras = new Extras(instructions, prompts, added);
    return this.#noteChange();
  }

  removePrompt(name: string): this {
    this.#extras = this.#extras.without([`prompt:${name}`]);
    return this.#noteChange();
  }

  removeResource(uri: string): this {
    const { instructions, prompts, resources } = this.#extras;
    this.#extras = new Extras(
      instructions,
      prompts,
      new Map([...resources].filter(([it]) => it !== uri)),
    );
    return this.#noteChange();
  }

  /** Tells those who have subscribed to it, or only this subject. */
  resourceUpdated(uri: string, subject = ""): void {
    if (!this.#sessions || this.#updates.size >= MAX_UNSENT_UPDATES) return;
    this.#updates.set(JSON.stringify([uri, subject]), { uri, subject });
    this.#flushing ??= setImmediate(() => this.#flush());
  }

  /** Tells operators why tools are missing, in place of the last report. Empty: none are. */
  reportProblem(text: string): void {
    this.#problem = text.slice(0, 4096);
    this.#noteChange();
  }

  #noteChange(): this {
    this.#hasChanged = true;
    this.#flushing ??= setImmediate(() => this.#flush());
    return this;
  }

  #flush(): void {
    for (const session of this.#sessions?.filter((it) => !it.isRetiring) ?? []) {
      if (this.#hasChanged) session.offerChanges();
      for (const value of this.#updates.values()) session.send({ case: "resourceUpdated", value });
    }
    [this.#flushing, this.#hasChanged] = [undefined, false];
    this.#updates.clear();
  }

  #bundles(): Map<string, Bundle> {
    const bundles = new Map<string, Bundle>();
    if (this.#extras.size > 0) bundles.set(this.name, { tools: new Map(), extras: this.#extras });
    for (const [name, tool] of this.#tools) {
      const key = tool.options.bundle ?? this.name;
      const bundle = bundles.get(key) ?? { tools: new Map<string, Tool>() };
      bundles.set(key, bundle);
      bundle.tools.set(name, tool);
    }
    return bundles;
  }

  /** Serves until SIGTERM or SIGINT, then drains. A second signal ends the drain. */
  async run(options: Options = optionsFromCommandLine()): Promise<void> {
    const [stop, cutOff] = [new AbortController(), new AbortController()];
    const onSignal = () => (stop.signal.aborted ? cutOff : stop).abort();
    process.on("SIGTERM", onSignal).on("SIGINT", onSignal);
    try {
      // A handler cannot be stopped, and one that was cut off could keep the program alive.
      const hasDrained = await this.#serve(options, stop.signal, cutOff.signal);
      if (!hasDrained) setTimeout(() => process.exit(), EXIT_DELAY_MS).unref();
    } finally {
      process.off("SIGTERM", onSignal).off("SIGINT", onSignal);
    }
  }

  /** Serves in a larger program until `stop`, then drains. It leaves signals to the program. */
  async serve(
    options: Options = {},
    stop: AbortSignal = new AbortController().signal,
  ): Promise<void> {
    await this.#serve(options, stop, new AbortController().signal);
  }

  /** Returns whether all calls have finished. */
  async #serve(options: Options, stop: AbortSignal, cutOff: AbortSignal): Promise<boolean> {
    if (this.#sessions) throw new Error("the provider is running already");
    const { targets, headers } = resolve(options);
    const { version, logger } = this.#options;
    // Node fires a longer timer at once.
    const drainLimitMs = Math.min(this.#options.drainLimitMs ?? 30_000, 2 ** 31 - 1);
    const log = logger ?? {
      info: toStandardError("INFO"),
      warn: toStandardError("WARN"),
      error: toStandardError("ERROR"),
    };
    const shared: Shared = {
      hello: create(HelloSchema, {
        provider: this.name,
        instanceId: randomUUID().replaceAll("-", ""),
        workspace: options.workspace ?? variable("workspace"),
        maxConcurrentCalls: concurrencyOf(options),
        version,
      }),
      headers,
      log,
      drainLimitMs,
      streams: new Streams(),
      bundles: () => this.#bundles(),
      problem: () => this.#problem,
      lastErrors: new Map(),
    };
    const [sessions, over]: [Session[], AbortController] = [[], new AbortController()];
    this.#sessions = sessions;
    try {
      const stopped = stop.aborted || once(stop, "abort", { signal: over.signal });
      const attached = stayAttached(
        shared,
        targets,
        sessions,
        () => stop.aborted || over.signal.aborted,
      );
      await Promise.race([stopped, attached, shared.streams.failed]);
      for (const it of sessions) it.retire();
      const late = sleep(drainLimitMs, false, { signal: cutOff, ref: false }).catch(() => false);
      const hasDrained = await Promise.race([
        Promise.all(sessions.map((it) => it.ended.wait)),
        late,
      ]);
      if (!hasDrained) log.warn("some calls have outlasted the drain");
      return Boolean(hasDrained);
    } finally {
      over.abort();
      this.#sessions = undefined;
      await shared.streams.close();
    }
  }
}

function unused(name: string, taken: ReadonlyMap<string, unknown>): string {
  if (taken.has(name)) throw new TypeError(`the provider has "${name}" already`);
  return name;
}

/** Opens a session whenever there is none, or the gateway asks us to move. */
async function stayAttached(
  shared: Shared,
  targets: Target[],
  sessions: Session[],
  isOver: () => boolean,
) {
  for (let [turn, wait] = [0, FIRST_WAIT_MS]; !isOver(); turn++) {
    const old = sessions.filter((it) => !it.ended.isSet);
    const next = new Session(shared, targets[turn % targets.length] as Target);
    sessions.splice(0, sessions.length, ...old, next);
    await Promise.race([next.registered.wait, next.ended.wait]);
    const serving = () => old.filter((it) => !it.ended.isSet && !it.isRetiring);
    if (next.registered.isSet) {
      // Only now, and only to a node that takes as much, so that a move leaves no gap.
      if (serving().some((it) => it.activeBundles > next.activeBundles)) {
        next.retire();
      } else {
        for (const it of old) it.retire();
        wait = FIRST_WAIT_MS;
      }
    }
    await Promise.race([next.askedToMove.wait, next.ended.wait]);
    // A node that is stopping waits only so long for us to move.
    const pause = wait * (1 + Math.random());
    await sleep(serving().length > 0 ? Math.min(pause, MOVE_RETRY_MS) : pause, 0, { ref: false });
    wait = Math.min(wait * 2, LONGEST_WAIT_MS);
  }
}
