// Everything that can be known before the long work: all problems with the input, and what the study will cost.

import type { Backend } from "../../../backend/backend.js";
import { noticePrecision } from "../../../backend/settings.js";
import { speedAt } from "../../../backend/speed.js";
import { listSeries } from "../../../checkpoint/series.js";
import { requireAgreement } from "../../../engine/agreement.js";
import { requireMemory, sweepKey } from "../../../measure/measurement.js";
import { requireDistinctTexts } from "../../../measure/neurons.js";
import { checkComparable } from "../../../model/hybrid.js";
import { type Model, openModel, parameterCount } from "../../../model/model.js";
import { Problems } from "../../../support/errors.js";
import { freeDiskBytes } from "../../../support/files.js";
import { groupBy } from "../../../support/lists.js";
import { checkOutputFolder } from "../../../support/output-folder.js";
import { type Reporter, silentReporter } from "../../../support/reporter.js";
import { formatBytes } from "../../../support/settings.js";
import { firstRequests, guessHubsAndNeurons, partsInTurn, planStudy } from "../plan.js";
import { describeLanguages } from "../records.js";
import { readResults } from "../results.js";
import { type BudgetChoice, type Duration, describeChoice, fitBudget } from "./budget.js";
import { finalOf, type OpenStudy, type StudyModels, withData } from "./open-study.js";
import { type StudySettings, secondsIn } from "./settings.js";

/** Norms, activations and copies grow with a model's width, and products with its square. At this one they take equally long. */
const EVEN_WIDTH = 200;
/** Reading and tokenizing the data, the statistics and the report. */
const FIXED_SECONDS = 5;

/** A sweep reads each model's weights, which on a CPU takes as long as running this many tokens through them. */
const READING_TOKENS = 100;
const LONG_SECONDS = 3600;

/** Above this fraction of unknown tokens, a language's scores say more about the tokenizer than about the model. */
const UNKNOWN_RATE_LIMIT = 0.01;

type Fertility = Record<"tokensPerWord" | "unknownRate" | "byteRate", number>;

export interface CheckResult {
  base: { name: string; family: string; layers: number; parameters: number };
  /** `numbered` where no step is known, so that `step` only counts the checkpoints. */
  checkpoints: { name: string; step: number; numbered?: true }[];
  skipped: { name: string; reason: string }[];
  /** Of the first target language; 0 without parallel text. */
  pairs: number;
  tasks: { name: string; items: number; shots: number }[];
  /** The first of `targetLanguages`. */
  targetLanguage: string;
  targetLanguages: string[];
  /** With the final checkpoint's tokenizer, and with the base's. */
  languages: (Fertility & { name: string; base: Fertility })[];
  /** For an empty store, with the later half of the layers as the hub. */
  estimate: Duration & { memoryBytes: number; scratchBytes: number; flops: number };
  /** What was picked to fit `budget`. */
  budget?: BudgetChoice;
}

interface Estimated {
  study: OpenStudy;
  estimate: CheckResult["estimate"];
}

