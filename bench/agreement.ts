// Whether a peer gave our answers. A time counts only if it did.
import { mean } from "../dist/support/lists.js";

/** Numbers by measure, in an order that both sides keep. */
export type Answer = Record<string, number[]>;

export interface Agreement {
  peer: string;
  measure: string;
  values: number;
  /** NaN, or null in JSON, where the answers cannot be paired. */
  difference: number;
  limit: number;
  agrees: boolean;
}

type Distance = (ours: number[], theirs: number[]) => number;

function paired(gap: (ours: number, theirs: number) => number, summarize: (gaps: number[]) => number): Distance {
  return (ours, theirs) =>
    ours.length === theirs.length && ours.length > 0 && [...ours, ...theirs].every(Number.isFinite)
      ? summarize(ours.map((value, index) => gap(value, theirs[index])))
      : Number.NaN;
}

const absolute = (a: number, b: number): number => Math.abs(a - b);
const relative = (a: number, b: number): number => (a === b ? 0 : Math.abs(a - b) / Math.max(Math.abs(a), Math.abs(b)));
const largest = (gaps: number[]): number => gaps.reduce((a, b) => Math.max(a, b));

/** The share of all members that only one side has. */
function unshared(ours: number[], theirs: number[]): number {
  const union = new Set([...ours, ...theirs]).size;
  return (2 * union - ours.length - theirs.length) / union;
}

/** ‖ours − theirs‖ / ‖theirs‖, for values that are mostly near zero. */
function ofTheWhole(ours: number[], theirs: number[]): number {
  return Math.sqrt(paired((a, b) => (a - b) ** 2, mean)(ours, theirs) / mean(theirs.map((value) => value ** 2)));
}

/** Rounding can turn a near tie either way, so counts and choices get a little room. */
const RULES: Record<string, { distance: Distance; limit: number; inBfloat16: number }> = {
  layerAccuracies: { distance: paired(absolute, mean), limit: 2e-3, inBfloat16: 0.03 },
  swapRetrieval: { distance: paired(absolute, mean), limit: 1e-3, inBfloat16: 0.02 },
  taskAccuracies: { distance: paired(absolute, mean), limit: 1e-2, inBfloat16: 0.1 },
  logLikelihoods: { distance: paired(absolute, largest), limit: 5e-3, inBfloat16: 1 },
  texts: { distance: paired((a, b) => Number(a !== b), mean), limit: 0, inBfloat16: 1 },
  neurons: { distance: unshared, limit: 0.02, inBfloat16: 0.2 },
  activationChanges: { distance: paired(absolute, largest), limit: 1e-5, inBfloat16: 1e-2 },
  drift: { distance: paired(relative, largest), limit: 1e-4, inBfloat16: 1e-4 },
  shares: { distance: ofTheWhole, limit: 2e-3, inBfloat16: 0.5 },
  neuronShares: { distance: ofTheWhole, limit: 2e-3, inBfloat16: 0.5 },
  losses: { distance: paired(absolute, largest), limit: 1e-3, inBfloat16: 0.05 },
};

export function compareAnswers(peer: string, ours: Answer, theirs: Answer, precision: string): Agreement[] {
  return [...new Set([...Object.keys(ours), ...Object.keys(theirs)])].map((measure) => {
    const { distance, inBfloat16, limit: inFloat32 } = RULES[measure];
    const limit = precision === "float32" ? inFloat32 : inBfloat16;
    const difference = distance(ours[measure] ?? [], theirs[measure] ?? []);
    return { peer, measure, values: ours[measure]?.length ?? 0, difference, limit, agrees: difference <= limit };
  });
}
