// Our side of a contest: `main.ts WORK JOB.json OUTCOME.json`.
import { readFile, writeFile } from "node:fs/promises";
import "onnxruntime-node";
import { peakResidentBytes } from "../../dist/support/memory.js";
import { drift, neurons, retrieval, sib200 } from "./measures.js";
import { manyVariants, retrievalAndSwap } from "./memory.js";
import { products } from "./products.js";
import { study } from "./study.js";
import { train } from "./train.js";

const WORKS = { retrieval, products, sib200, neurons, drift, study, train, retrievalAndSwap, manyVariants };

export type Works = typeof WORKS;

const [name, jobFile, outcomeFile] = process.argv.slice(2);
const outcome = await WORKS[name as keyof Works](JSON.parse(await readFile(jobFile, "utf8")));
await writeFile(outcomeFile, JSON.stringify({ ...outcome, peakBytes: peakResidentBytes() }));
