// Our side of a contest: `main.ts WORK JOB.json OUTCOME.json`.
import { readFile, writeFile } from "node:fs/promises";
import "onnxruntime-node";
import { TorchBackend } from "../../dist/backend/torch/backend.js";
import { peakResidentBytes } from "../../dist/support/memory.js";
import { attribute, drift, merges, neurons, retrieval, sample, sib200, translate } from "./measures.js";
import { attributionSweep, backwardSweep, manyVariants, repairStep, retrievalAndSwap } from "./memory.js";
import { metaStudy, metaWriting } from "./meta-study.js";
import { products } from "./products.js";
import { study } from "./study.js";
import { train } from "./train.js";

const WORKS = {
  retrieval,
  products,
  sib200,
  translate,
  sample,
  neurons,
  drift,
  merges,
  study,
  train,
  retrievalAndSwap,
  manyVariants,
  attribute,
  backwardSweep,
  attributionSweep,
  repairStep,
  metaStudy,
  metaWriting,
};

export type Works = typeof WORKS;

// The torch engine's memory is that of its worker too, which only the worker knows.
let workerBytes = 0;
const { close } = TorchBackend.prototype;
TorchBackend.prototype.close = async function (): Promise<void> {
  workerBytes = Math.max(workerBytes, (await this.usage()).peakBytes);
  return close.call(this);
};

const [name, jobFile, outcomeFile] = process.argv.slice(2);
const outcome = await WORKS[name as keyof Works](JSON.parse(await readFile(jobFile, "utf8")));
await writeFile(outcomeFile, JSON.stringify({ ...outcome, peakBytes: peakResidentBytes() + workerBytes }));
