// One optimizer step at a time. On a CPU, the same windows, settings and plan always give the same bytes.

import { z } from "zod";
import type { Backend, Budget, Span } from "../backend/backend.js";
import { MOST_QUERIES } from "../backend/onnx/lowering.js";
import { requireAgreement } from "../engine/agreement.js";
import { type BackwardOptions, backward, type Document, stagesGoingBack } from "../engine/backward.js";
import { blockRowsFor, mostInALayer, sharedWidth } from "../engine/cost.js";
import { GradientSums } from "../engine/gradient-sinks.js";
import { paddingRowOf } from "../families/families.js";
import { countParameters, decayingNames, holdsTokens, slotsOf } from "../model/layout.js";
import { heldName, holding, type Model } from "../model/model.js";
import { InputError } from "../support/errors.js";
import { inBatches, range, sum } from "../support/lists.js";
import { noProgress } from "../support/reporter.js";
import { formatBytes, parseUserSettings } from "../support/settings.js";
import { AdamW, type OptimizerSettings } from "./adamw.js";

export interface StepSettings extends OptimizerSettings {
  /** Tokens in a window. */
  window: number;
  /** Windows in a step. */
  batch: number;
  /** Of the trained tensors that have a row for each token, only these rows move. */
  tokenRows?: Span;
  /** How many of the windows' tokens a replayed one weighs. Default: 1. */
  replayWeight?: number;
}

export interface StepResult {
  loss: number;
  /** Before clipping. */
  gradientNorm: number;
  /** Summed over the replayed tokens. */
  replayNats: number;
}

/** A text that a step takes beside its windows, and no longer than one. */
type Replayed = Omit<Document, "weight">;

export class Trainer {
  /** The live model: trained tensors are views of the float32 values on the backend, frozen ones are those it was given. */
  readonly model: Model;
  private readonly options: BackwardOptions;

  private constructor(
    private readonly workload: Workload,
    /** Plain JSON. Give it back to `create`, so that a resumed run sums in the same order. */
    readonly plan: TrainingPlan,
    readonly optimizer: AdamW,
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
    const workload = { model, trained: new Set(trained.map((name) => heldName(model, name))), settings };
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
    replayed: readonly Replayed[] = [],
  ): Promise<StepResult> {
    this.requireKnownTokens(windows);
    const { trained, settings } = this.workload;
    const frozenToken = paddingRowOf(this.workload.model.config);
    const sink = new GradientSums({ names: trained, sums: this.optimizer.clearGradients(), frozenToken }, this.backend);
    const weight = 1 / (settings.batch * (settings.window - 1));
    const natsOf = async (texts: readonly Replayed[], factor = 1): Promise<number> => {
      const documents = texts.map((text) => ({ ...text, weight: factor * weight }));
      // One block, so that the plan alone decides the order of sums.
      const blockRows = sum(texts.map(({ ids }) => ids.length));
      const context = { backend: this.backend, progress: noProgress, blockRows };
      return sum(await backward(this.model, documents, context, sink, this.options));
    };
    let [loss, replayNats] = [0, 0];
    for (let first = 0; first < windows.length; first += this.plan.microBatch) {
      const texts = windows.slice(first, first + this.plan.microBatch).map((ids) => ({ ids }));
      loss += weight * (await natsOf(texts));
      onWindows?.(texts.length);
    }
    // So many rows take no more memory than a micro-batch of windows.
    for (const texts of inBatches(replayed, ({ ids }) => ids.length - 1, this.plan.microBatch * (settings.window - 1)))
      replayNats += await natsOf(texts, settings.replayWeight);
    const gradientNorm = await this.optimizer.gradientNorm();
    if ([loss, replayNats, gradientNorm].every(Number.isFinite))
      await this.optimizer.update(learningRate, gradientNorm);
    return { loss, gradientNorm, replayNats };
  }

