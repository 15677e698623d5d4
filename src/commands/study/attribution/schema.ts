// Attribution's keys in `results.json`, and in the result of `attribute`.

import { z } from "zod";
import { estimate } from "../../../stats/intervals.js";
import { verdictOn } from "../verdicts.js";

const component = z.enum(["embeddings", "attention", "ffn", "norms", "final-norm", "head"]);
const unit = z.object({ layer: z.int(), index: z.int(), share: z.number() });

const languageAttribution = z.object({
  /** The loss at the two ends of the path, and the first less the second. */
  base: z.number(),
  model: z.number(),
  change: estimate,
  /** The change less the sum of the shares. */
  residual: z.number(),
  addsUp: z.boolean(),
  points: z.int(),
  documents: z.int(),
  bytes: z.int(),
  /** By Hugging Face name. */
  tensors: z.record(z.string(), z.number()),
  /** `fraction` is of the change, and null where that is within noise. */
  components: z.array(estimate.extend({ component, fraction: estimate.nullable() })),
  layers: z.array(estimate),
  /** Each layer's attention, FFN and norms. */
  sublayers: z.array(estimate.extend({ layer: z.int(), component })),
  /** A matrix counts with its bias. */
  matrices: z.array(estimate.extend({ layer: z.int(), component, matrix: z.string() })),
  /** Those that did most for the change, be it a gain or a loss. */
  top: z.object({
    heads: z.array(unit),
    neurons: z.array(unit),
    /** Only for a model that has them. */
    experts: z.array(unit).optional(),
    tokens: z.array(z.object({ token: z.string(), id: z.int(), share: z.number() })),
  }),
});

export type LanguageAttribution = z.infer<typeof languageAttribution>;

const studyAttribution = z.object({
  languages: z.record(z.string(), languageAttribution),
  /** On the target language's gain. */
  verdicts: z.array(verdictOn(["hub-learns-little", "attention-learns-more", "neurons-learn-more"])),
});

export type StudyAttribution = z.infer<typeof studyAttribution>;

export const attributionKeys = {
  ofTarget: {
    /** Absent where it was not measured, or the final checkpoint equals the base. */
    attribution: studyAttribution.optional(),
  },
};
