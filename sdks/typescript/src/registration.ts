// One bundle's registration on one stream: what was offered, and what to send next. It does no I/O.

import type { Outgoing } from "./context.js";
import type { Extras } from "./extras.js";
import { BundleState, type BundleStatus } from "./generated/toolgate/v1/provider_pb.js";
import type { Tool } from "./tools.js";

export interface Bundle {
  tools: Map<string, Tool>;
  extras?: Extras;
}

export type Logger = Pick<Console, "info" | "warn" | "error">;

export const EMPTY: Bundle = { tools: new Map() };

const isEmpty = (it: Bundle) => it.tools.size === 0 && !it.extras?.size;

export class Registration {
  wanted = EMPTY;
  /** The last one that was not rejected. Calls are for it. */
  accepted = EMPTY;
  readonly unanswered: Bundle[] = [];
  isActive = false;
  /** Another offer may get further. */
  isIncomplete = false;

  constructor(
    readonly name: string,
    readonly url: string,
    readonly log: Logger,
  ) {}

  isWanted({ tools, extras }: Bundle): boolean {
    const { wanted } = this;
    const hasSameTools = [...tools].every(([name, it]) => wanted.tools.get(name) === it);
    return hasSameTools && tools.size === wanted.tools.size && extras === wanted.extras;
  }

  offer(bundle: Bundle): Outgoing {
    [this.wanted, this.isIncomplete] = [bundle, false];
    return this.#register(bundle);
  }

  #register(bundle: Bundle): Outgoing {
    this.unanswered.push(bundle);
    const extras = bundle.extras?.size ? bundle.extras.toWire(this.name) : undefined;
    const offers = [...bundle.tools.values()].map((it) => it.offer);
    return { case: "register", value: { bundle: this.name, offers, extras } };
  }

  /** May return a smaller registration to send. */
  takeStatus({ state, reason, tools }: BundleStatus): Outgoing {
    // A status that answers no registration is about the accepted one.
    const subject = this.unanswered.shift() ?? this.accepted;
    const said = (what: string) => `bundle ${this.name} ${what} at ${this.url}`;
    const why = `${reason?.code}: ${reason?.message}`;
    if (state !== BundleState.REJECTED) {
      this.accepted = subject;
      this.isActive = state === BundleState.ACTIVE && !isEmpty(subject);
      if (this.isActive) this.log.info(said("is active"));
      else if (state === BundleState.STANDBY) this.log.warn(`${said("is on standby")}. ${why}`);
      else if (state !== BundleState.ACTIVE) this.log.warn(`${said("is undecided")}. ${why}`);
      return undefined;
    }
    if (this.unanswered.length > 0) return undefined;
    this.isIncomplete = true;
    const extras = subject.extras?.without(tools);
    if (extras?.size !== subject.extras?.size && !tools.some((it) => subject.tools.has(it))) {
      this.log.warn(`${said("lacks some prompts or resources")}. ${why}`);
      return this.#register({ ...subject, extras });
    }
    this.log.error(`${said("is REJECTED")}, so its tools are absent. ${why}`);
    // The gateway would keep the earlier version, which is no longer true.
    return isEmpty(this.accepted) || isEmpty(subject) ? undefined : this.#register(EMPTY);
  }
}
