// Hands large results to the relay no faster than it sends them.

export const LARGE_BYTES = 128 << 10;
const MAX_HANDED_BYTES = 4 << 20;

/** One stream's. Until its turn, a result can be dropped if its call is cancelled. */
export class LargeResults {
  readonly waiting = new Map<bigint, Uint8Array>();
  readonly #handed: number[] = [];

  constructor(readonly send: (whole: Uint8Array) => void) {}

  add(callId: bigint, whole: Uint8Array): void {
    this.waiting.set(callId, whole);
    this.#handOver();
  }

  noteSent(): void {
    this.#handed.shift();
    this.#handOver();
  }

  #handOver(): void {
    for (const [callId, whole] of this.waiting) {
      if (this.#handed.reduce((sum, it) => sum + it, 0) >= MAX_HANDED_BYTES) return;
      this.waiting.delete(callId);
      this.#handed.push(whole.length);
      this.send(whole);
    }
  }
}
