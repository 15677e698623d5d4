// Saving a run and resuming it. Each checkpoint appears whole, by rename.

import { mkdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { BYTES_PER_ELEMENT } from "../backend/backend.js";
import { byteLengthOf } from "../checkpoint/tensor.js";
import { RUN_RECORD } from "../checkpoint/training-run.js";
import { languageName } from "../data/languages.js";
import { samplesToRecord, TEXT_RECORD, type TextRecord, textRecordFor } from "../measure/passages.js";
import { writeModel } from "../model/export.js";
import { holdsTokens } from "../model/layout.js";
import { type Model, openModel, tensorOf, weightsDigest } from "../model/model.js";
import { prepareCard } from "../report/card.js";
import { COUNT, DECIMAL, quantity, show } from "../report/numbers.js";
import type { Columns } from "../report/sections.js";
import { terminalTable } from "../report/text.js";
import { percent } from "../scoring/wording.js";
import { InputError } from "../support/errors.js";
import {
  digestOf,
  freeDiskBytes,
  jsonText,
  kindOfPath,
  readJsonAs,
  readJsonObject,
  writeAtomically,
} from "../support/files.js";
import { listText, sum } from "../support/lists.js";
import { publishFolder } from "../support/output-folder.js";
import type { Reporter } from "../support/reporter.js";
import { formatBytes } from "../support/settings.js";
import type { Executor, Resumption } from "./executors.js";
import { readLearned, writeAdapter } from "./lora.js";
import { learnedParameters } from "./parts.js";
import type { RunPlan } from "./plan.js";
import { recipeSchema, sourcesByLanguage } from "./recipe.js";
import {
  checkpointAt,
  initialFolder,
  RESUME,
  type RunLog,
  removeOlderOptimizerStates,
  type SavedCheckpoint,
  writeLog,
} from "./run-folder.js";
import type { TextUse } from "./token-stream.js";

const STATE_FILE = "state.json";
const stateSchema = z.object({ formatVersion: z.literal(1), executor: z.unknown() });

/** Stores the random weights of a run from scratch, and gives them back as a model that reads from there. */
export async function saveInitialModel(plan: RunPlan, isResumed: boolean, writeCard: RunCard): Promise<Model> {
  const folder = initialFolder(plan.settings.out);
  if (!isResumed) await rm(folder, { recursive: true, force: true });
  if ((await kindOfPath(folder)) === "missing") {
    await publishFolder(folder, (into) =>
      writeModel(plan.start, into).then(() => writeCard(into, { steps: [], heldOut: [] })),
    );
  }
  return { ...plan.start, tensors: (await openModel(folder)).tensors };
}

/** `beforeRename` may still stop the checkpoint from appearing, by throwing. */
export async function saveCheckpoint(
  plan: RunPlan,
  contents: { model: Model; executor: Executor; log: RunLog; writeCard: RunCard },
  beforeRename: () => Promise<void>,
): Promise<void> {
  const { out } = plan.settings;
  // A run of the first format began without one.
  if ((await kindOfPath(join(out, TEXT_RECORD))) === "missing") await writeTextRecord(plan);
  await publishFolder(checkpointAt(out, contents.log.steps.length).directory, async (folder) => {
    await mkdir(join(folder, RESUME));
    const executor = await contents.executor.saveState(join(folder, RESUME));
    await writeAtomically(join(folder, RESUME, STATE_FILE), `${JSON.stringify({ formatVersion: 1, executor })}\n`);
    await writeLog(folder, contents.log, plan);
    const tables = plan.learned.filter((name) => holdsTokens(plan.start.architecture, name));
    if (plan.adapterBase)
      await writeAdapter(contents.model, plan.adapterBase, folder, plan.tokenRows && { tables, rows: plan.tokenRows });
    else await writeModel(contents.model, folder);
    await contents.writeCard(folder, contents.log);
    await beforeRename();
  });
  await removeOlderOptimizerStates(out);
}

/** Writes the model card of the checkpoint that a log ends at. */
type RunCard = (folder: string, log: RunLog) => Promise<void>;

export async function cardOfRun(plan: RunPlan): Promise<RunCard> {
  const { settings, languages, steps, window } = plan;
  const write = await prepareCard({
    command: { name: "train", schema: recipeSchema },
    settings: {
      ...settings,
      text: Object.fromEntries(await sourcesByLanguage(settings.text)),
      heldOut: Object.fromEntries(await sourcesByLanguage(settings.heldOut)),
    },
    models: { base: plan.base },
    texts: new Map(languages.flatMap(({ corpora }) => corpora.map(({ source, digest }) => [source, digest]))),
    languages: languages.map(({ name }) => name),
    isAdapter: !!plan.adapterBase,
  });
  return (folder, log) => {
    const step = log.steps.length;
    const [first, last] = [log.heldOut.at(0)?.bitsPerByte ?? {}, log.heldOut.at(-1)?.bitsPerByte ?? {}];
    const how = plan.adapterBase ? "BASE, trained with LoRA" : settings.base ? "BASE, trained" : "Trained from scratch";
    const columns: Columns<string> = {
      Language: languageName,
      "Step 0": (name) => quantity(first[name], DECIMAL),
      [`Step ${step}`]: (name) => quantity(last[name], DECIMAL),
    };
    return write(folder, [
      step === 0
        ? "The random weights that a run from scratch starts with."
        : `${how} for ${step} of ${steps} steps: ${show(step * settings.batch * window, COUNT)} tokens, in windows of ` +
          `${window}. The run trains ${show(learnedParameters(plan), COUNT)} parameters, on ` +
          `${listText(languages.map(({ name }) => languageName(name)))}.` +
          (plan.replay
            ? ` Self-replay adds the base's own text, as ${percent(plan.replay.use.share)} of all tokens.`
            : ""),
      { title: "Held-out loss", content: terminalTable(Object.keys(last), columns, "", "In bits per byte.") },
    ]);
  };
}

/** The model of a checkpoint, with its frozen tensors still read from `start`, and where its optimizer's state lies. */
export async function openForResuming(
  { step, directory }: SavedCheckpoint,
  start: Model,
  { learned, adapterBase, tokenRows }: RunPlan,
): Promise<{ model: Model; resumption: Resumption }> {
  const folder = join(directory, RESUME);
  const path = join(folder, STATE_FILE);
  const state = await readJsonAs(stateSchema, path);
  if (!state) {
    throw new InputError(
      `${path} is missing, damaged or from another version of cptscope, so the run cannot resume. ` +
        `Start again in a new --out, or train on with --base ${directory}.`,
    );
  }
  const saved = adapterBase
    ? await readLearned(directory, start, adapterBase, tokenRows)
    : (await openModel(directory)).tensors;
  const tensors = new Map(start.tensors);
  for (const name of learned) {
    const [tensor, { shape }] = [saved.get(name), tensorOf(start, name)];
    if (!tensor || String(tensor.shape) !== String(shape)) {
      throw new InputError(
        `${directory} lacks ${name} of shape [${shape}]. Put the original back, or choose a new --out.`,
      );
    }
    tensors.set(name, tensor);
  }
  return { model: { ...start, tensors }, resumption: { step, checkpoint: directory, folder, state: state.executor } };
}

/** Bytes for the rest of the run, and for its next checkpoint alone. */
export function diskNeeds(plan: RunPlan, stepsTaken: number): { needed: number; least: number } {
  const trained = new Set(plan.learned);
  const learnedBytes = (name: string): number => learnedParameters(plan, [name]) * BYTES_PER_ELEMENT.F32;
  const copies = plan.adapterBase?.roots.length ?? 1;
  const saved = [...plan.learner.tensors].filter(([name]) => !plan.adapterBase || trained.has(name));
  const weights = sum(
    saved.map(([name, tensor]) => (trained.has(name) ? copies * learnedBytes(name) : byteLengthOf(tensor))),
  );
  const moments = 2 * sum(plan.learned.map(learnedBytes));
  const remaining = Math.ceil((plan.steps - stepsTaken) / plan.saveEvery);
  // During a save, torchrun's workers hand over one more copy of the trained weights.
  const least = weights + moments + (plan.settings.executor === "torchrun" ? moments / 2 : 0);
  return { needed: least + (remaining - 1) * weights + (remaining > 1 && stepsTaken === 0 ? moments : 0), least };
}

export async function checkDiskSpace(plan: RunPlan, stepsTaken: number, reporter: Reporter): Promise<void> {
  const { out } = plan.settings;
  const { needed, least } = diskNeeds(plan, stepsTaken);
  const free = await freeDiskBytes(out);
  if (free >= needed) return;
  const message =
    `${out} has ${formatBytes(free)} free, but the run's checkpoints need ${formatBytes(needed)}. ` +
    "Free some space, or choose another --out or a larger --save-every.";
  if (free < least) throw new InputError(message);
  reporter.notice(message);
}

// run.json says what a folder's checkpoints were trained from, so that another recipe cannot continue them. text.json
// lets other commands know the training text when they are given it.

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
      ...{ steps, batch, window, ...optimizer, seed, saveEvery, heldOutBytes, executor },
      ...(!plan.settings.separateLines && { separateLines: "off" }),
      // Under torchrun it goes with the device, which may change.
      ...(precision !== "float32" && executor === "local" && { precision }),
      ...(lora && { lora: lora.rank, loraAlpha: lora.alpha }),
      ...(plan.replay && { selfReplay: plan.replay.use.share, replayTokens: plan.replay.use.distinctTokens }),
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

export async function textRecordOf({ languages, settings: { base } }: RunPlan): Promise<TextRecord> {
  const corpora = languages.flatMap((language) => language.corpora);
  const heldOut = [...new Set(corpora.flatMap(({ excluded }) => [...excluded]))];
  const samples = [];
  for (const { source, purpose } of corpora) samples.push(...(await samplesToRecord(source, purpose)));
  const earlier = base ? (await textRecordFor(base))?.[1].runs : undefined;
  return { formatVersion: 1, runs: [...(earlier ?? []), { samples, heldOut }] };
}

async function writeTextRecord(plan: RunPlan): Promise<void> {
  await writeAtomically(join(plan.settings.out, TEXT_RECORD), JSON.stringify(await textRecordOf(plan)));
}

export async function writeRunRecord(plan: RunPlan, identity: RunIdentity, text: TextUse[]): Promise<void> {
  await writeTextRecord(plan);
  const formatVersion = plan.languages[0].corpora[0].isFirstFormat ? 1 : 2;
  await writeAtomically(join(plan.settings.out, RUN_RECORD), jsonText({ formatVersion, ...identity, text }));
}

/** Throws unless `folder` holds the run that `identity` describes. */
export async function readRunRecord(folder: string, identity: RunIdentity): Promise<TextUse[]> {
  const path = join(folder, RUN_RECORD);
  const { data: record } = recordSchema.safeParse(await readJsonObject(path));
  if (!record) {
    throw new InputError(`${path} is damaged, or from another version of cptscope. Use that one, or a new --out.`);
  }
  // A run in float32 names no precision, and one without LoRA no rank.
  const unset = { lora: "unset", loraAlpha: "unset", selfReplay: "unset", replayTokens: "unset" };
  const unsaid: RunIdentity["settings"] = { precision: "float32", separateLines: "on", ...unset };
  const [before, now] = [record, identity].map(({ settings }) => ({ ...unsaid, ...settings }));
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
