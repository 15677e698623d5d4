// The shape of `compare --json`. Changes are fractions, negative for a drop; what cannot be computed is null.
import type { Estimate, PairedT } from "../../stats/intervals.js";

export const COMPARISON_FORMAT_VERSION = 1;

/** Three ways to average a swap's accuracy against the checkpoint's, as `Comparison.methods` defines them. */
export interface Averages {
  final: number | null;
  meanOfRatios: number | null;
  ratioOfMeans: number | null;
}

export interface TaskChange extends Averages {
  /** The last step with both accuracies, and how many steps have both. */
  step: number;
  checkpoints: number;
  cpt: number;
  accuracy: number;
  /** 100 × (accuracy - cpt) */
  points: number;
}

/** The averages are means over the tasks. */
export interface SwapSummary extends Averages {
  tasks: Record<string, TaskChange>;
  /** The one with the lowest `final`. */
  worstTask: string | null;
}

export interface RunSummary {
  folder: string;
  hub: number[];
  interface: number[];
  hubFound: boolean | null;
  /** By outcome. Losses, in bits per byte, come from `results.json`; accuracies from `swaps.csv`. */
  scores: Record<string, { label: string; base: number | null; final: number; metric?: string }>;
  /** In bits per byte: the mean fall of the new languages' losses, and the mean rise of the others'. */
  gain: number | null;
  forgetting: number | null;
  finalChange: { hub: number | null; random: number | null };
  /** By variant. */
  swaps: Record<string, SwapSummary>;
  /** Over tasks, on the final accuracies. */
  tests: Record<"cptAgainstRandom" | "hubAgainstRandom" | "cptAgainstHub", PairedT | null>;
  drift: {
    step: number;
    attention: number;
    ffn: number;
    /** attention / ffn - 1 */
    attentionOverFfn: number | null;
    /** At how many of the checkpoints attention had drifted more. */
    attentionLeads: number;
    checkpoints: number;
  } | null;
}

/** The paper's Table 3 or 5: in each run, how two kinds of drift correlate with `y`. */
export interface CorrelationTable {
  table: 3 | 5;
  x: [string, string];
  y: string;
  /** Only the runs that have both. */
  runs: Record<string, [number, number]>;
  averages: [number, number];
  /** In how many runs the first is higher. */
  firstLeads: number;
  /** Both on the first minus the second. */
  pairedT: PairedT | null;
  bca: Estimate | null;
}

export interface Comparison {
  formatVersion: typeof COMPARISON_FORMAT_VERSION;
  runs: Record<string, RunSummary>;
  correlations: CorrelationTable[];
  methods: Record<keyof Averages | "tests" | "pairedT" | "bca", string>;
  notices: string[];
}
