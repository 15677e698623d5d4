// One language names parts of a model for swapping, blending, drift and training: `attention@0-14,23+embeddings:0.5`.

import { InputError } from "../support/errors.js";
import { entryOf, formatRanges, groupBy, layersText, listText, range } from "../support/lists.js";
import type { Architecture } from "./architecture.js";
import { type Slot, slotsOf } from "./layout.js";

/** The layers that `@hub` and `@interface` stand for. */
export interface LayerRoles {
  hub: number[];
  interface: number[];
}

export interface TakenSlot extends Slot {
  /** How far back to the base it goes, from 0 to 1, or further for `END_TOKEN`. Absent where the selector gives none, which takes it whole. */
  share?: number;
}

/** Room for a share for each tensor of any model, within what a shell passes as one word. */
const MAX_LENGTH = 100_000;
/** The end token's row of the head. It is no tensor, so it has only a share, which may take it far past the base. */
export const END_TOKEN = "end-token";
export const FARTHEST_END_SHARE = 50;
const OUTER_PARTS = ["all", "embeddings", "head", "final-norm"];
const LAYER_PARTS = ["layers", "attention", "ffn", "norms"];
const SHOWN_LENGTH = 200;

/** The slots that a selector without shares names, in the model's order. An empty selector names none. */
export function select(architecture: Architecture, selector: string, roles?: LayerRoles): Slot[] {
  const taken = selectShares(architecture, selector, roles);
  if (taken.some(({ share }) => share !== undefined)) {
    throw refusalOf(selector)("a share after a colon blends weights, which only --take does");
  }
  const names = new Set(taken.map(({ name }) => name));
  return slotsOf(architecture).filter(({ name }) => names.has(name));
}

/** In the selector's order. A slot that is named twice comes where it is named last, with that share. */
export function selectShares(architecture: Architecture, selector: string, roles?: LayerRoles): TakenSlot[] {
  if (selector.length > MAX_LENGTH) {
    throw new InputError(`The selector has ${selector.length} characters; the limit is ${MAX_LENGTH}. Use ranges.`);
  }
  if (selector.trim() === "") return [];
  const refuse = refusalOf(selector);
  const slots = slotsOf(architecture);
  const slotsNamed = slotsByPart(slots);
  const chosen = new Map<string, TakenSlot>();
  for (const part of [...new Set(selector.split("+").reverse())].reverse()) {
    const [place, shareText, secondShare] = part.split(":").map((piece) => piece.trim());
    const [kind, where, surplus] = place.split("@").map((piece) => piece.trim());
    if (surplus !== undefined) throw refuse(`"${part}" has more than one @`);
    const isEndToken = kind === END_TOKEN;
    const named = isEndToken ? slotsNamed.get("head")?.map((slot) => ({ ...slot, name: kind })) : slotsNamed.get(kind);
    if (!named) {
      const known = [...OUTER_PARTS, ...LAYER_PARTS, ...new Set(slots.flatMap(narrowPartsNaming))];
      throw refuse(`"${kind}" is no part of a ${architecture.modelType} model, which has ${known.join(", ")}`);
    }
    if (where !== undefined && named.some(({ layer }) => layer === null)) {
      throw refuse(`${kind} is not in a layer, so it takes no @`);
    }
    const share = shareText === undefined ? undefined : Number(shareText || Number.NaN);
    const [most, example] = isEndToken ? [FARTHEST_END_SHARE, `${kind}:4`] : [1, "ffn@3:0.25"];
    if (secondShare !== undefined || (share === undefined ? isEndToken : !(share >= 0 && share <= most))) {
      throw refuse(`in "${part}", the colon must come last, before a blend factor from 0 to ${most}, as in ${example}`);
    }
    const layers = where === undefined ? null : parseLayers(where, architecture.layers.length, roles, refuse);
    const inLayers = named.filter(({ layer }) => !layers || layers.has(layer ?? -1));
    if (layers && inLayers.length === 0) {
      const holders = [...new Set(named.flatMap(({ layer }) => layer ?? []))];
      throw refuse(`nothing in ${layersText([...layers])} is named ${kind}, which is only in ${layersText(holders)}`);
    }
    for (const slot of inLayers) {
      chosen.delete(slot.name);
      chosen.set(slot.name, share === undefined ? slot : { ...slot, share });
    }
  }
  return [...chosen.values()];
}

