// Our side of a contest: `main.ts WORK JOB.json OUTCOME.json`.
import { readFile, writeFile } from "node:fs/promises";
import "onnxruntime-node";
import { drift, neurons, retrieval, sib200 } from "./measures.js";
import { manyVariants, retrievalAndSwap } from "./memory.js";
import { products } from "./products.js";
import { study } from "./study.js";
import { train } from "./train.js";

const WORKS = { retrieval, products, sib200, neurons, drift, study, train, retrievalAndSwap, manyVariants };

export type Works = typeof WORKS;

/** On Linux, `maxRSS` starts from what the parent held when it forked. */
async function peakBytes(): Promise<number> {
  const status = process.platform === "linux" ? await readFile("/proc/self/status", "utf8") : "";
  return 1024 * Number(/VmHWM:\s*(\d+)/.exec(status)?.[1] ?? process.resourceUsage().maxRSS);
}

const [name, jobFile, outcomeFile] = process.argv.slice(2);
const outcome = await WORKS[name as keyof Works](JSON.parse(await readFile(jobFile, "utf8")));
await writeFile(outcomeFile, JSON.stringify({ ...outcome, peakBytes: await peakBytes() }));
