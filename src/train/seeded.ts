import { digestOf } from "../support/digest.js";
import { Random } from "../support/random.js";

/** One generator for each purpose, so that any part of a run can be drawn again without those before it. */
export function randomFor(...purpose: (string | number)[]): Random {
  return new Random(Number.parseInt(digestOf(purpose).slice(0, 8), 16));
}
