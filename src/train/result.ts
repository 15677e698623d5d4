import { parameterCount, tensorOf } from "../model/model.js";
import { sum } from "../support/lists.js";
import type { RunPlan } from "./plan.js";
import { initialFolder, listCheckpoints, type SavedCheckpoint } from "./run/checkpoints.js";
import type { RunLog } from "./run/log.js";
import type { TextUse } from "./text/token-stream.js";

/** What one call did, as against the run, which may span many. */
export interface Effort {
  /** The step of the checkpoint that it started from; 0 for a new run, and the last step for a finished one. */
  resumedFrom: number;
  /** In steps, without tokenizing, scoring and saving. */
  trainingSeconds: number;
  /** The most that one training process held, in bytes; 0 if none ran. */
  peakMemory: number;
}

export interface TrainingResult extends RunLog, Effort {
  out: string;
  /** What to give `study --base`: the base, or the saved initial model of a run from scratch. */
  base: string;
  checkpoints: SavedCheckpoint[];
  trainedParameters: number;
  totalParameters: number;
  /** Trained on, over the whole run. */
  tokens: number;
  text: TextUse[];
  notices: string[];
}

export type Trained = RunLog & Effort & { text: TextUse[] };

export async function resultOf(plan: RunPlan, outcome: Trained, notices: string[]): Promise<TrainingResult> {
  const { out, base = initialFolder(out) } = plan.settings;
  return {
    out,
    base,
    checkpoints: await listCheckpoints(out),
    trainedParameters: parameterCount({
      tensors: new Map(plan.learned.map((name) => [name, tensorOf(plan.learner, name)])),
    }),
    totalParameters: parameterCount(plan.start),
    tokens: sum(outcome.text.map(({ used }) => used)),
    ...outcome,
    notices,
  };
}
