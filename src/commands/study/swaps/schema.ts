// The swaps' keys in `results.json`.

import { z } from "zod";
import { swapScoreSchema } from "../../../scoring/comparison.js";
import { swapKind } from "./kinds.js";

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