  private requireKnownTokens(windows: readonly Int32Array[]): void {
    const { vocabularySize } = this.model.architecture;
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

// Cuts a step's work so that it fits the memory at hand. A plan changes the order of sums, and nothing else.

const count = z.int().min(1);

const planSchema = z.strictObject({
  formatVersion: z.literal([1, 2]),
  /** Windows that run together. */
  microBatch: count,
  /** So many of the lowest layers that run backward keep only their inputs, and work out their products again. */
  recomputedLayers: z.int().min(0),
  /** Tokens whose logits are held at once. */
  lossChunk: count,
  /** Rows of the head in one run. */
  vocabularyBlock: count,
  /** Only in version 1. Now the backend cuts its own attention. */
  attentionTile: count.optional(),
});

export type TrainingPlan = z.infer<typeof planSchema>;

export interface Workload {
  model: Model;
  trained: ReadonlySet<string>;
  settings: Pick<StepSettings, "window" | "batch" | "replayWeight">;
}

/** Node, the backend's library and a tokenizer. */
const IDLE_BYTES = 200 * 2 ** 20;
/** A trained weight, its gradient and its two moments. */
const BYTES_PER_TRAINED = 16;

/** The fastest plan that fits, or the given one if that does. */
export function settlePlan(workload: Workload, budget: Budget, given?: TrainingPlan): TrainingPlan {
  const plans = given ? [checkedPlan(given, workload)] : candidatePlans(workload, budget);
  const plan = plans.find((candidate) => peakBytes(workload, candidate, budget) <= budget.memory);
  if (plan) return plan;
  const least = Math.min(...plans.map((candidate) => peakBytes(workload, candidate, budget)));
  const held = heldBytes(workload);
  const wayOut = given
    ? `A resumed run cuts its work as the first did, so pass another ${budget.memoryFlag} to have it cut anew.`
    : `Raise ${budget.memoryFlag}, train fewer tensors with --only, or shorten --window.`;
  throw new InputError(
    `Training ${workload.model.name} needs ${formatBytes(least)} of memory, but ${formatBytes(budget.memory)} is ` +
      `allowed: ${formatBytes(held)} for the trained weights, their gradients and the optimizer's state, and ` +
      `${formatBytes(least - held)} to work on windows of ${workload.settings.window} tokens. ${wayOut}`,
  );
}

function checkedPlan(given: TrainingPlan, { settings }: Workload): TrainingPlan {
  const { attentionTile: _unused, ...plan } = parseUserSettings(planSchema, given, "The stored training plan");
  return { ...plan, formatVersion: 2, microBatch: Math.min(plan.microBatch, settings.batch) };
}

/** From fastest to smallest. Fewer rows cost little, so layers are recomputed only for a single window. */
function candidatePlans(workload: Workload, budget: Budget): TrainingPlan[] {
  const { window, batch } = workload.settings;
  const rows = blockRowsFor(workload.model.architecture, budget);
  const evenly = (total: number, most: number): number => Math.ceil(total / Math.ceil(total / most));
  const plan = (windows: number, lossRows: number, recomputedLayers: number): TrainingPlan => {
    const microBatch = evenly(batch, windows);
    const lossChunk = evenly(microBatch * (window - 1), lossRows);
    return { formatVersion: 2, microBatch, recomputedLayers, lossChunk, vocabularyBlock: budget.vocabularyRows };
  };
  const layers = layersGoingBack(workload).length;
  const windows = Math.min(batch, Math.ceil(rows / window));
  return [
    ...range(Math.ceil(Math.log2(windows)) + 1).flatMap((halvings) =>
      [rows, rows / 2, 512].map((lossRows) => plan(Math.ceil(windows / 2 ** halvings), lossRows, 0)),
    ),
    ...range(layers + 1).map((recomputed) => plan(1, 256, recomputed)),
    plan(1, 64, layers),
  ];
}

function layersGoingBack({ model, trained }: Workload): number[] {
  return [...new Set(stagesGoingBack(model, trained).flatMap(({ layer }) => layer ?? []))];
}

function firstSavingLayer(workload: Workload, { recomputedLayers }: TrainingPlan): number {
  return layersGoingBack(workload)[recomputedLayers] ?? Infinity;
}

/** Frozen weights are not held: they stream, as in a study. */
function heldBytes({ model, trained }: Workload): number {
  return BYTES_PER_TRAINED * countParameters(slotsOf(model.architecture).filter((slot) => trained.has(slot.name)));
}

/** An estimate of the most that is held at once. */
export function peakBytes(workload: Workload, plan: TrainingPlan, budget: Budget): number {
  const { held, buffers, inRuns } = plannedBytes(workload, plan);
  return held + (IDLE_BYTES + buffers + inRuns) / budget.workShare;
}

/** What is `held` from step to step, the most that a step keeps in `buffers`, and what programs take while they run. */
export function plannedBytes(workload: Workload, plan: TrainingPlan): Record<"held" | "buffers" | "inRuns", number> {
  const { architecture } = workload.model;
  const { hiddenSize, heads, vocabularySize } = architecture;
  const length = workload.settings.window - 1;
  const rows = plan.microBatch * length;
  const stages = stagesGoingBack(workload.model, workload.trained);
  const firstSaving = firstSavingLayer(workload, plan);
  const widths = stages.map(({ layer, cost }) => hiddenSize + ((layer ?? -1) >= firstSaving ? cost.savedWidth : 0));
  const saved = rows * (sum(widths) + 4 * hiddenSize + 2 * sharedWidth(architecture));
  const logits = Math.min(rows, plan.lossChunk) * vocabularySize;

  // Layers share their programs, and so their working memory, where they train the same tensors and save alike.
  const forms = stages.map(({ key, layer, slots }) =>
    String([key, (layer ?? 0) >= firstSaving, slots.map(({ name }) => workload.trained.has(name))]),
  );
  const kinds = Math.ceil(new Set(forms).size / 2);
  const working = mostInALayer(architecture, ({ cost, heldParameters, mixes }) => {
    const scores = mixes ? 8 * heads * Math.min(MOST_QUERIES, length) * length : 0;
    return (1 + kinds) * rows * cost.workWidth + kinds * scores + 2 * kinds * heldParameters;
  });
  const loaded = mostInALayer(architecture, ({ heldParameters }) => heldParameters);
  return { held: heldBytes(workload), buffers: 4 * (saved + logits + loaded), inRuns: 4 * working };
}
