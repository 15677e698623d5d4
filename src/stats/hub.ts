// 2-means splits any curve, and its gap is always positive. So a hub counts as found only if the best layer beats
// chance, the split explains more than it does in curves of the same noise with the shape taken out, and the gap's
// interval lies above zero.

import { z } from "zod";
import { mean, range, sum } from "../support/lists.js";
import { Random } from "../support/random.js";
import {
  ALPHA,
  accuracySample,
  binomialTail,
  clampEstimate,
  type Estimate,
  estimate,
  intervalOf,
} from "./intervals.js";

const RESAMPLES = 999;
/** A sentence adds at most two halves to a layer, and a byte holds 255. */
const SENTENCES_PER_BYTE = 127;
const WITHIN_NOISE = "the gap between the two groups of layers is within noise";

const layerList = z.array(z.int().nonnegative());

export const hubSplit = z.object({
  /** Layers of the higher cluster, ascending. Empty where all layers score the same. */
  hub: layerList,
  interface: layerList,
  hubFound: z.boolean(),
  /** Why no hub was found; null if one was. */
  reason: z.string().nullable(),
  /**
   * Mean accuracy of the hub minus that of the interface, with its 95% interval over sentences. The lower end also
   * allows for the split being the best of many.
   */
  gap: estimate,
  /** By layer: the share of bootstrap samples that put it in the hub. */
  frequency: z.array(z.number()),
});

export type HubSplit = z.infer<typeof hubSplit>;

/** Hits in halves, so that all sums are exact integers. */
class HitTable {
  readonly layers: number;
  readonly sentences: number;
  /** By layer. */
  readonly totals: number[];
  /** [sentence][layer], a byte each, read as words so that one addition serves four layers. */
  private readonly words: Int32Array;
  private readonly partial: Int32Array;
  private readonly partialBytes: Uint8Array;

  constructor(hits: readonly (number[] | Float32Array)[]) {
    this.layers = hits.length;
    this.sentences = hits[0]?.length ?? 0;
    if (this.sentences === 0 || hits.some((row) => row.length !== this.sentences)) {
      throw new RangeError("Hits need at least one layer, and the same sentences, at least one, in each.");
    }
    this.partial = new Int32Array(Math.ceil(this.layers / 4));
    this.partialBytes = new Uint8Array(this.partial.buffer);
    const halves = new Uint8Array(this.sentences * this.partialBytes.length);
    for (const [layer, row] of hits.entries()) {
      for (const [sentence, hit] of row.entries()) halves[sentence * this.partialBytes.length + layer] = 2 * hit;
    }
    this.words = new Int32Array(halves.buffer);
    this.totals = this.addUp(Int32Array.from(range(this.sentences)));
  }

  /** By layer: the total over the first `count` of these sentences, which may repeat. */
  addUp(sentences: Int32Array, count = sentences.length): number[] {
    const { words, partial, partialBytes } = this;
    const width = partial.length;
    const totals = new Array<number>(this.layers).fill(0);
    for (let first = 0; first < count; first += SENTENCES_PER_BYTE) {
      partial.fill(0);
      const end = Math.min(count, first + SENTENCES_PER_BYTE);
      for (let index = first; index < end; index++) {
        const start = sentences[index] * width;
        for (let word = 0; word < width; word++) partial[word] += words[start + word];
      }
      for (let layer = 0; layer < totals.length; layer++) totals[layer] += partialBytes[layer];
    }
    return totals;
  }

  /** Mean accuracy inside `hub` minus that outside it. */
  gap(totals: readonly number[], hub: readonly number[]): number {
    if (hub.length === 0) return 0;
    const inside = sum(hub.map((layer) => totals[layer]));
    return (inside / hub.length - (sum(totals) - inside) / (this.layers - hub.length)) / (2 * this.sentences);
  }
}

/** `hits` is [layer][sentence], with values 0, 0.5 or 1. `chance` is one in the number of sentences unless given. */
export function findHub(hits: (number[] | Float32Array)[], options: { seed?: number; chance?: number } = {}): HubSplit {
  const table = new HitTable(hits);
  const random = new Random(options.seed ?? 0);
  const hub = twoMeans(table.totals).higher;
  const { frequency, optimism } = bootstrap(table, random);
  const gap = gapOf(hits, hub, optimism);
  const reason = reasonAgainst(table, gap, options.chance ?? 1 / table.sentences, random);
  return {
    hub,
    interface: range(table.layers).filter((layer) => !hub.includes(layer)),
    hubFound: reason === null,
    reason,
    gap,
    frequency,
  };
}

/** `optimism` is what choosing the best split adds to the gap: each resample chooses its own, and is held against all. */
function bootstrap(table: HitTable, random: Random): { frequency: number[]; optimism: number } {
  const timesInHub = new Array<number>(table.layers).fill(0);
  const drawn = new Int32Array(table.sentences);
  const errors = range(RESAMPLES).map(() => {
    for (let draw = 0; draw < drawn.length; draw++) drawn[draw] = random.below(drawn.length);
    const totals = table.addUp(drawn);
    const { higher } = twoMeans(totals);
    for (const layer of higher) timesInHub[layer]++;
    return table.gap(totals, higher) - table.gap(table.totals, higher);
  });
  return { frequency: timesInHub.map((times) => times / RESAMPLES), optimism: Math.max(0, mean(errors)) };
}

/** The spread comes from a paired t, since with few hits a bootstrap's is so skewed that it all but misses the value. */
function gapOf(hits: readonly (number[] | Float32Array)[], hub: number[], optimism: number): Estimate {
  if (hub.length === 0) return { value: 0, low: 0, high: 0 };
  const weights = hits.map((_, layer) => (hub.includes(layer) ? 1 / hub.length : -1 / (hits.length - hub.length)));
  const bySentence = Array.from(hits[0], (_, sentence) =>
    sum(hits.map((row, layer) => weights[layer] * row[sentence])),
  );
  const { value, low, high } = intervalOf(accuracySample(bySentence));
  return clampEstimate({ value, low: low - optimism, high }, -1, 1);
}

function reasonAgainst(table: HitTable, gap: Estimate, chance: number, random: Random): string | null {
  const peak = Math.max(...table.totals) / 2;
  if (table.layers * binomialTail(Math.floor(peak), table.sentences, chance) > ALPHA) {
    return `the best layer finds ${peak} of ${table.sentences} translations, which chance can explain`;
  }
  const { higher, explained } = twoMeans(table.totals);
  if (higher.length === 0) return "all layers score the same";
  if (gap.low <= 0) return WITHIN_NOISE;
  // Turning a random half of the sentences upside down removes the curve's shape. Unlike shuffling the layers, it
  // keeps the likeness of neighbouring layers, which makes noise look like a block.
  const chosen = new Int32Array(table.sentences);
  let asStrong = 0;
  for (let round = 0; round < RESAMPLES; round++) {
    let count = 0;
    for (let sentence = 0, coins = 0; sentence < chosen.length; sentence++) {
      if (sentence % 16 === 0) coins = random.below(2 ** 16);
      chosen[count] = sentence;
      count += (coins >> (sentence % 16)) & 1;
    }
    const flipped = table.addUp(chosen, count);
    const shapeless = table.totals.map((total, layer) => total - 2 * flipped[layer]);
    if (twoMeans(shapeless).explained >= explained * (1 - 1e-9)) asStrong++;
    if ((asStrong + 1) / (RESAMPLES + 1) > ALPHA) return WITHIN_NOISE;
  }
  return null;
}

interface TwoMeans {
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
