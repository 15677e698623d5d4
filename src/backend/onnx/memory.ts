// Main memory for ONNX Runtime's inputs and outputs. A pass makes gigabytes of them, so none waits for the garbage
// collector, and the large ones are used again: faulting in new pages costs several times as much as a copy.
import { MessageChannel } from "node:worker_threads";

const { port1: closedPort } = new MessageChannel();
closedPort.close();

/** Frees memory now, and leaves its arrays empty. What is transferred to a closed port has no owner left. */
export function release(memory: ArrayBufferLike): void {
  closedPort.postMessage(null, [memory as ArrayBuffer]);
}

/**
 * Lets each run's outputs take the pages that the last run's left: glibc keeps up to twice the largest block yet
 * freed, for blocks below 32 MB.
 */
export function keepFreedPages(): void {
  release(new ArrayBuffer(31 * 2 ** 20));
}

/** Sizes that take turns, as those of a mixer and an FFN do, need a little more than is ever lent at once. */
const SLACK_BYTES = 2 ** 25;

/** Spare memory by size. What is lent and what is spare add up to little more than was once lent at one time. */
export class Pool {
  /** The longest unused comes first. */
  private readonly spare: ArrayBuffer[] = [];
  private lent = 0;
  private held = 0;
  private mostLent = 0;

  /** `isNew` memory is all zeros. */
  take(bytes: number): { memory: ArrayBuffer; isNew: boolean } {
    this.lent += bytes;
    this.mostLent = Math.max(this.mostLent, this.lent);
    const index = this.spare.findLastIndex((memory) => memory.byteLength === bytes);
    if (index >= 0) return { memory: this.spare.splice(index, 1)[0], isNew: false };
    this.held += bytes;
    this.shrinkTo(this.mostLent + SLACK_BYTES);
    return { memory: new ArrayBuffer(bytes), isNew: true };
  }

  give(memory: ArrayBuffer): void {
    this.lent -= memory.byteLength;
    this.spare.push(memory);
  }

  shrinkTo(bytes: number): void {
    while (this.held > bytes && this.spare.length > 0) {
      const [memory] = this.spare.splice(0, 1);
      this.held -= memory.byteLength;
      release(memory);
    }
  }
}
