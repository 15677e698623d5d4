// What a case is given, and what it gives back.
import type { Device } from "../dist/backend/settings.js";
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
  checkpoints: number;
}

export interface Bench {
  data: string;
  /** `135m`, the name of a shape, or a folder. */
  model: string;
  threads: number;
  /** Of every contender. Off the CPU, or in bfloat16, only the torch engine takes part. */
  device: Device;
  precision: "float32" | "bfloat16";
  /** A built checkout of another release, which takes part too. */
  earlier?: string;
  /** In `study`, the peers score one model, and that time stands for each of the others. */
  samplePeers?: boolean;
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
