// run.json says what a folder's checkpoints were trained from, so that another recipe cannot continue them. text.json
// lets other commands know the training text when they are given it.

import { join } from "node:path";
import { z } from "zod";
import { RUN_RECORD } from "../../checkpoint/run-settings.js";
import { fingerprintOf, TEXT_RECORD, type TextRecord } from "../../measure/passages.js";
import { weightsDigest } from "../../model/model.js";
import { InputError } from "../../support/errors.js";
import { digestOf, jsonText, readJsonObject, writeAtomically } from "../../support/files.js";
import type { RunPlan } from "../plan.js";
import type { TextUse } from "../text/token-stream.js";
import { listCheckpoints } from "./checkpoints.js";

const recordSchema = z.object({
  /** Raise it when the same recipe would give another token stream, schedule or initial model. */
  formatVersion: z.literal([1, 2]),
  settings: z.record(z.string(), z.union([z.number(), z.string()])),
  /** Digests of content, so that files may move. The keys are worded for the message that names a change. */
  content: z.record(z.string(), z.string()),
  text: z.array(z.object({ language: z.string(), used: z.number(), available: z.number() })),
});

export type RunIdentity = Pick<z.infer<typeof recordSchema>, "settings" | "content">;

/** All that decides a run's checkpoints, but for the machine. */
export async function identityOf(plan: RunPlan): Promise<RunIdentity> {
  const { start, steps, window, saveEvery, languages } = plan;
  const { batch, lr, warmup, beta1, beta2, epsilon, weightDecay, clip, seed, heldOutBytes, executor } = plan.settings;
  const { precision = "float32" } = plan.settings;
  const { lora } = plan.learner.architecture;
  const optimizer = { lr, warmup, beta1, beta2, epsilon, weightDecay, clip };
  const weights = plan.settings.base ? await weightsDigest(start) : start.config;
  const texts = languages.map(({ name, corpora }) => [name, corpora.map((corpus) => corpus.digest)]);
  const total = steps * batch;
  return {
    settings: {
      steps,
      batch,
      window,
      ...optimizer,
      seed,
      saveEvery,
      heldOutBytes,
      executor,
      ...(!plan.settings.separateLines && { separateLines: "off" }),
      ...(precision !== "float32" && { precision }),
      ...(lora && { lora: lora.rank, loraAlpha: lora.alpha }),
    },
    content: {
      "the base model": digestOf([weights, start.architecture]),
      "the tokenizer": start.tokenizer.digest,
      "the choice of tensors (only)": digestOf(plan.trained),
      "the training text": digestOf(texts),
      "the mix of languages": digestOf(plan.mixture.map((phase) => phase.map((windows) => windows / total))),
      "the held-out text": digestOf([...plan.heldOut]),
    },
  };
}

export async function textRecordOf({ languages }: RunPlan): Promise<TextRecord> {
  const corpora = languages.flatMap((language) => language.corpora);
  const heldOut = [...new Set(corpora.flatMap(({ excluded }) => [...excluded]))];
  const record: TextRecord = { formatVersion: 1, corpora: [], heldOut };
  for (const { source, purpose } of corpora) {
    const { rows, share } = await fingerprintOf(source, purpose);
    record.corpora.push({ rows: rows.map(({ digest }) => digest), share });
  }
  return record;
}

export async function writeRunRecord(plan: RunPlan, identity: RunIdentity, text: TextUse[]): Promise<void> {
  await writeAtomically(join(plan.settings.out, TEXT_RECORD), JSON.stringify(await textRecordOf(plan)));
  await writeAtomically(join(plan.settings.out, RUN_RECORD), jsonText({ formatVersion: 2, ...identity, text }));
}

/** Whether the folder has checkpoints of a run whose record is of the first format. */
export async function holdsFirstFormat(folder: string): Promise<boolean> {
  const record = await readJsonObject(join(folder, RUN_RECORD)).catch(() => undefined);
  return record?.formatVersion === 1 && (await listCheckpoints(folder)).length > 0;
}

/** Throws unless `folder` holds the run that `identity` describes. */
export async function readRunRecord(folder: string, identity: RunIdentity): Promise<TextUse[]> {
  const path = join(folder, RUN_RECORD);
  const { data: record } = recordSchema.safeParse(await readJsonObject(path));
  if (!record) {
    throw new InputError(`${path} is damaged, or from another version of cptscope. Use that one, or a new --out.`);
  }
  // A run in float32 names no precision, and one without LoRA no rank.
  const [before, now] = [record, identity].map(({ settings }): RunIdentity["settings"] => ({
    precision: "float32",
    lora: "unset",
    loraAlpha: "unset",
    separateLines: "on",
    ...settings,
  }));
  const changes = [
    ...Object.entries(now).flatMap(([key, value]) =>
      before[key] === value ? [] : `${key} was ${before[key]} and is now ${value}`,
    ),
    ...Object.keys(identity.content).flatMap((key) =>
      record.content[key] === identity.content[key] ? [] : `${key} has changed`,
    ),
  ];
  if (changes.length > 0) throw anotherRun(folder, changes.join("; "));
  return record.text;
}

export function anotherRun(folder: string, change: string): InputError {
  return new InputError(
    `${folder} holds the checkpoints of another run: ${change}. Undo that to resume, or choose a new --out. ` +
      "To train on from one of them, give it as --base.",
  );
}
