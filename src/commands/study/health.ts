// Whether the checkpoints are broken, and which is the best. Each one's checks are stored as one result, so shards, Slurm
// and the estimate treat them as any other measurement, and a report needs neither a device nor the base's own text.

import { join } from "node:path";
import { STEP_CHUNKS } from "../../engine/cost.js";
import { templatesOf } from "../../measure/decoding.js";
import { type Measurement, sweepKey } from "../../measure/measurement.js";
import { prepareScoring } from "../../measure/scoring.js";
import { type Model, modelDigest } from "../../model/model.js";
import { healthFaults, healthSummary, healthTable } from "../../report/health.js";
import { bulletList, paragraph, type Section, type SectionItem } from "../../report/sections.js";
import {
  BEST_RULE,
  type Check,
  checkHealth,
  type Health,
  healthOf,
  healthSchema,
  type ModelHealth,
} from "../../scoring/health.js";
import { languageOf } from "../../scoring/outcomes.js";
import { Measurer } from "../../store/measurer.js";
import { Store } from "../../store/store.js";
import { InputError } from "../../support/errors.js";
import { VERSION } from "../../support/files.js";
import { range } from "../../support/lists.js";
import { type Reporter, silentReporter } from "../../support/reporter.js";
import { type Analysis, combined, measuring } from "./analysis.js";
import type { CheckpointResult, Results, StudyResults } from "./results.js";

declare module "./records.js" {
  interface ModelRecords {
    /** Of this model alone. */
    health?: Health;
  }
}

export const healthKeys = { ofStudy: { health: healthSchema.optional() } };

/**
 * An estimate may sample nothing, so it takes the checks of a model as so many texts, in so many sweeps and steps of
 * writing. The base's own text is so many more.
 */
const [TEXTS, TOKENS, SWEEPS, WRITING_STEPS, SAMPLES] = [88, 128, 6, 40, 64];

/** For the base, this samples its own text and scores it, which every checkpoint's checks then find done. */
export function healthMeasurement(base: Model, out: string): Measurement<Health> {
  const filesOf = async (model: Model): Promise<unknown> => [
    [model.name, model.config, model.generation?.settings],
    [...(await templatesOf(model))],
  ];
  return {
    label: "health",
    // A release may set other limits. It judges anew, from the measurements below, which have keys of their own.
    identity: async (model) => [
      ["health", VERSION, await modelDigest(base), sweepKey(base)],
      [await filesOf(base), await filesOf(model)],
    ],
    async prepare({ architecture: { maxPositions, vocabularySize } }) {
      const length = Math.min(TOKENS, maxPositions);
      const standIns = range(TEXTS).map((text) => ({
        ids: new Int32Array(length).fill(text % vocabularySize),
        scored: length - 1,
      }));
      const scoring = prepareScoring(standIns, () => null);
      return {
        cost(models, budget) {
          const cost = scoring.cost(models, budget);
          const samples = Number(models[0].config === base.config);
          const chunks = SWEEPS + STEP_CHUNKS * (WRITING_STEPS + samples * length);
          return { ...cost, flops: cost.flops * (1 + (samples * SAMPLES) / TEXTS), chunks };
        },
        async run(models, { backend, progress }, deliver) {
          const reporter: Reporter = {
            ...silentReporter,
            progress: (label) => ({ advance: (units) => progress.advance(units, label), finish() {} }),
          };
          const measurer = new Measurer(new Store(join(out, "store"), reporter), backend, reporter);
          try {
            for (const [index, model] of models.entries()) {
              const { health } = await checkHealth(base, [model], measurer, reporter);
              await measurer.flush();
              await deliver(index, health);
            }
          } catch (error) {
            if (!(error instanceof InputError)) throw error;
            throw new InputError(`${error.message} To study without the checks of health, pass --no-health.`);
          } finally {
            await measurer.close();
          }
        },
      };
    },
  };
}

export const healthAnalysis: Analysis = {
  planModel: ({ measurements: { health } }, model) =>
    health && combined([measuring(health, model)], ([own]) => ({ health: own })),
  conclude(_own, { study, references }, checkpoints) {
    const checked = study.checkpoints.flatMap(({ health }) => health ?? []);
    if (checked.length === 0) return {};
    const health = joinedHealth(checked);
    const outcomes = references.map(({ outcome }) => outcome);
    return { health: { ...health, best: bestOf(health.models, { outcomes, checkpoints }) } };
  },
  page: async () => ({ sections }),
};

/** From those of single checkpoints, in the order of training. */
export function joinedHealth(each: Health[]): Health {
  return healthOf(
    each.flatMap(({ models }) => models),
    each.flatMap(({ outcomes }) => outcomes),
  );
}

/** By `BEST_RULE`, on the losses that the study has measured. */
export function bestOf(
  models: ModelHealth[],
  { outcomes, checkpoints }: Pick<StudyResults, "outcomes" | "checkpoints">,
): string | null {
  const losses = outcomes.filter(languageOf);
  const withLosses = models.flatMap((model) => {
    const { scores, gains } = checkpoints.find(({ name }) => name === model.name) as CheckpointResult;
    const checks = losses.map(({ id }): [string, Check] => {
      const { value } = scores[id];
      const base = value - gains[id].value;
      const interval = { value, low: base + gains[id].low, high: base + gains[id].high };
      return [id, { ...model.checks.files, base, ...interval, harm: value / base - 1 }];
    });
    return { ...model, checks: Object.fromEntries(checks) };
  });
  return healthOf(withLosses, losses).best;
}

function sections({ health }: Results): Section[] {
  if (!health) return [];
  const faults = healthFaults(health);
  const content: SectionItem[] = [
    ...(faults.length > 0 ? [bulletList("caution", faults)] : []),
    ...healthTable({ ...health, models: health.models.slice(-1) }),
  ];
  if (health.models.length > 1) {
    const tables = healthTable(health).map((own) => ({ ...own, name: "health-by-step", title: "Every checkpoint" }));
    content.push(paragraph(`${healthSummary(health)} ${BEST_RULE}`), ...tables);
  }
  return [{ id: "health", title: "Health", content }];
}
