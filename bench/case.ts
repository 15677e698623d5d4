// What a case is given, and what it gives back.
import type { Agreement } from "./agreement.js";
import type { Finding } from "./findings.js";
import type { Standing } from "./rounds.js";

/** Each case has its own defaults for those it uses. */
export interface Sizes {
  repeats: number;
  pairs: number;
  items: number;
  tokens: number;
  window: number;
  batch: number;
  steps: number;
  memory: number;
}

export interface Bench {
  data: string;
  /** `135m`, `0.5b` or a folder. */
  model: string;
  threads: number;
  batchSizes: number[];
  shapes: string[];
  /** Cuts generated models to this depth. */
  layers?: number;
  sizes: Partial<Sizes>;
  /** Holds generated models from run to run. */
  scratch: string;
  /** Removed when the run ends. */
  temporary: string;
}

export interface CaseResult {
  /** The work that was timed, in words. */
  work: string;
  standings: Standing[];
  agreements: Agreement[];
  findings: Finding[];
}

export type Case = (bench: Bench) => Promise<CaseResult>;
