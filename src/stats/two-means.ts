import { sum } from "../support/lists.js";

export interface TwoMeans {
  /** Positions of the higher cluster, ascending. Empty where all values are equal. */
  higher: number[];
  /** The sum of squares between the clusters, which the split maximizes. */
  explained: number;
}

/** Exact: in one dimension the best clusters lie on either side of a cut, so every cut is tried. */
export function twoMeans(values: readonly number[]): TwoMeans {
  const sorted = values.toSorted((a, b) => a - b);
  const total = sum(sorted);
  let best = { lowest: Number.POSITIVE_INFINITY, explained: 0 };
  let below = 0;
  for (let cut = 1; cut < sorted.length; cut++) {
    below += sorted[cut - 1];
    if (sorted[cut] === sorted[cut - 1]) continue;
    const above = sorted.length - cut;
    const explained = (((total - below) / above - below / cut) ** 2 * cut * above) / sorted.length;
    if (explained > best.explained) best = { lowest: sorted[cut], explained };
  }
  return {
    higher: values.map((_, index) => index).filter((index) => values[index] >= best.lowest),
    explained: best.explained,
  };
}
