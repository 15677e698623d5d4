// One optimizer step at a time. The same windows, settings and plan always give the same bytes.
import type { Tensor } from "../../checkpoint/tensor.js";
import type { Model } from "../../model/model.js";
import type { Runtime } from "../../runtime/runtime.js";
import { InputError } from "../../support/errors.js";
import { AdamW } from "./adamw.js";
import { Backpropagation } from "./backpropagation.js";
import { modelInMemory, readParameters, trainedNames } from "./parameters.js";
import { settlePlan, type TrainingPlan } from "./plan.js";
import type { StepSettings } from "./step-settings.js";

export type { StepSettings, TrainingPlan };

export interface StepResult {
  loss: number;
  /** Before clipping. */
  gradientNorm: number;
}

export class Trainer {
  private constructor(
    /** The live model: trained tensors are views of the float32 values in memory, frozen ones are those it was given. */
    readonly model: Model,
    /** Plain JSON. Give it back to `create`, so that a resumed run sums in the same order. */
    readonly plan: TrainingPlan,
    private readonly settings: StepSettings,
    private readonly backpropagation: Backpropagation,
    private readonly optimizer: AdamW,
  ) {}

  /** `trained` holds tensor names; a tied head stands for the embeddings. Reads all weights as float32, if they fit. */
  static async create(
    model: Model,
    trained: readonly string[],
    settings: StepSettings,
    runtime: Runtime,
    plan?: TrainingPlan,
  ): Promise<Trainer> {
    const names = trainedNames(model, trained);
    const settled = settlePlan({ model, trained: names, settings }, runtime, plan);
    const parameters = await readParameters(model, names);
    return new Trainer(
      modelInMemory(model, parameters, names),
      settled,
      settings,
      new Backpropagation(model, parameters, settings, settled, runtime),
      new AdamW(parameters, settings, runtime.threads),
    );
  }

  /**
   * The loss is the mean over every token but the first of each window. If it or the norm is not finite, nothing is
   * updated. `onWindows` is told how many more windows are done, after each micro-batch.
   */
  async step(
    windows: readonly Int32Array[],
    learningRate: number,
    onWindows?: (count: number) => void,
  ): Promise<StepResult> {
    this.checkStep(windows);
    this.optimizer.clearGradients();
    let loss = 0;
    for (let first = 0; first < windows.length; first += this.plan.microBatch) {
      const microBatch = windows.slice(first, first + this.plan.microBatch);
      loss += await this.backpropagation.run(microBatch);
      onWindows?.(microBatch.length);
    }
    const gradientNorm = await this.optimizer.gradientNorm();
    if (Number.isFinite(loss) && Number.isFinite(gradientNorm)) await this.optimizer.update(learningRate, gradientNorm);
    return { loss, gradientNorm };
  }

  /** Live views of `NAME.exp_avg` and `NAME.exp_avg_sq` for each trained tensor. */
  optimizerState(): Map<string, Tensor> {
    return this.optimizer.state();
  }

  restore(state: ReadonlyMap<string, Tensor>, stepsTaken: number): Promise<void> {
    return this.optimizer.restore(state, stepsTaken);
  }

  private checkStep(windows: readonly Int32Array[]): void {
    const { window, batch } = this.settings;
    const { vocabularySize } = this.model.architecture;
    if (windows.length !== batch || windows.some((ids) => ids.length !== window)) {
      throw new RangeError(`A step takes ${batch} windows of ${window} tokens.`);
    }
    for (const ids of windows) {
      const stray = ids.find((id) => id < 0 || id >= vocabularySize);
      if (stray === undefined) continue;
      throw new InputError(
        `The text holds token ${stray}, but ${this.model.name} has embeddings for tokens 0 to ${vocabularySize - 1}. ` +
          "Use the tokenizer that belongs to this model.",
      );
    }
  }
}
