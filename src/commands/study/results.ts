// The shape of `results.json`, from which its types come. Each analysis gives its own keys. Keys may be added; none may
// be removed or change meaning within a format version. A number that cannot be computed is null, never NaN.

import { z } from "zod";
import { outcomeSchema, scoreSchema } from "../../scoring/kind.js";
import { estimate } from "../../stats/intervals.js";
import { adviceKeys } from "./advice/schema.js";
import { attributionKeys } from "./attribution.js";
import { driftKeys } from "./drift/schema.js";
import { expertsKeys } from "./experts/schema.js";
import { hubKeys } from "./hub/schema.js";
import { itemsKeys } from "./items/schema.js";
import { neuronsKeys } from "./neurons/schema.js";
import { swapsKeys } from "./swaps/schema.js";
import { trainingKeys } from "./training/schema.js";
import { verdictOn } from "./verdicts.js";

export const RESULTS_FORMAT_VERSION = 1;

/** In the order of `verdicts`. */
export const CLAIMS = [
  "hub-exists",
  "hub-survives-swap",
  "hub-beats-random",
  "hub-beats-depth-matched",
  "attention-drifts-more",
  "attention-routes-neurons",
  "attention-swap-hurts-more",
] as const;

const [text, number] = [z.string(), z.number()];
const verdict = verdictOn(CLAIMS);

const modelFacts = z.object({
  name: text,
  /** The folder or Hub name, as a command would take it. */
  source: text,
  weightsDigest: text,
  tokenizerDigest: text,
  addsBos: z.boolean(),
});

/** `scores` go by outcome id. */
const model = modelFacts.extend({ scores: z.record(text, scoreSchema), ...hubKeys.atModel });

const checkpoint = model.extend({
  step: number,
  /** This score minus the base's, paired by item. */
  gains: z.record(text, estimate),
  ...swapsKeys.atCheckpoint,
  ...driftKeys.atCheckpoint,
  ...neuronsKeys.atCheckpoint,
  ...trainingKeys.atCheckpoint,
});

/** What differs from one target language to the next. */
export const targetResults = z.object({
  targetLanguage: text,
  /** Without parallel text, `pairs` is 0 and the rest is blank. */
  parallel: z.object({ names: z.tuple([text, text]), pairs: number, digest: text }),
  outcomes: z.array(outcomeSchema),
  base: model,
  checkpoints: z.array(checkpoint).min(1),
  /** What the run shows, in plain sentences, most important first. */
  findings: z.array(text),
  /** Empty where the final checkpoint equals the base. */
  verdicts: z.array(verdict),
  ...hubKeys.ofTarget,
  ...swapsKeys.ofTarget,
  ...neuronsKeys.ofTarget,
  ...attributionKeys.ofTarget,
});

/** What is known without any analysis. */
export const studyFacts = z.object({
  name: text,
  /** The study's settings, defaults included, in the form of a study file. */
  settings: z.record(text, z.unknown()),
  controls: z.enum(["basic", "full"]),
  /** The largest loss, as a fraction of the checkpoint's own score, that still counts as "preserved". */
  margin: number,
  family: text,
  layerCount: z.int().min(1),
  /** A tied head counts once. `attention` and `ffn` are those of a layer, on average. */
  parameters: z.object({ total: number, embeddings: number, attention: number, ffn: number, layer: number }),
  languages: z.array(
    z.object({ name: text, digest: text, tokensPerWord: number, unknownRate: number, byteRate: number }),
  ),
  /** Whether the hub was chosen on one half of the sentences, and the swaps judged on the other. */
  splitHalf: z.boolean(),
  skipped: z.array(z.object({ name: text, reason: text })),
  notices: z.array(text),
  /** What is still being measured. Only early reports have this, and `results.json` never does. */
  pending: z.array(text).optional(),
  ...targetResults.pick({ targetLanguage: true, parallel: true }).shape,
});

/** The top level is that of the first target language, but its scores and swaps cover all of them. */
export const resultsSchema = targetResults
  .extend({
    formatVersion: z.literal(RESULTS_FORMAT_VERSION),
    /** The release that wrote this. */
    version: text,
    ...studyFacts.shape,
    ...adviceKeys.ofStudy,
    ...driftKeys.ofStudy,
    ...expertsKeys.ofStudy,
    ...itemsKeys.ofStudy,
    ...trainingKeys.ofStudy,
    /** Each further target language, at the final checkpoint. Its own retrieval is `retrieval` there. */
    otherTargets: z.array(targetResults).optional(),
  })
  .superRefine((results, context) => {
    for (const [place, own] of [results, ...(results.otherTargets ?? [])].entries()) {
      const layers = own.parallel.pairs > 0 ? results.layerCount : 0;
      for (const [index, { scores, retrieval }] of [own.base, ...own.checkpoints].entries()) {
        const path = [
          ...(place > 0 ? ["otherTargets", place - 1] : []),
          ...(index > 0 ? ["checkpoints", index - 1] : ["base"]),
        ];
        const refuse = (message: string): void => context.addIssue({ code: "custom", path, message });
        // zod leaves a key named `__proto__` out of its copy.
        const unscored = own.outcomes.find(({ id }) => id !== "__proto__" && !Object.hasOwn(scores, id));
        if (unscored) refuse(`no score for ${JSON.stringify(unscored.id)}`);
        if (retrieval.accuracy.length !== layers)
          refuse(`retrieval for ${retrieval.accuracy.length} layers, not ${layers}`);
      }
    }
  });

export type StudyResults = z.infer<typeof resultsSchema>;
export type StudyFacts = z.infer<typeof studyFacts>;
export type ModelFacts = z.infer<typeof modelFacts>;
export type CheckpointResult = z.infer<typeof checkpoint>;
export type Verdict = z.infer<typeof verdict>;

export function finalCheckpoint({ checkpoints }: Pick<StudyResults, "checkpoints">): CheckpointResult {
  return checkpoints[checkpoints.length - 1];
}

/** The results as each target language sees them, the first being `results` itself. */
export function byTarget(results: StudyResults): StudyResults[] {
  const blank = { hubs: undefined, attribution: undefined };
  return [results, ...(results.otherTargets ?? []).map((own) => ({ ...results, ...blank, ...own }))];
}

/** False where the final checkpoint has the base's weights. */
export function isTrained({ verdicts }: StudyResults): boolean {
  return verdicts.length > 0;
}
