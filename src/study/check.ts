// Everything that can be known before the long work: all problems with the input, and what the study will cost.

import type { Backend } from "../backend/backend.js";
import { noticePrecision } from "../backend/settings.js";
import { speedAt } from "../backend/speed.js";
import { requireAgreement } from "../engine/agreement.js";
import { requireDistinctTexts } from "../measure/firing.js";
import { requireMemory, sweepKey } from "../measure/measurement.js";
import { parameterCount } from "../model/model.js";
import { freeDiskBytes } from "../support/files.js";
import { groupBy } from "../support/lists.js";
import { checkOutputFolder } from "../support/output-folder.js";
import { type Reporter, silentReporter } from "../support/reporter.js";
import { formatBytes } from "../support/settings.js";
import { anchorRequests, guessAnchor } from "./anchor.js";
import { describeLanguages } from "./gather.js";
import { finalOf, instrumentsFor, type OpenStudy } from "./instruments.js";
import { partsOf, planStudy } from "./plan.js";
import { Problems } from "./problems.js";
import type { StudySettings } from "./settings.js";
import { readStudyData } from "./study-data.js";
import { openStudyModels } from "./study-models.js";

/** Attention, norms and reading weights leave a whole study at about this share of a bare product's speed. */
const EFFICIENCY = 0.8;

/** Above this share of unknown tokens, a language's scores say more about the tokenizer than about the model. */
const UNKNOWN_RATE_LIMIT = 0.01;

interface Fertility {
  tokensPerWord: number;
  unknownRate: number;
  byteRate: number;
}

export interface CheckResult {
  base: { name: string; family: string; layers: number; parameters: number };
  /** `numbered` where no step is known, so that `step` only counts the checkpoints. */
  checkpoints: { name: string; step: number; numbered?: true }[];
  skipped: { name: string; reason: string }[];
  pairs: number;
  tasks: { name: string; items: number; shots: number }[];
  targetLanguage: string;
  /** With the final checkpoint's tokenizer, and with the base's. */
  languages: (Fertility & { name: string; base: Fertility })[];
  /** For an empty store, with the later half of the layers as the hub. */
  estimate: { seconds: number; memoryBytes: number; scratchBytes: number; flops: number };
}

/** Reads the data and the models' headers. Throws one `InputError` that lists every problem. */
export async function openStudy(
  settings: StudySettings,
  backend: Backend,
  reporter: Reporter,
): Promise<{ study: OpenStudy; found: CheckResult }> {
  noticePrecision(settings.precision, reporter);
  const problems = new Problems("study");
  await problems.attempt(() => checkOutputFolder(settings.out, "study"));
  const models = await openStudyModels(settings, problems, reporter);
  const data = await readStudyData(settings, problems, reporter, models?.base);
  if (!models || !data) throw problems.toError();

  const study = { ...models, ...data, settings, instruments: instrumentsFor(settings, models, data) };
  const cost = await estimateCost(study, backend, problems);
  await problems.attempt(() => requireDistinctTexts(study.instruments.firing, finalOf(study).model));
  const room = await freeDiskBytes(settings.out);
  if (cost.scratchBytes > room) {
    problems.add(
      `Retrieval must keep ${formatBytes(cost.scratchBytes)} of sentence vectors in ${settings.out} while it runs, but ` +
        `that disk has ${formatBytes(room)} free. Make room, raise --memory, or use fewer --pairs.`,
    );
  }
  const { hiddenSize, ffnSize } = models.base.architecture;
  const speed = await problems.attempt(() => speedAt(backend, hiddenSize, ffnSize));
  await problems.attempt(() => requireAgreement(finalOf(study).model, backend, "forward"));
  if (problems.any || !speed) throw problems.toError();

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
    pairs: study.parallel.sentences[0].length,
    tasks: study.tasks.map(({ name, items, shots }) => ({ name, items: items.length, shots })),
    targetLanguage: study.target.name,
    languages: await compareTokenizers(study, reporter),
    estimate: { seconds: cost.flops / (EFFICIENCY * speed), ...cost },
  };
  return { study, found };
}

/** Also tokenizes everything, which finds sentences and choices that a model cannot take. */
async function estimateCost(
  study: OpenStudy,
  backend: Backend,
  problems: Problems,
): Promise<Omit<CheckResult["estimate"], "seconds">> {
  const plan = await problems.attempt(() => planStudy(study, guessAnchor(study), silentReporter));
  const later = plan ? partsOf(study, plan).flatMap((part) => part.requests) : [];
  const total = { flops: 0, memoryBytes: 0, scratchBytes: 0 };
  const first = anchorRequests(study);
  for (const request of [...first, ...later]) {
    const { measurement } = request;
    const isDone = first.some((done) => done !== request && done.measurement === measurement);
    const models = request.models.filter((model) => !isDone || model !== finalOf(study).model);
    for (const group of groupBy(models, sweepKey).values()) {
      await problems.attempt(async () => {
        const cost = (await measurement.prepare(group[0])).cost(group, backend.budget);
        requireMemory(measurement.label, cost, backend);
        total.flops += cost.flops;
        total.memoryBytes = Math.max(total.memoryBytes, Math.ceil(cost.bytes));
        total.scratchBytes = Math.max(total.scratchBytes, Math.ceil(cost.scratchBytes ?? 0));
      });
    }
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
          `${worst === unknownRate ? study.base.name : model.name}, which hides that text from the model and flatters its loss.`,
      );
    }
    return { ...language, base: { tokensPerWord, unknownRate, byteRate } };
  });
}