/** Reads the data and the models' headers. Throws one `InputError` that lists every problem. */
export async function openStudy(
  given: StudySettings,
  backend: Backend,
  reporter: Reporter,
): Promise<{ study: OpenStudy; found: CheckResult }> {
  noticePrecision(given.precision, reporter);
  const problems = new Problems("study");
  await problems.attempt(() => checkOutputFolder(given.out, "study"));
  const models = await openStudyModels(given, problems, reporter);
  const shape = models?.base.architecture;
  const speed = shape && (await problems.attempt(() => speedAt(backend, shape.hiddenSize, shape.ffnSize)));
  const open = async (settings: StudySettings, found: Problems, listener: Reporter): Promise<Estimated | undefined> => {
    const study = await withData(models, settings, found, listener);
    return study && speed ? { study, estimate: await estimateCost(study, backend, speed, found) } : undefined;
  };
  const durationOf = async (settings: StudySettings): Promise<Duration | undefined> => {
    const own = new Problems("study");
    const tried = await open(settings, own, { ...reporter, notice: () => {} });
    return own.any ? undefined : tried?.estimate;
  };
  const time = given.budget;
  const budget =
    time === undefined ? undefined : await problems.attempt(() => fitBudget(given, secondsIn(time), durationOf));
  const opened = await open({ ...given, ...budget?.sizes }, problems, reporter);
  if (!opened) throw problems.toError();

  const { study, estimate: cost } = opened;
  const { settings } = study;
  await problems.attempt(() => requireDistinctTexts(study.measurements.firing, finalOf(study).model));
  const room = await freeDiskBytes(settings.out);
  if (cost.scratchBytes > room) {
    problems.add(
      `Retrieval must keep ${formatBytes(cost.scratchBytes)} of sentence vectors in ${settings.out} while it runs, but ` +
        `that disk has ${formatBytes(room)} free. Make room, raise --memory, or use fewer --pairs.`,
    );
  }
  await problems.attempt(() => requireAgreement(finalOf(study).model, backend, "forward"));
  if (problems.any) throw problems.toError();
  if (budget) reporter.notice(describeChoice(budget, study));

  const { base } = study;
  const found = {
    base: {
      name: base.name,
      family: base.architecture.modelType,
      layers: base.architecture.layers.length,
      parameters: parameterCount(base),
    },
    checkpoints: study.checkpoints.map(({ name, step, numbered }) => ({ name, step, ...(numbered && { numbered }) })),
    skipped: study.skipped,
    pairs: study.targets[0].parallel?.sentences[0].length ?? 0,
    tasks: study.tasks.map(({ name, items, shots }) => ({ name, items: items.length, shots })),
    targetLanguage: study.targets[0].name,
    targetLanguages: study.targets.map(({ name }) => name),
    languages: await compareTokenizers(study, reporter),
    estimate: cost,
    ...(budget && { budget }),
  };
  return { study, found };
}

/** Reads headers only. */
async function openStudyModels(
  settings: StudySettings,
  problems: Problems,
  reporter: Reporter,
): Promise<StudyModels | undefined> {
  const { addBos } = settings;
  const base = await problems.attempt(() => openModel(settings.base, { addBos, reporter }));
  const series = await problems.attempt(() => listSeries(settings.checkpoints, { reporter }));
  if (!series) return undefined;

  const skips = new Set(settings.skip?.map(String));
  const unused = new Set(skips);
  const isSkipped = (...labels: string[]): boolean => {
    for (const label of labels) unused.delete(label);
    return labels.some((label) => skips.has(label));
  };
  const skipped: StudyModels["skipped"] = [];
  for (const { name, reason } of series.unfinished) {
    if (isSkipped(name, /\d+$/.exec(name)?.[0] ?? name) || settings.watch) skipped.push({ name, reason });
    else problems.add(`${reason} To study the others without it, pass --skip ${name}.`);
  }
  const checkpoints: StudyModels["checkpoints"] = [];
  let wanted = 0;
  for (const entry of series.checkpoints) {
    if (isSkipped(entry.name, entry.source, String(entry.step))) {
      skipped.push({ name: entry.name, reason: "Left out with --skip." });
      continue;
    }
    wanted++;
    await problems.attempt(async () => {
      const model = { ...(await openModel(entry.source, { base, addBos, reporter })), name: entry.name };
      if (base) checkComparable(base, model, reporter);
      checkpoints.push({ ...entry, model });
    });
  }
  if (unused.size > 0) {
    // A watching study keeps the steps that its trainer deleted, and they may be skipped too.
    const earlier = await readResults(settings.out).catch(() => undefined);
    for (const { name, step } of earlier?.checkpoints ?? []) isSkipped(name, String(step));
  }
  if (unused.size > 0 && !settings.watch) {
    const known = [...series.checkpoints, ...series.unfinished].map(({ name }) => name).join(", ");
    problems.add(`--skip names ${[...unused].join(", ")}, but the checkpoints are: ${known}.`);
  }
  if (wanted === 0) {
    problems.add(
      `No checkpoint to study in ${settings.checkpoints.join(", ") || "an empty list"}. Give --checkpoints a folder ` +
        "that holds checkpoint-N folders, or the models themselves.",
    );
  }
  return base && checkpoints.length > 0 ? { base, checkpoints, skipped } : undefined;
}

