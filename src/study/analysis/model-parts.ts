// A model as a list of the parts that a recommendation can train or freeze.
import { formatRanges, groupBy } from "../../support/lists.js";
import type { CheckpointMeasurements, StudyMeasurements } from "../measurements.js";
import type { Swap } from "./swaps.js";

const BLOCK_KINDS = ["attention", "ffn", "norms"] as const;

export interface Part {
  /** As a selector spells it. */
  kind: (typeof BLOCK_KINDS)[number] | "embeddings" | "head" | "final-norm";
  /** Null outside the blocks. */
  layer: number | null;
  /** Hugging Face names. */
  tensors: string[];
  /** Whether training changed it. */
  moved: boolean;
}

/** Matches `layers.3.` or `h.3.`, which begins the name of a block's tensor after any prefix. */
export const BLOCK_NAME = /\w+\.(\d+)\./;

export function partsOf(study: StudyMeasurements, { drift }: CheckpointMeasurements): Part[] {
  const groups = groupBy(Object.keys(drift.tensors), (name) => JSON.stringify(placeOf(name)));
  return [...groups.values()].map((tensors) => {
    const place = placeOf(tensors[0]);
    const resized = !study.sameVocabulary && (place.kind === "embeddings" || place.kind === "head");
    return { ...place, tensors, moved: resized || tensors.some((name) => drift.tensors[name].meanAbs > 0) };
  });
}

function placeOf(name: string): Pick<Part, "kind" | "layer"> {
  const block = BLOCK_NAME.exec(name);
  if (block) {
    const layer = Number(block[1]);
    if (/\.(self_attn|attn|attention)\./.test(name)) return { kind: "attention", layer };
    return { kind: name.includes(".mlp.") ? "ffn" : "norms", layer };
  }
  if (/norm|ln_f/.test(name)) return { kind: "final-norm", layer: null };
  return { kind: /lm_head|embed_out/.test(name) ? "head" : "embeddings", layer: null };
}

/** Whether the swap took this part from the base. */
export function isTaken({ kind, layer }: Part, swap: Swap): boolean {
  if (swap.kind === "embeddings") return kind === "embeddings" || kind === "head";
  if (layer === null || !swap.draws[0].layers.includes(layer)) return false;
  if (swap.kind.startsWith("attention")) return kind === "attention";
  return swap.kind.startsWith("ffn") ? kind === "ffn" : true;
}

/** The shortest selector for `chosen`, some of a model's `parts`. */
export function selectorOfParts(chosen: Part[], parts: Part[]): string {
  const isWhole = (layer: number): boolean => parts.every((part) => part.layer !== layer || chosen.includes(part));
  const layersByName = new Map<string, number[]>(["layers", ...BLOCK_KINDS].map((name) => [name, []]));
  for (const { kind, layer } of chosen) {
    if (layer !== null) layersByName.get(isWhole(layer) ? "layers" : kind)?.push(layer);
  }
  return [
    ...[...layersByName].flatMap(([name, layers]) => (layers.length > 0 ? `${name}@${formatRanges(layers)}` : [])),
    ...["embeddings", "head", "final-norm"].filter((kind) => chosen.some((part) => part.kind === kind)),
  ].join("+");
}

export function parametersOf({ kind }: Part, { parameters, layerCount, tiedHead }: StudyMeasurements): number {
  const afterBlocks = parameters.total - layerCount * parameters.layer - parameters.embeddings;
  const head = tiedHead ? 0 : Math.min(parameters.embeddings, afterBlocks);
  switch (kind) {
    case "attention":
    case "ffn":
      return parameters[kind];
    case "norms":
      return parameters.layer - parameters.attention - parameters.ffn;
    case "embeddings":
      return parameters.embeddings;
    case "head":
      return head;
    case "final-norm":
      return afterBlocks - head;
  }
}
