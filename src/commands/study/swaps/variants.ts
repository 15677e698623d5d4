// Which parts of a checkpoint are put back from the base.

import { unitsByLayer } from "../../../measure/neurons.js";
import { hybridOf } from "../../../model/hybrid.js";
import { countParameters } from "../../../model/layout.js";
import { isTied, type Model, sameVocabulary } from "../../../model/model.js";
import { type LayerRoles, parseLayers, selectorOf, selectShares } from "../../../model/selector.js";
import { InputError } from "../../../support/errors.js";
import { formatRanges, range } from "../../../support/lists.js";
import { Random } from "../../../support/random.js";
import type { TargetStudy } from "../first-step.js";
import { finalOf } from "../input/open-study.js";
import type { Variant } from "../records.js";
import type { VariantKind } from "./kinds.js";
import { MAX_DRAWS } from "./kinds.js";

interface PlannedVariant extends Variant {
  model: Model;
}

/** Two seeds share no draw, so that a run with another seed is a replication. */
export function seedOfDraw(seed: number, draw: number): number {
  return seed * MAX_DRAWS + draw;
}

/** A swap of no layers is left out. */
export function planVariants(study: TargetStudy, model: Model): PlannedVariant[] {
  const { base, settings } = study;
  const { hub, interface: outside } = study.hub;
  const isFinal = model === finalOf(study).model;
  if (!isFinal && settings.swapsAt === "final") return [];
  const layerCount = model.architecture.layers.length;
  const variants: PlannedVariant[] = [];
  const add = (kind: VariantKind, take: string, name?: string): void => {
    const slots = selectShares(model.architecture, take, study.hub);
    const own = slots.filter((slot) => slot.component !== "head" || !isTied(model));
    const layers = [...new Set(slots.flatMap(({ layer }) => layer ?? []))].sort((a, b) => a - b);
    variants.push({
      kind,
      take,
      layers,
      parameters: countParameters(own),
      ...(name && { name }),
      model: hybridOf(base, model, slots),
    });
  };
  const swap = (kind: VariantKind, part: "layers" | "attention" | "ffn", layers: number[]): void => {
    if (layers.length > 0) add(kind, selectorOf(part, layers));
  };
  const run = (first: number, count: number): number[] => range(count).map((offset) => first + offset);

  const withControls = isFinal && settings.controls === "full";

  swap("hub", "layers", hub);
  for (const draw of range(settings.draws)) {
    swap("random", "layers", new Random(seedOfDraw(settings.seed, draw)).sample(layerCount, hub.length));
  }
  swap("attention", "attention", outside);
  swap("ffn", "ffn", ffnLayersOf(study));
  if (!study.target.parallel) {
    swap("all-attention", "attention", range(layerCount));
    swap("all-ffn", "ffn", range(layerCount));
  }
  if (study.target === study.targets[0]) {
    for (const [name, take] of Object.entries(settings.variants ?? {}))
      add("custom", withLayersSpelled(take, study.hub), name);
  }
  if (withControls) swap("all-layers", "layers", range(layerCount));
  const samePositions = base.architecture.maxPositions === model.architecture.maxPositions;
  const fitsEmbeddings = sameVocabulary(base, model) && (samePositions || !model.architecture.family.positions);
  if (fitsEmbeddings && (withControls || !study.target.parallel)) add("embeddings", "embeddings+head");
  if (!withControls) return variants;

  swap("interface", "layers", outside);
  swap("attention-hub", "attention", hub);
  swap("ffn-interface", "ffn", outside);
  swap("ffn-hub", "ffn", hub);
  for (const first of range(layerCount - hub.length + 1)) swap("window", "layers", run(first, hub.length));
  for (const first of range(layerCount)) swap("boundary", "layers", run(first, layerCount - first));
  return variants;
}

/** So that the selector in the results stands on its own. */
function withLayersSpelled(selector: string, roles: LayerRoles): string {
  return selector.replace(
    /(?<=[@,]\s*)(hub|interface)\b/g,
    (role) => formatRanges(roles[role as keyof LayerRoles]) || role,
  );
}

/** The layers that the user named, or those with at least the mean number of the new language's neurons. */
function ffnLayersOf({ settings, base, hub, neurons }: TargetStudy): number[] {
  const layerCount = base.architecture.layers.length;
  if (settings.ffnLayers !== undefined) {
    const refuse = (cause: string): InputError => new InputError(`Cannot use --ffn-layers: ${cause}.`);
    return [...parseLayers(settings.ffnLayers, layerCount, hub, refuse)];
  }
  const rich = [...unitsByLayer(neurons)].filter(([, units]) => units.length * layerCount >= neurons.length);
  return rich.map(([layer]) => layer);
}
