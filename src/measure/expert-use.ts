// Which experts a language's tokens are sent to. This takes the place of language-specific neurons in a model with experts.
import { range, sum } from "../support/lists.js";
import type { FiringRecord } from "./firing.js";

/** [layer][expert]: the share of tokens that pick it. A layer's add up to the picks of one token, and a dense layer has none. */
export type ExpertUse = number[][];

/** So many are named in a line of text. */
export const NAMED_EXPERTS = 5;

/** `half` uses only that half of the text. */
export function expertUseOf({ halves, meanActivation, expertLayers = [] }: FiringRecord, half?: number): ExpertUse {
  const used = half === undefined ? halves : [halves[half]];
  const tokens = sum(used.map((part) => part.tokens));
  return meanActivation.map((units, layer) =>
    range(expertLayers.includes(layer) ? units.length : 0).map(
      (expert) => sum(used.map(({ positive }) => positive[layer][expert])) / tokens,
    ),
  );
}

/** By layer: the least share of picks that would have to go to other experts to turn one use into the other. */
export function distanceByLayer(from: ExpertUse, to: ExpertUse): (number | null)[] {
  return from.map((shares, layer) =>
    shares.length === 0 ? null : sum(shares.map((own, expert) => Math.abs(own - to[layer][expert]))) / 2 / sum(shares),
  );
}

/** How far one use of each expert lies above the highest of the others. */
export function leadOver(own: ExpertUse, others: readonly ExpertUse[]): number[][] {
  return own.map((shares, layer) =>
    shares.map((share, expert) => share - Math.max(0, ...others.map((other) => other[layer][expert]))),
  );
}

/** Those with the highest positive values, from [layer][expert]. */
export function topExperts(values: number[][], count: number): { layer: number; index: number; value: number }[] {
  return values
    .flatMap((own, layer) => own.map((value, index) => ({ layer, index, value })))
    .filter(({ value }) => value > 0)
    .sort((a, b) => b.value - a.value)
    .slice(0, count);
}
