// What an extension saves against what it costs. Each new token shortens the text and lengthens the head, so the two meet
// in the arithmetic of training on a given text.
import { z } from "zod";
import { leastBy } from "../stats/descriptive.js";
import { mapValues, sum } from "../support/lists.js";
import type { Extension } from "./extension.js";

const COUNTS = [0, 250, 500, 1000, 2000, 3000, 4000, 5000, 6000, 8000, 10_000, 12_000, 16_000, 24_000, 32_000];
/** The share of the base's arithmetic that a token must save to be taken: 1% for a thousand. */
const LEAST_SAVING_EACH = 1e-5;
/** A smaller saving does not repay the training that new rows need. */
const LEAST_SAVING = 0.15;

export interface ExtensionCosts {
  /** The base's embedding rows, spare ones included. */
  rows: number;
  hiddenSize: number;
  isTied: boolean;
  /** The base's, forward and backward. */
  flopsPerToken: number;
}

export const curveSchema = z.object({
  points: z.array(
    z.object({
      added: z.int(),
      /** Of each language's held-out text. */
      tokens: z.record(z.string(), z.int()),
      /** Both shares are of the base's, on the same text. */
      tokenShare: z.number(),
      arithmeticShare: z.number(),
      /** Those that the new rows add. */
      parameters: z.int(),
    }),
  ),
  /** The number of tokens to add. */
  knee: z.int(),
  isWorthwhile: z.boolean(),
});
export type Curve = z.output<typeof curveSchema>;

export function kneeOf({ points, knee }: Curve): Curve["points"][number] {
  return points.find(({ added }) => added === knee) ?? points[0];
}

/** New tokens fill a model's spare rows first. */
function rowsAfter(baseRows: number, baseSize: number, added: number): number {
  return Math.max(baseRows, baseSize + added);
}

/** `also` is a count that the points should hold. It is never the knee on that account. */
export function curveOf(
  { tokens: learned, languages }: Pick<Extension, "tokens" | "languages">,
  { rows, hiddenSize, isTied, flopsPerToken }: ExtensionCosts,
  also = 0,
): Curve {
  const total = (added: number): number => sum(Object.values(languages).map(({ tokens }) => tokens[added]));
  const pointAt = (added: number): Curve["points"][number] => {
    const newRows = rowsAfter(rows, learned.at(0)?.id ?? 0, added) - rows;
    const tokenShare = total(added) / total(0);
    return {
      added,
      tokens: mapValues(languages, ({ tokens }) => tokens[added]),
      tokenShare,
      // Six operations for each weight of the head. Looking up an embedding takes none.
      arithmeticShare: tokenShare * (1 + (6 * newRows * hiddenSize) / flopsPerToken),
      parameters: newRows * hiddenSize * (isTied ? 1 : 2),
    };
  };
  const pointsAt = (counts: number[]): Curve["points"] =>
    [...new Set(counts.map((count) => Math.min(count, learned.length)))].sort((a, b) => a - b).map(pointAt);
  const knee = leastBy(pointsAt(COUNTS), (own) => own.arithmeticShare + LEAST_SAVING_EACH * own.added) ?? pointAt(0);
  return {
    points: pointsAt([...COUNTS, also]),
    knee: knee.added,
    isWorthwhile: 1 - knee.arithmeticShare >= LEAST_SAVING,
  };
}