function refusalOf(selector: string): (cause: string) => InputError {
  const shown = selector.length > SHOWN_LENGTH ? `${selector.slice(0, SHOWN_LENGTH)}…` : selector;
  return (cause) =>
    new InputError(`Cannot use the selector "${shown}": ${cause}. Example: attention@0-14,23+embeddings`);
}

/** From the widest to the narrowest. The last, its name within its layer, tells a tensor from all the others there. */
function partsNaming(slot: Slot): string[] {
  return [
    "all",
    ...(slot.layer === null ? [] : ["layers"]),
    slot.component,
    ...narrowPartsNaming(slot),
    slot.localName,
  ];
}

function narrowPartsNaming({ matrix, ofExperts }: Slot): string[] {
  return [...(ofExperts ? ["experts"] : []), ...(matrix ? [matrix] : [])];
}

function slotsByPart(slots: readonly Slot[]): Map<string, Slot[]> {
  const named = new Map<string, Slot[]>();
  for (const slot of slots) for (const part of partsNaming(slot)) named.set(part, [...(named.get(part) ?? []), slot]);
  return named;
}

/** A selector that gives these slots their shares. */
export function selectorOfShares(architecture: Architecture, taken: readonly (Slot & { share: number })[]): string {
  const slotsNamed = slotsByPart(slotsOf(architecture));
  const partOf = (slot: Slot): string | undefined =>
    partsNaming(slot).find((part) => slotsNamed.get(part)?.filter(({ layer }) => layer === slot.layer).length === 1);
  const moved = taken.filter(({ share }) => share > 0);
  const parts = [...groupBy(moved, (slot) => `${partOf(slot)}:${slot.share}`).values()].map((same) => {
    const layers = same.flatMap(({ layer }) => layer ?? []);
    return `${partOf(same[0])}${layers.length > 0 ? `@${formatRanges(layers)}` : ""}:${same[0].share}`;
  });
  return parts.join("+");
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
      if (studied === 0) throw refuse("the study had no parallel text, and so has no hub");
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

const PART_NAMES: Record<string, string> = {
  all: "everything",
  embeddings: "the embeddings",
  head: "the head",
  "final-norm": "the final norm",
  [END_TOKEN]: "the end token's row",
  ffn: "the FFN",
  norms: "the norms",
  router: "the router",
  experts: "the experts",
};

/** `attention in layers 0, 1 and 3` for `attention@0-1,3`. */
export function selectorInWords(selector: string): string {
  const parts = selector.split("+").map((part) => {
    const [place, share] = part.split(":").map((piece) => piece.trim());
    const [kind, where] = place.split("@").map((piece) => piece.trim());
    const runs = where?.split(",").flatMap<string | number>((run) => {
      const [first, last] = run.split("-").map(Number);
      return last === first + 1 ? [first, last] : last > first ? `${first} to ${last}` : run.trim();
    });
    const layers = runs && `${/^\d+$/.test(where) ? "layer" : "layers"} ${listText(runs)}`;
    const what = entryOf(PART_NAMES, kind) ?? kind;
    const words = kind === "layers" ? (layers ?? "every layer") : layers ? `${what} in ${layers}` : what;
    return share === undefined ? words : `${words} (${Number((100 * Number(share)).toFixed(1))}% of the way)`;
  });
  return parts.slice(0, -1).some((words) => words.includes(" and ")) ? parts.join("; ") : listText(parts);
}
