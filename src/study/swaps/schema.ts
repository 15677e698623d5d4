// The swaps' keys in `results.json`.

import { z } from "zod";
import { swapScoreSchema } from "../../store/paired-scores.js";

/**
 * What was put back from the base. The paper's four run at every checkpoint. The controls run at the final one, under
 * `--controls full`.
 */
const swapKind = z.enum([
  "hub",
  "random", // as many layers as the hub has; one variant for each seed
  "attention", // in the interface layers
  "ffn", // in the layers rich in the target language's neurons
  "all-layers",
  "embeddings", // embeddings and head alone; absent where the vocabulary changed
  "interface", // the reverse of the hub swap
  "attention-hub", // these three and `attention` make the grid
  "ffn-interface",
  "ffn-hub",
  "window", // one variant for each contiguous run of as many layers as the hub has
  "boundary", // one variant for each first layer b: layers b to the last
  "all-attention", // these two and `embeddings` stand in where there is no parallel text, and so no hub
  "all-ffn",
  "custom", // from `--variant`
]);

export type VariantKind = z.infer<typeof swapKind> | "cpt";

export function isKindOfVariant(name: string): boolean {
  return [...swapKind.options, "cpt", "base", "__proto__"].includes(name);
}

/** The sweeps have a variant for almost every layer, so they are measured on retrieval and loss alone. */
export function isSweep(kind: VariantKind): boolean {
  return kind === "window" || kind === "boundary";
}

const scoredSwap = z.object({
  variant: swapKind,
  /** The user's name for a `custom` one. */
  name: z.string().optional(),
  /** The further target language whose hub or neurons chose it. */
  target: z.string().optional(),
  /** One selector, and its layers, for each draw. Only `random` has several, and its scores are their mean. */
  draws: z.array(z.object({ take: z.string(), layers: z.array(z.number()) })).min(1),
  parameters: z.number(),
  /** By outcome id. */
  scores: z.record(z.string(), swapScoreSchema),
  /** Of the tasks where the checkpoint beats guessing, retrieval included: the one with the lowest relative change. */
  worstTask: z.string().nullable(),
});

export type ScoredSwap = z.infer<typeof scoredSwap>;

export const swapsKeys = {
  atCheckpoint: {
    /** `window` and `boundary` appear once for each position. */
    swaps: z.array(scoredSwap),
  },
  ofTarget: {
    /** By outcome id: the hub's place among the contiguous windows of its size, 1 being the least harmful. */
    hubRank: z.record(z.string(), z.object({ rank: z.number(), of: z.number(), p: z.number().nullable() })).nullable(),
  },
};
