// The provider's side of the relay.

import { Worker } from "node:worker_threads";
import type { Command, Report } from "./relay.js";

export type Send = (command: Command) => void;

export class Streams {
  readonly #unreadBytes = new Int32Array(new SharedArrayBuffer(4));
  // The program's own flags, such as --input-type, may not fit a file.
  readonly #worker = new Worker(new URL("./relay.js", import.meta.url), {
    execArgv: [],
    workerData: this.#unreadBytes,
  });
  readonly #receivers = new Map<number, (what: Report[1], arrival: number) => void>();
  #last = 0;
  /** Rejects if the relay cannot run. */
  readonly failed = new Promise<never>((_, reject) => this.#worker.once("error", reject));

  constructor() {
    this.#worker.on("message", ([number, what, arrival]: Report) => {
      Atomics.sub(this.#unreadBytes, 0, what.length);
      this.#receivers.get(number)?.(
        what,
        performance.now() - Number(process.hrtime.bigint() - arrival) / 1e6,
      );
      if (typeof what === "string") this.#receivers.delete(number);
    });
  }

  /** `receive` is given each message, an empty one when a large result has left, and last of all why the stream has ended. */
  add(receive: (what: Report[1], arrival: number) => void): Send {
    const number = ++this.#last;
    this.#receivers.set(number, receive);
    return (command) => this.#worker.postMessage([number, command]);
  }

  async close(): Promise<void> {
    await this.#worker.terminate();
    for (const receive of this.#receivers.values()) receive("the provider has stopped", 0);
  }
}
