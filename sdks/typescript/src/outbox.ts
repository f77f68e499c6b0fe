/**
 * A report is dropped if too many wait. A large result, or a piece of one, lets others pass. An empty
 * large message follows each result, and the relay sends it back once that result has left.
 */
export type MessageKind = "message" | "report" | "large";

/** A report is dropped once both are reached. */
const MAX_WAITING = { messages: 1024, bytes: 4 << 20 };
const MESSAGE_OVERHEAD = 256;
/** How many small messages may pass one piece, so that large results are not starved. */
const MAX_PASSING = 64;

/** A stream's unsent messages. Small ones pass large ones, and nothing passes a small one. */
export class Outbox {
  readonly #small: Uint8Array[] = [];
  readonly #large: { bytes: Uint8Array; smallBefore: number }[] = [];
  #smallBytes = 0;
  #taken = 0;
  #passed = 0;

  get hasSmall(): boolean {
    return this.#small.length > 0;
  }

  put(kind: MessageKind, bytes: Uint8Array): void {
    const waiting = this.#small.length;
    const isFull = waiting >= MAX_WAITING.messages && this.#smallBytes >= MAX_WAITING.bytes;
    if (kind === "large") {
      this.#large.push({ bytes, smallBefore: this.#taken + waiting });
    } else if (kind !== "report" || !isFull) {
      this.#small.push(bytes);
      this.#smallBytes += bytes.length + MESSAGE_OVERHEAD;
    }
  }

  take(): Uint8Array | undefined {
    const large = this.#large[0];
    const isDue = large && this.#passed >= MAX_PASSING && large.smallBefore <= this.#taken;
    const small = isDue ? undefined : this.#small.shift();
    if (small) {
      this.#smallBytes -= small.length + MESSAGE_OVERHEAD;
      this.#taken++;
      if (large) this.#passed++;
      return small;
    }
    this.#passed = 0;
    return this.#large.shift()?.bytes;
  }
}
