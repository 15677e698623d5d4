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
