// A job that ends well leaves a receipt, which names the stored results of its step.
import { readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import type { JobStep } from "../../../cluster/slurm/queue.js";
import { Store } from "../../../store/store.js";
import { digestOf, kindOfPath, readJsonObject, writeAtomically } from "../../../support/files.js";
import { silentReporter } from "../../../support/reporter.js";
import { slurmFolder } from "./manifest.js";

const receiptSchema = z.object({
  formatVersion: z.literal(1),
  /** Keys of the store. */
  keys: z.array(z.string()),
  /** How many of them this job computed. */
  computed: z.int(),
  /** The report's receipt: a digest of results.json. */
  results: z.string().optional(),
});

export type Receipt = z.output<typeof receiptSchema>;

/** Keeps the key of every result that it has found or taken. */
export class RecordingStore extends Store {
  readonly keys = new Set<string>();

  override async read(key: string): Promise<unknown> {
    const result = await super.read(key);
    if (result !== undefined) this.keys.add(key);
    return result;
  }

  override async write(key: string, label: string, result: unknown): Promise<void> {
    await super.write(key, label, result);
    this.keys.add(key);
  }
}

function pathOf(out: string, { key }: JobStep): string {
  return join(slurmFolder(out), "done", `${key}.json`);
}

export async function writeReceipt(out: string, step: JobStep, receipt: Omit<Receipt, "formatVersion">): Promise<void> {
  await writeAtomically(pathOf(out, step), JSON.stringify({ formatVersion: 1, ...receipt }));
}

export async function withdrawReceipt(out: string, step: JobStep): Promise<void> {
  await rm(pathOf(out, step), { force: true });
}

/** Undefined if there is none, or if what it names has since been removed, damaged or replaced. */
export async function readReceipt(out: string, step: JobStep): Promise<Receipt | undefined> {
  const receipt = receiptSchema.safeParse(await readJsonObject(pathOf(out, step)).catch(() => undefined)).data;
  if (!receipt) return undefined;
  if (receipt.results !== undefined) {
    const hasPage = (await kindOfPath(join(out, "report.html"))) === "file";
    return hasPage && receipt.results === (await resultsDigest(out)) ? receipt : undefined;
  }
  const store = new Store(join(out, "store"), silentReporter);
  for (const key of receipt.keys) if ((await store.read(key)) === undefined) return undefined;
  return receipt;
}

export async function resultsDigest(out: string): Promise<string> {
  return digestOf(await readFile(join(out, "results.json"), "utf8").catch(() => ""));
}
