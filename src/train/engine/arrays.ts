import { release } from "../../runtime/release.js";
import type { Feeds } from "../../runtime/runtime.js";

export function releaseFeeds(feeds: Feeds): void {
  release(...Object.values(feeds).map((feed) => feed.values));
}

/**
 * Holds outputs in buffers that it uses again after each `clear`. Kept as they came, they would go back to the system
 * after every micro-batch, and faulting those pages in again costs several times as much as this copy.
 */
export class Shelf {
  private readonly buffers: Float32Array[] = [];
  private used = 0;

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
      copy.set(values as Float32Array);
      release(values);
      held[name] = { values: copy, shape };
    }
    return held;
  }
}
