// 2-means splits any curve, and its gap is always positive. So a hub counts as found only if the best layer beats
// chance and the split explains more than it does in curves of the same noise with the shape taken out.
import { range, sum } from "../support/lists.js";
import { Random } from "../support/random.js";
import { quantile } from "./descriptive.js";
import { ALPHA, type Estimate } from "./estimate.js";
import { binomialTail } from "./proportions.js";
import { twoMeans } from "./two-means.js";

const RESAMPLES = 999;

export interface HubSplit {
  /** Layers of the higher cluster, ascending. Empty only where all layers score the same. */
  hub: number[];
  interface: number[];
  hubFound: boolean;
  /** Why no hub was found; null if one was. */
  reason: string | null;
  /** Mean accuracy of the hub minus that of the interface, with its 95% interval over sentences. */
  gap: Estimate;
  /** By layer: the share of bootstrap samples that put it in the hub. */
  frequency: number[];
}

/** Hits in halves, so that all sums are exact integers. */
class HitTable {
  readonly layers: number;
  readonly sentences: number;
  /** By layer. */
  readonly totals: number[];
  /** [sentence][layer] */
  private readonly halves: Uint8Array;

  constructor(hits: readonly (readonly number[])[]) {
    this.layers = hits.length;
    this.sentences = hits[0]?.length ?? 0;
    if (this.sentences === 0 || hits.some((row) => row.length !== this.sentences)) {
      throw new RangeError("Hits need at least one layer, and the same sentences, at least one, in each.");
    }
    this.halves = new Uint8Array(this.sentences * this.layers);
    for (const [layer, row] of hits.entries()) {
      for (const [sentence, hit] of row.entries()) this.halves[sentence * this.layers + layer] = 2 * hit;
    }
    this.totals = this.weigh(new Int32Array(this.sentences).fill(1));
  }

  /** By layer: the total with each sentence counted as often as its weight. */
  weigh(weights: Int32Array): number[] {
    const { halves, layers } = this;
    const totals = new Int32Array(layers);
    for (let sentence = 0; sentence < weights.length; sentence++) {
      const weight = weights[sentence];
      if (weight === 0) continue;
      const start = sentence * layers;
      for (let layer = 0; layer < layers; layer++) totals[layer] += weight * halves[start + layer];
    }
    return Array.from(totals);
  }

  /** Mean accuracy inside `hub` minus that outside it. */
  gap(totals: readonly number[], hub: readonly number[]): number {
    if (hub.length === 0) return 0;
    const inside = sum(hub.map((layer) => totals[layer]));
    return (inside / hub.length - (sum(totals) - inside) / (this.layers - hub.length)) / (2 * this.sentences);
  }
}

/** `hits` is [layer][sentence], with values 0, 0.5 or 1. `chance` is one in the number of sentences unless given. */
export function findHub(hits: number[][], options: { seed?: number; chance?: number } = {}): HubSplit {
  const table = new HitTable(hits);
  const random = new Random(options.seed ?? 0);
  const hub = twoMeans(table.totals).higher;
  const stability = bootstrap(table, hub, random);
  const reason = reasonAgainst(table, options.chance ?? 1 / table.sentences, random);
  return {
    hub,
    interface: range(table.layers).filter((layer) => !hub.includes(layer)),
    hubFound: reason === null,
    reason,
    ...stability,
  };
}

function bootstrap(table: HitTable, hub: number[], random: Random): Pick<HubSplit, "gap" | "frequency"> {
  const timesInHub = new Array<number>(table.layers).fill(0);
  // Each resample chooses its own split, so the errors include what choosing adds to the gap.
  const errors = range(RESAMPLES).map(() => {
    const weights = new Int32Array(table.sentences);
    for (let draw = 0; draw < table.sentences; draw++) weights[random.below(table.sentences)]++;
    const totals = table.weigh(weights);
    const { higher } = twoMeans(totals);
    for (const layer of higher) timesInHub[layer]++;
    return table.gap(totals, higher) - table.gap(table.totals, higher);
  });
  const value = table.gap(table.totals, hub);
  return {
    gap: {
      value,
      low: Math.max(-1, value - Math.max(0, quantile(errors, 1 - ALPHA / 2))),
      high: Math.min(1, value - Math.min(0, quantile(errors, ALPHA / 2))),
    },
    frequency: timesInHub.map((times) => times / RESAMPLES),
  };
}

function reasonAgainst(table: HitTable, chance: number, random: Random): string | null {
  const peak = Math.max(...table.totals) / 2;
  if (table.layers * binomialTail(Math.floor(peak), table.sentences, chance) > ALPHA) {
    return `the best layer finds ${peak} of ${table.sentences} translations, which chance can explain`;
  }
  const { higher, explained } = twoMeans(table.totals);
  if (higher.length === 0) return "all layers score the same";
  // Turning a random half of the sentences upside down removes the curve's shape. Unlike shuffling the layers, it
  // keeps the likeness of neighbouring layers, which makes noise look like a block.
  let asStrong = 0;
  for (let round = 0; round < RESAMPLES; round++) {
    const flipped = table.weigh(new Int32Array(table.sentences).map(() => Number(random.uniform() < 0.5)));
    const shapeless = table.totals.map((total, layer) => total - 2 * flipped[layer]);
    if (twoMeans(shapeless).explained >= explained * (1 - 1e-9)) asStrong++;
    if ((asStrong + 1) / (RESAMPLES + 1) > ALPHA) return "the gap between the two groups of layers is within noise";
  }
  return null;
}
