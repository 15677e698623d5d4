// Hashes stored tensors in threads of their own, since ONNX Runtime blocks this one while it computes.
import { availableParallelism } from "node:os";
import { Worker } from "node:worker_threads";

const THREAD = new URL("../../dist/checkpoint/hashing-thread.js", import.meta.url);
/** Beyond this the disk is the limit. */
const MOST_THREADS = Math.min(4, Math.ceil(availableParallelism() / 2));
const IDLE_MS = 500;

export interface HashingJob {
  path: string;
  position: number;
  length: number;
  /** Hashed before the bytes. */
  prefix: string;
}

interface Thread {
  worker: Worker;
  /** In the order of the jobs. */
  waiting: ((digest: string | null) => void)[];
  idle?: NodeJS.Timeout;
}

const threads = new Set<Thread>();

/** Null where the bytes could not be read. The caller then reads them itself, to say why. */
export function hashInBackground(job: HashingJob): Promise<string | null> {
  const [least] = [...threads].sort((a, b) => a.waiting.length - b.waiting.length);
  const thread = least && (least.waiting.length === 0 || threads.size >= MOST_THREADS) ? least : startThread();
  clearTimeout(thread.idle);
  thread.worker.ref();
  thread.worker.postMessage(job);
  return new Promise((resolve) => thread.waiting.push(resolve));
}

function startThread(): Thread {
  // The caller's options for Node, such as --eval, are not meant for the thread.
  const thread: Thread = { worker: new Worker(THREAD, { execArgv: [] }), waiting: [] };
  const end = (): void => {
    threads.delete(thread);
    for (const resolve of thread.waiting.splice(0)) resolve(null);
    void thread.worker.terminate();
  };
  thread.worker.on("error", end).on("message", (digest: string | null) => {
    thread.waiting.shift()?.(digest);
    if (thread.waiting.length > 0) return;
    thread.worker.unref();
    thread.idle = setTimeout(end, IDLE_MS).unref();
  });
  threads.add(thread);
  return thread;
}
