// One optimizer step at a time. On a CPU, the same windows, settings and plan always give the same bytes.
import type { Backend, Span } from "../../backend/backend.js";
import type { Tensor } from "../../checkpoint/tensor.js";
import { requireAgreement } from "../../engine/agreement.js";
import { type BackwardOptions, backward } from "../../engine/backward.js";
import { GradientSums } from "../../engine/gradient-sums.js";
import { paddingRowOf } from "../../families/families.js";
import { decayingNames, holdsTokens } from "../../model/layout.js";
import { heldName, holding, type Model } from "../../model/model.js";
import { InputError } from "../../support/errors.js";
import { sum } from "../../support/lists.js";
import { silentReporter } from "../../support/reporter.js";
import { AdamW, type OptimizerSettings } from "./adamw.js";
import { firstSavingLayer, settlePlan, type TrainingPlan, type Workload } from "./plan.js";

export interface StepSettings extends OptimizerSettings {
  /** Tokens in a window. */
  window: number;
  /** Windows in a step. */
  batch: number;
  /** Of the trained tensors that have a row for each token, only these rows move. */
  tokenRows?: Span;
}

export interface StepResult {
  loss: number;
  /** Before clipping. */
  gradientNorm: number;
}

export class Trainer {
  /** The live model: trained tensors are views of the float32 values on the backend, frozen ones are those it was given. */
  readonly model: Model;
  private readonly options: BackwardOptions;

  private constructor(
    private readonly workload: Workload,
    /** Plain JSON. Give it back to `create`, so that a resumed run sums in the same order. */
    readonly plan: TrainingPlan,
    private readonly optimizer: AdamW,
    private readonly backend: Backend,
  ) {
    this.model = holding(workload.model, new Map([...workload.model.tensors, ...optimizer.weights()]));
    this.options = {
      firstSavingLayer: firstSavingLayer(workload, plan),
      lossRows: plan.lossChunk,
      vocabularyRows: plan.vocabularyBlock,
    };
  }

  /** `trained` holds tensor names; a tied head stands for the embeddings. */
  static async create(
    model: Model,
    trained: readonly string[],
    settings: StepSettings,
    backend: Backend,
    plan?: TrainingPlan,
  ): Promise<Trainer> {
    const workload = { model, trained: trainedNames(model, trained), settings };
    const settled = settlePlan(workload, backend.budget, plan);
    await requireAgreement(model, backend, "backward");
    const tensors = new Map([...model.tensors].filter(([name]) => workload.trained.has(name)));
    const tables = [...tensors.keys()].filter((name) => holdsTokens(model.architecture, name));
    const { tokenRows } = settings;
    const someRows = new Map(tokenRows && tables.map((name) => [name, tokenRows]));
    const optimizer = await AdamW.create(tensors, decayingNames(model.architecture), settings, backend, someRows);
    return new Trainer(workload, settled, optimizer, backend);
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
    const { trained, settings } = this.workload;
    const frozenToken = paddingRowOf(this.workload.model.config);
    const sink = new GradientSums({ names: trained, sums: this.optimizer.clearGradients(), frozenToken }, this.backend);
    const context = { backend: this.backend, progress: silentReporter.progress("", 0) };
    const weight = 1 / (settings.batch * (settings.window - 1));
    let loss = 0;
    for (let first = 0; first < windows.length; first += this.plan.microBatch) {
      const documents = windows.slice(first, first + this.plan.microBatch).map((ids) => ({ ids, weight }));
      // One block, so that the plan alone decides the order of sums.
      const blockRows = documents.length * settings.window;
      loss += weight * sum(await backward(this.model, documents, { ...context, blockRows }, sink, this.options));
      onWindows?.(documents.length);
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
    const { window, batch } = this.workload.settings;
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

function trainedNames(model: Model, names: readonly string[]): Set<string> {
  const trained = new Set(names.map((name) => heldName(model, name)));
  if (trained.size === 0) throw new InputError("There is nothing to train. Name a part of the model with --only.");
  const unknown = [...trained].find((name) => !model.tensors.has(name));
  if (unknown !== undefined) {
    throw new InputError(`${model.name} has no tensor ${unknown} to train. Name parts of it with --only.`);
  }
  return trained;
}
