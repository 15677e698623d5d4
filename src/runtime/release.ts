import { MessageChannel } from "node:worker_threads";

const { port1: closedPort } = new MessageChannel();
closedPort.close();

/**
 * Frees arrays now, and leaves them empty. A pass makes gigabytes of outputs, which would otherwise pile up until the
 * garbage collector came. Memory that is transferred to a closed port has no owner left.
 */
export function release(...arrays: ArrayBufferView[]): void {
  closedPort.postMessage(
    null,
    arrays.map((array) => array.buffer as ArrayBuffer),
  );
}

/**
 * Lets each run's outputs take the pages that the last run's left, which costs far less than faulting in new ones:
 * glibc keeps up to twice the largest block yet freed, for blocks below 32 MB.
 */
export function keepFreedPages(): void {
  release(new Uint8Array(31 * 2 ** 20));
}
