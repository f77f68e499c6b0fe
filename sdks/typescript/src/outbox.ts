/** A report is dropped if too many wait. A large result, or a piece of one, lets others pass. */
export type MessageKind = "message" | "report" | "large";

const MAX_WAITING_REPORTS = 1024;
/** How many small messages may pass one piece, so that large results are not starved. */
const MAX_PASSING = 64;

/** A stream's unsent messages. Small ones pass large ones, and nothing passes a small one. */
export class Outbox {
  readonly #small: Uint8Array[] = [];
  readonly #large: { bytes: Uint8Array; smallBefore: number }[] = [];
  #taken = 0;
  #passed = 0;

  get hasSmall(): boolean {
    return this.#small.length > 0;
  }

  put(kind: MessageKind, bytes: Uint8Array): void {
    const waiting = this.#small.length;
    if (kind === "large") this.#large.push({ bytes, smallBefore: this.#taken + waiting });
    else if (kind !== "report" || waiting < MAX_WAITING_REPORTS) this.#small.push(bytes);
  }

  take(): Uint8Array | undefined {
    const large = this.#large[0];
    const isDue = large && this.#passed >= MAX_PASSING && large.smallBefore <= this.#taken;
    if (this.hasSmall && !isDue) {
      this.#taken++;
      if (large) this.#passed++;
      return this.#small.shift();
    }
    this.#passed = 0;
    return this.#large.shift()?.bytes;
  }
}
