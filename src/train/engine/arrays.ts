import { MessageChannel } from "node:worker_threads";
import type { Feeds } from "../../runtime/runtime.js";

const { port1: closedPort } = new MessageChannel();
closedPort.close();

/**
 * Frees arrays now, and leaves them empty. A step makes gigabytes of outputs, which would otherwise pile up until the
 * garbage collector came. Memory that is transferred to a closed port has no owner left.
 */
export function release(...arrays: ArrayBufferView[]): void {
  closedPort.postMessage(
    null,
    arrays.map((array) => array.buffer as ArrayBuffer),
  );
}

export function releaseFeeds(feeds: Feeds): void {
  release(...Object.values(feeds).map((feed) => feed.values));
}

/** Copies an output of the runtime to where it belongs, and frees it. */
export function moveInto(target: Float32Array, output: Float32Array): void {
  target.set(output);
  release(output);
}

/**
 * Holds outputs in buffers that it uses again after each `clear`. Kept as they came, they would go back to the system
 * after every micro-batch, and faulting those pages in again costs several times as much as this copy.
 */
export class Shelf {
  private readonly buffers: Float32Array[] = [];
  private used = 0;

  constructor() {
    // glibc keeps up to twice the largest block yet freed, for blocks below 32 MB. That covers one run's outputs.
    release(new Uint8Array(31 * 2 ** 20));
  }

  clear(): void {
    this.used = 0;
  }

  /** Frees float32 `outputs`, and returns copies that last until `clear`. */
  hold(outputs: Feeds): Feeds {
    const held: Feeds = {};
    for (const [name, { values, shape }] of Object.entries(outputs)) {
      const index = this.used++;
      if ((this.buffers[index]?.length ?? 0) < values.length) this.buffers[index] = new Float32Array(values.length);
      const copy = this.buffers[index].subarray(0, values.length);
      moveInto(copy, values as Float32Array);
      held[name] = { values: copy, shape };
    }
    return held;
  }
}
