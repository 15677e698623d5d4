// The other end of `hashInBackground`. It must never load ONNX Runtime, which is not safe in a thread.
import { createHash } from "node:crypto";
import { closeSync, openSync, readSync } from "node:fs";
import { parentPort } from "node:worker_threads";
import type { HashingJob } from "./stored-tensor.js";

const buffer = new Uint8Array(2 ** 20);

function hashOf({ path, position, length, prefix }: HashingJob): string | null {
  const descriptor = openSync(path, "r");
  try {
    const hash = createHash("sha256").update(prefix);
    for (let done = 0; done < length; ) {
      const count = readSync(descriptor, buffer, 0, Math.min(buffer.length, length - done), position + done);
      if (count === 0) return null;
      hash.update(buffer.subarray(0, count));
      done += count;
    }
    return hash.digest("hex");
  } finally {
    closeSync(descriptor);
  }
}

parentPort?.on("message", (job: HashingJob) => parentPort?.postMessage(hashOf(job)));
