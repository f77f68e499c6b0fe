// The provider's side of the relay.

import { Worker } from "node:worker_threads";
import type { Command, Report } from "./relay.js";

export type Send = (command: Command) => void;

export class Streams {
  // The program's own flags, such as --input-type, may not fit a file.
  readonly #worker = new Worker(new URL("./relay.js", import.meta.url), { execArgv: [] });
  readonly #receivers = new Map<number, (what: Report[1]) => void>();
  #last = 0;
  /** Rejects if the relay cannot run. */
  readonly failed = new Promise<never>((_, reject) => this.#worker.once("error", reject));

  constructor() {
    this.#worker.on("message", ([number, what]: Report) => {
      this.#receivers.get(number)?.(what);
      if (typeof what === "string") this.#receivers.delete(number);
    });
  }

  /** `receive` is given each message, and last of all why the stream has ended. */
  add(receive: (what: Report[1]) => void): Send {
    const number = ++this.#last;
    this.#receivers.set(number, receive);
    return (command) => this.#worker.postMessage([number, command]);
  }

  async close(): Promise<void> {
    await this.#worker.terminate();
    for (const receive of this.#receivers.values()) receive("the provider has stopped");
  }
}