/** Null for a study that is short, or was fitted to a time. */
export function lengthWarning({ estimate, budget, checkpoints, tasks, pairs }: CheckResult): string | null {
  if (budget || estimate.seconds <= LONG_SECONDS) return null;
  const flags = [
    checkpoints.length > 1 && "--swaps-at final",
    tasks.length > 0 && "--fixed-shots, --limit",
    pairs > 0 && "--pairs, --draws",
    "--loss-bytes, --tokens",
  ];
  return (
    `With nothing stored yet, this study takes about ${(estimate.seconds / 3600).toFixed(1)} hours. --budget 20m picks ` +
    `samples that fit that time. Or shorten it yourself with ${flags.filter(Boolean).join(", ")}, or a GPU with --device.`
  );
}

/** Also tokenizes everything, which finds sentences and choices that a model cannot take. */
async function estimateCost(
  study: OpenStudy,
  backend: Backend,
  productSpeed: number,
  problems: Problems,
): Promise<CheckResult["estimate"]> {
  const plans = await problems.attempt(() => planStudy(study, guessHubsAndNeurons(study), silentReporter));
  const parts = [firstRequests(study), ...(plans ? partsInTurn(plans).map(({ requests }) => requests) : [])];
  const total = { seconds: FIXED_SECONDS, firstReportSeconds: 0, flops: 0, memoryBytes: 0, scratchBytes: 0 };
  const readingFlops = backend.device === "cpu" ? 2 * READING_TOKENS * parameterCount(study.base) : 0;
  const speed = productSpeed / (1 + EVEN_WIDTH / study.base.architecture.hiddenSize);
  const counted = new Map<unknown, Set<Model>>();
  for (const [index, requests] of parts.entries()) {
    for (const { measurement, models } of requests) {
      const done = counted.get(measurement) ?? new Set();
      const lacking = models.filter((model) => !done.has(model));
      counted.set(measurement, new Set([...done, ...models]));
      for (const group of groupBy(lacking, sweepKey).values()) {
        await problems.attempt(async () => {
          const cost = (await measurement.prepare(group[0])).cost(group, backend.budget);
          requireMemory(measurement.label, cost, backend);
          total.flops += cost.flops;
          total.seconds += (cost.flops + (cost.otherFlops ?? 0) + cost.chunks * group.length * readingFlops) / speed;
          total.memoryBytes = Math.max(total.memoryBytes, Math.ceil(cost.bytes));
          total.scratchBytes = Math.max(total.scratchBytes, Math.ceil(cost.scratchBytes ?? 0));
        });
      }
    }
    if (index === 1) total.firstReportSeconds = total.seconds;
  }
  return total;
}

async function compareTokenizers(study: OpenStudy, reporter: Reporter): Promise<CheckResult["languages"]> {
  const { model } = finalOf(study);
  const [before, after] = [await describeLanguages(study, study.base), await describeLanguages(study, model)];
  return after.map(({ digest: _digest, ...language }, index) => {
    const { tokensPerWord, unknownRate, byteRate } = before[index];
    const worst = Math.max(unknownRate, language.unknownRate);
    if (worst > UNKNOWN_RATE_LIMIT) {
      reporter.notice(
        `${(100 * worst).toFixed(1)}% of the tokens of ${language.name} are unknown to the tokenizer of ` +
          `${worst === unknownRate ? study.base.name : model.name}, which hides that text from the model.`,
      );
    }
    return { ...language, base: { tokensPerWord, unknownRate, byteRate } };
  });
}
