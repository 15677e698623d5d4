// One language names parts of a model for swapping, drift and training: `attention@0-14,23+embeddings`.
import { InputError } from "../support/errors.js";
import { formatRanges, range } from "../support/lists.js";
import type { Architecture } from "./architecture.js";
import { type Slot, slotsOf } from "./layout.js";

/** The layers that `@hub` and `@interface` stand for. */
export interface LayerRoles {
  hub: number[];
  interface: number[];
}

const MAX_LENGTH = 20_000;
const OUTER_PARTS = ["embeddings", "head", "final-norm"];
const LAYER_PARTS = ["layers", "attention", "ffn", "norms"];

/** The slots that a selector names, in the model's order. An empty selector names none. */
export function select(architecture: Architecture, selector: string, roles?: LayerRoles): Slot[] {
  if (selector.length > MAX_LENGTH) {
    throw new InputError(`The selector has ${selector.length} characters; the limit is ${MAX_LENGTH}. Use ranges.`);
  }
  if (selector.trim() === "") return [];
  const refuse = (cause: string): InputError =>
    new InputError(`Cannot use the selector "${selector}": ${cause}. Example: attention@0-14,23+embeddings`);
  const slots = slotsOf(architecture);
  const matrices = [...new Set(slots.flatMap((slot) => slot.matrix ?? []))];
  const chosen = new Set<Slot>();
  for (const part of new Set(selector.split("+"))) {
    const [kind, where, surplus] = part.split("@").map((piece) => piece.trim());
    if (surplus !== undefined) throw refuse(`"${part}" has more than one @`);
    const known = [...OUTER_PARTS, ...LAYER_PARTS, ...matrices];
    if (!known.includes(kind)) {
      throw refuse(`"${kind}" is no part of a ${architecture.modelType} model, which has ${known.join(", ")}`);
    }
    if (where !== undefined && OUTER_PARTS.includes(kind)) throw refuse(`${kind} is not in a layer, so it takes no @`);
    const layers = where === undefined ? null : parseLayers(where, architecture.layers.length, roles, refuse);
    for (const slot of slots) {
      const named = kind === "layers" ? slot.layer !== null : slot.component === kind || slot.matrix === kind;
      if (named && (!layers || layers.has(slot.layer ?? -1))) chosen.add(slot);
    }
  }
  return slots.filter((slot) => chosen.has(slot));
}

/** Reads `0-14,23`, `hub` or `interface`. */
export function parseLayers(
  text: string,
  layerCount: number,
  roles: LayerRoles | undefined,
  refuse: (cause: string) => InputError,
): Set<number> {
  const layers = new Set<number>();
  for (const piece of text.split(",").map((item) => item.trim())) {
    if (piece === "hub" || piece === "interface") {
      if (!roles) throw refuse(`@${piece} comes from a finished study, so pass --study DIR`);
      const studied = roles.hub.length + roles.interface.length;
      if (studied !== layerCount) throw refuse(`the study has ${studied} layers, but this model has ${layerCount}`);
      if (roles[piece].length === 0) throw refuse(`the study has no ${piece} layers`);
      for (const layer of roles[piece]) layers.add(layer);
      continue;
    }
    const bounds = /^(\d+)(?:\s*-\s*(\d+))?$/.exec(piece);
    if (!bounds) throw refuse(`"${piece}" is not a layer, a range such as 0-14, hub or interface`);
    const [first, last] = [Number(bounds[1]), Number(bounds[2] ?? bounds[1])];
    if (last < first) throw refuse(`the range ${piece} runs backwards`);
    if (last >= layerCount) throw refuse(`there is no layer ${last}; this model has layers 0 to ${layerCount - 1}`);
    for (const offset of range(last - first + 1)) layers.add(first + offset);
  }
  return layers;
}

export function selectorOf(part: "layers" | "attention" | "ffn", layers: readonly number[]): string {
  return `${part}@${formatRanges(layers)}`;
}
