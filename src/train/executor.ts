// What the training loop needs from whatever does the arithmetic: the built-in trainer, or PyTorch under torchrun.
import type { Model } from "../model/model.js";
import type { StepResult } from "./step/trainer.js";

export interface Executor {
  /** Updates nothing unless both results are finite. */
  step(windows: Int32Array[], learningRate: number, onWindows: (count: number) => void): Promise<StepResult>;
  /** The model as it is now, valid until the next step. Frozen tensors are those it was given. */
  currentModel(): Promise<Model>;
  /** Writes the optimizer's tensors into `folder`, and returns whatever else it needs to resume, as JSON. */
  saveState(folder: string): Promise<unknown>;
  /** The most that one process has held, in bytes. */
  peakMemory(): Promise<number>;
  close(): Promise<void>;
}

export interface Resumption {
  step: number;
  checkpoint: string;
  /** What `saveState` wrote into, and what it returned. */
  folder: string;
  state: unknown;
}
