// The kinds of swap, which the settings, the plan and the results all name.

import { z } from "zod";

/**
 * What was put back from the base. The paper's four run at every checkpoint. The controls run at the final one, under
 * `--controls full`.
 */
export const swapKind = z.enum([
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

/** Of the `random` swap. */
export const MAX_DRAWS = 1000;
