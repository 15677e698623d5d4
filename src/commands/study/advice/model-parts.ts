// A model as a list of the parts that advice can train or freeze, and a choice of them in the terms of other tools: a
// selector, a mergekit recipe, and patterns for transformers' `named_parameters()`.

import { FAMILIES } from "../../../families/families.js";
import type { Architecture } from "../../../model/architecture.js";
import { countParameters, embeddingsName, type Slot, slotsOf, storedName } from "../../../model/layout.js";
import { linearMerge } from "../../../model/mergekit.js";
import { selectShares } from "../../../model/selector.js";
import type { Component } from "../../../model/sublayers/sublayer.js";
import { formatRanges, groupBy } from "../../../support/lists.js";
import type { CheckpointRecords, StudyRecords } from "../records.js";
import type { Recommendation } from "./analysis.js";

const LAYER_KINDS = ["attention", "ffn", "norms"] as const;

export interface ModelPart {
  kind: Component;
  /** Null outside the layers. */
  layer: number | null;
  slots: Slot[];
  /** Whether training changed it. */
  moved: boolean;
}

export function modelPartsOf(
  { architecture, tiedHead, sameVocabulary }: StudyRecords,
  { drift }: CheckpointRecords,
): ModelPart[] {
  const held = slotsOf(architecture).filter(({ component }) => component !== "head" || !tiedHead);
  return [...groupBy(held, ({ component, layer }) => `${component}@${layer}`).values()].map((slots) => {
    const { component: kind, layer } = slots[0];
    const isResized = !sameVocabulary && (kind === "embeddings" || kind === "head");
    const hasDrifted = slots.some(({ name }) => drift.tensors[storedName(architecture, name)]?.meanAbs > 0);
    return { kind, layer, slots, moved: isResized || hasDrifted };
  });
}

/** The parts that a selector takes from the base. Null if it blends any, or takes only some of one. */
export function partsTakenBy(
  take: string,
  parts: ModelPart[],
  { architecture, tiedHead }: StudyRecords,
): ModelPart[] | null {
  const slots = selectShares(architecture, take);
  const names = new Set(
    slots.map(({ name, component }) => (component === "head" && tiedHead ? embeddingsName(architecture) : name)),
  );
  const touched = parts.filter((part) => part.slots.some(({ name }) => names.has(name)));
  const isWhole = touched.every((part) => part.slots.every(({ name }) => names.has(name)));
  return isWhole && slots.every(({ share = 1 }) => share === 1) ? touched : null;
}

/** The shortest selector for `chosen`, some of a model's `parts`. */
export function selectorOfParts(chosen: ModelPart[], parts: ModelPart[]): string {
  const layersByName = new Map<string, number[]>(["layers", ...LAYER_KINDS].map((name) => [name, []]));
  for (const { kind, layer } of chosen) {
    if (layer !== null) layersByName.get(isWholeLayer(layer, chosen, parts) ? "layers" : kind)?.push(layer);
  }
  return [
    ...[...layersByName].flatMap(([name, layers]) => (layers.length > 0 ? `${name}@${formatRanges(layers)}` : [])),
    ...["embeddings", "head", "final-norm"].filter((kind) => chosen.some((part) => part.kind === kind)),
  ].join("+");
}

function isWholeLayer(layer: number | null, chosen: ModelPart[], parts: ModelPart[]): boolean {
  return parts.every((part) => part.layer !== layer || chosen.includes(part));
}

/**
 * The checkpoint, with `fromBase` out of its `parts` put back. mergekit's slices take whole layers only, so this is a
 * linear merge with weights of 0 and 1. A filter matches any name that contains it, whatever its root prefix.
 */
