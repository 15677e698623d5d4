import { InputError } from "../support/errors.js";
import { range } from "../support/lists.js";
import { Random } from "../support/random.js";

/** A seeded sample of positions, in order. Files are often sorted by label or source, so their top is no sample. */
export function samplePositions(count: number, limit: number | undefined, seed = 0): number[] {
  if (limit !== undefined && !(Number.isInteger(limit) && limit >= 1)) {
    throw new InputError(`The limit must be a whole number from 1 up, not ${limit}.`);
  }
  if (limit === undefined || limit >= count) return range(count);
  return new Random(seed).sample(count, limit).sort((a, b) => a - b);
}
