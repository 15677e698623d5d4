// Which parts of a checkpoint are put back from the base.
import { hybridOf } from "../model/hybrid.js";
import { countParameters } from "../model/layout.js";
import { isTied, type Model } from "../model/model.js";
import { type LayerRoles, select, selectorOf } from "../model/selector.js";
import { sameVocabulary } from "../model/vocabulary.js";
import { range } from "../support/lists.js";
import { Random } from "../support/random.js";
import type { Variant, VariantKind } from "./measurements.js";

export interface PlannedVariant extends Variant {
  model: Model;
}

export interface SwapChoices {
  roles: LayerRoles;
  /** Where the FFN swap takes place. */
  ffnLayers: number[];
  draws: number;
  seed: number;
}

export const MAX_DRAWS = 1000;

/** Two seeds share no draw, so that a run with another seed is a replication. */
export function seedOfDraw(seed: number, draw: number): number {
  return seed * MAX_DRAWS + draw;
}

/** The sweeps have a variant for almost every layer, so they are measured on retrieval and loss alone. */
export function runsTasks({ kind }: Variant): boolean {
  return kind !== "window" && kind !== "boundary";
}

/** The checkpoint itself comes first. A swap of no layers is left out. */
export function planVariants(base: Model, model: Model, choices: SwapChoices, withControls: boolean): PlannedVariant[] {
  const { hub, interface: outside } = choices.roles;
  const layerCount = model.architecture.layers.length;
  const variants: PlannedVariant[] = [{ kind: "cpt", take: "", layers: [], parameters: 0, model }];
  const add = (kind: VariantKind, take: string, layers: number[]): void => {
    const slots = select(model.architecture, take);
    const own = slots.filter((slot) => slot.component !== "head" || !isTied(model));
    variants.push({ kind, take, layers, parameters: countParameters(own), model: hybridOf(base, model, slots) });
  };
  const swap = (kind: VariantKind, part: "layers" | "attention" | "ffn", layers: number[]): void => {
    const ascending = layers.toSorted((a, b) => a - b);
    if (layers.length > 0) add(kind, selectorOf(part, layers), ascending);
  };
  const run = (first: number, count: number): number[] => range(count).map((offset) => first + offset);

  swap("hub", "layers", hub);
  for (const draw of range(choices.draws)) {
    swap("random", "layers", new Random(seedOfDraw(choices.seed, draw)).sample(layerCount, hub.length));
  }
  swap("attention", "attention", outside);
  swap("ffn", "ffn", choices.ffnLayers);
  if (!withControls) return variants;

  swap("all-layers", "layers", range(layerCount));
  const samePositions = base.architecture.maxPositions === model.architecture.maxPositions;
  if (sameVocabulary(base, model) && (samePositions || !model.architecture.family.positions)) {
    add("embeddings", "embeddings+head", []);
  }
  swap("interface", "layers", outside);
  swap("attention-hub", "attention", hub);
  swap("ffn-interface", "ffn", outside);
  swap("ffn-hub", "ffn", hub);
  for (const first of range(layerCount - hub.length + 1)) swap("window", "layers", run(first, hub.length));
  for (const first of range(layerCount)) swap("boundary", "layers", run(first, layerCount - first));
  return variants;
}
