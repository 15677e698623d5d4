import { mean, sum } from "../support/lists.js";

/** The sample variance, of at least two values. */
export function variance(values: readonly number[]): number {
  const centre = mean(values);
  return sum(values.map((value) => (value - centre) ** 2)) / (values.length - 1);
}

/** Interpolates between order statistics, as NumPy does by default. */
export function quantile(values: readonly number[], probability: number): number {
  const sorted = Float64Array.from(values).sort();
  const position = probability * (sorted.length - 1);
  const below = sorted[Math.floor(position)];
  return below + (sorted[Math.ceil(position)] - below) * (position % 1);
}

/** Whether the values differ by no more than rounding. */
export function isConstant(values: readonly number[]): boolean {
  return values.length < 2 || Math.sqrt(variance(values)) <= 1e-12 * Math.abs(mean(values));
}

/** Null for a constant series, and for fewer than three points: any two lie on a line. */
export function pearson(x: readonly number[], y: readonly number[]): number | null {
  if (x.length < 3 || isConstant(x) || isConstant(y)) return null;
  const [centreX, centreY] = [mean(x), mean(y)];
  const covariance = sum(x.map((value, index) => (value - centreX) * (y[index] - centreY))) / (x.length - 1);
  return Math.max(-1, Math.min(1, covariance / Math.sqrt(variance(x)) / Math.sqrt(variance(y))));
}

export function firstDifferences(values: readonly number[]): number[] {
  return values.slice(1).map((value, index) => value - values[index]);
}

/** `value / reference - 1`; null where the reference is zero. */
export function relativeChange(value: number, reference: number): number | null {
  return reference === 0 ? null : value / reference - 1;
}

/** Null for no values. */
export function meanOrNull(values: readonly number[]): number | null {
  return values.length === 0 ? null : mean(values);
}

/** The first of the items with the least key. */
export function leastBy<Item>(items: readonly Item[], keyOf: (item: Item) => number): Item | undefined {
  return items.toSorted((a, b) => keyOf(a) - keyOf(b))[0];
}