export function mergekitRecipe(
  study: StudyRecords,
  checkpoint: CheckpointRecords,
  fromBase: ModelPart[],
  parts: ModelPart[],
): string {
  const { base, architecture, adapterComponents, sameVocabulary, tiedHead } = study;
  const { root, head, expertNames } = architecture.family;
  const spellings = new Map([
    ["mlp.", `${expertNames?.ffn ?? "mlp"}.`],
    // Without its root, the final norm's name is also the end of other norms' names.
    ["norm.", `${root}norm.`],
  ]);
  const filters = fromBase.flatMap(({ kind, layer, slots }) => [
    ...slots.map(({ name, localName }) => {
      const [prefix, module] = [name.slice(0, -localName.length), localName.replace(/(?<=\.).*/, "")];
      return layer !== null && isWholeLayer(layer, fromBase, parts)
        ? prefix
        : prefix + (spellings.get(module) ?? module);
    }),
    ...(kind === "embeddings" && tiedHead ? [`${head}.`] : []),
  ]);
  const models = { base: base.source, model: checkpoint.source, isAdapter: !!adapterComponents, sameVocabulary };
  return linearMerge(models, new Map(filters.map((filter) => [filter, 1])));
}

/**
 * What a multimodal model puts before its language model's names, in an order that depends on the release. Nothing else
 * may come first, since a vision tower has `layers.0.self_attn` too.
 */
const WRAPPERS = ["model", "language_model"];

/** The code stops on a model whose names or sizes are not the studied one's, so that it never trains the wrong part. */
export function freezingElsewhere(
  architecture: Architecture,
  trained: readonly ModelPart[],
): Required<Pick<Recommendation, "parameterPatterns" | "transformersCode">> {
  const slots = trained.flatMap((part) => part.slots).filter(isParameter);
  const parameterPatterns = patternsOf(architecture, slots);
  const lines = [
    "import re",
    "",
    "patterns = [",
    ...parameterPatterns.map((pattern) => `    r"${pattern}",`),
    "]",
    "for name, parameter in model.named_parameters():",
    "    parameter.requires_grad = any(re.match(pattern, name) for pattern in patterns)",
    `assert model.num_parameters(only_trainable=True) == ${countParameters(slots)}, "Not the studied model, or already wrapped."`,
  ];
  return { parameterPatterns, transformersCode: `${lines.join("\n")}\n` };
}

/** Transformers keeps constants as buffers. */
function isParameter({ isFixed }: Slot): boolean {
  return !isFixed;
}

/**
 * A part is made of whole modules, so those are named, and not their tensors, which transformers may fuse. It lists a
 * tied matrix once, as the embeddings.
 */
function patternsOf(architecture: Architecture, chosen: Slot[]): string[] {
  const { root, layers, head, expertNames } = architecture.family;
  // Transformers 4 and 5 name these two differently.
  const otherNames = new Map([
    [head, FAMILIES.get(architecture.modelType)?.headAlias ?? head],
    ["mlp", expertNames?.ffn ?? "mlp"],
  ]);
  const inLayers = groupBy(slotsOf(architecture).filter(isParameter), ({ layer }) => layer);
  const places = [...groupBy(chosen, ({ layer }) => layer)].map(([layer, slots]) => {
    const modules = slots.map(({ localName }) => localName.split(".")[0]);
    const names = modules.flatMap((module) => [module, otherNames.get(module) ?? module]);
    const isWhole = layer !== null && slots.length === inLayers.get(layer)?.length;
    return { layer, rest: isWhole ? "" : `${anyOf(names)}\\.` };
  });
  const start = `^(${anyOf([...WRAPPERS, root.slice(0, -1)])}\\.)*`;
  return [...groupBy(places, ({ rest }) => rest)].map(([rest, same]) => {
    const numbers = same.flatMap(({ layer }) => (layer === null ? [] : String(layer)));
    return `${start}${numbers.length > 0 ? `${layers}\\.${anyOf(numbers)}\\.` : ""}${rest}.+$`;
  });
}

function anyOf(words: string[]): string {
  const distinct = [...new Set(words)];
  return distinct.length > 1 ? `(${distinct.join("|")})` : distinct[0];
}
