// The kinds of swap, which the settings, the plan, the results and the page all name.

/**
 * `takes` is what comes from the base, and `chosenBy` the finding of a target language that decides it. The first four are
 * the paper's, and run at every checkpoint. The controls run at the final one, under `--controls full`.
 */
const KINDS = {
  hub: { label: "Hub swap", takes: "The hub layers", chosenBy: "hub" },
  random: { label: "Random swap", takes: "As many layers, at random", chosenBy: "hub" },
  attention: { label: "Attention swap", takes: "Attention in the interface layers", chosenBy: "hub" },
  ffn: { label: "FFN swap", takes: "FFN in the layers rich in the target language’s neurons", chosenBy: "neurons" },
  "all-layers": { label: "All layers", takes: "Every layer" },
  embeddings: { label: "Embeddings", takes: "Embeddings and head" }, // absent where the vocabulary changed
  interface: { label: "Interface swap", takes: "The interface layers", chosenBy: "hub" },
  // These three and `attention` make the grid.
  "attention-hub": { label: "Attention in hub", takes: "Attention in the hub layers", chosenBy: "hub" },
  "ffn-interface": { label: "FFN in interface", takes: "FFN in the interface layers", chosenBy: "hub" },
  "ffn-hub": { label: "FFN in hub", takes: "FFN in the hub layers", chosenBy: "hub" },
  window: { label: "Span", takes: "As many adjacent layers as the hub has", chosenBy: "hub" },
  boundary: { label: "Boundary", takes: "One layer and all after it" },
  // These two and `embeddings` stand in where there is no parallel text, and so no hub.
  "all-attention": { label: "All attention", takes: "Attention in every layer" },
  "all-ffn": { label: "All FFNs", takes: "FFN in every layer" },
  custom: { label: "Your variant", takes: "What you selected" },
} as const;

export type SwapKind = keyof typeof KINDS;

export const SWAP_KINDS: Record<SwapKind, { label: string; takes: string; chosenBy?: "hub" | "neurons" }> = KINDS;

/** The name of the checkpoint's answers under the shots that its swaps share. */
export const SHARED_SHOTS = "cpt-shared";

/** Whether results already use this name for a model. */
export function isReservedName(name: string): boolean {
  return [...Object.keys(KINDS), "cpt", SHARED_SHOTS, "base", "__proto__"].includes(name);
}

/** The sweeps have a swap for almost every layer, so they are not measured on the slow outcomes. */
export function isSweep(kind: string): boolean {
  return kind === "window" || kind === "boundary";
}

/** Of the `random` swap. */
export const MAX_DRAWS = 1000;
