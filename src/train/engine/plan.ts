// Cuts a step's work so that it fits the memory at hand. A plan changes the order of sums, and nothing else.
import { z } from "zod";
import { attentionWidths, countParameters, embeddingSlots, layerSlots, slotsOf } from "../../model/layout.js";
import type { Model } from "../../model/model.js";
import type { Runtime } from "../../runtime/runtime.js";
import { InputError } from "../../support/errors.js";
import { range, sum } from "../../support/lists.js";
import { formatBytes, parseUserSettings } from "../../support/settings.js";
import type { StepSettings } from "./step-settings.js";

const count = z.int().min(1);

const planSchema = z.strictObject({
  formatVersion: z.literal(1),
  /** Windows that run together. */
  microBatch: count,
  /** So many of the lowest layers that run backward keep only their input, and run forward a second time. */
  recomputedLayers: z.int().min(0),
  /** Query positions that attend together. */
  attentionTile: count,
  /** Tokens whose logits are held at once. */
  lossChunk: count,
  /** Rows of the head in one run. */
  vocabularyBlock: count,
});

export type TrainingPlan = z.infer<typeof planSchema>;

export interface Workload {
  model: Model;
  trained: ReadonlySet<string>;
  settings: StepSettings;
}

/** Matrix products are near their peak speed from this many rows up. */
const EFFICIENT_ROWS = 1024;
/** Not a power of two, whose rows would compete for the same lines of the cache. */
const VOCABULARY_BLOCK = 2000;
/** Node, ONNX Runtime and a tokenizer. */
const IDLE_BYTES = 200 * 2 ** 20;

/** The fastest plan that fits, or the given one if that does. */
export function settlePlan(workload: Workload, runtime: Runtime, given?: TrainingPlan): TrainingPlan {
  const plans = given ? [checkedPlan(given, workload)] : candidatePlans(workload, runtime);
  const plan = plans.find((candidate) => peakBytes(workload, candidate) <= runtime.memory);
  if (plan) return plan;
  const least = Math.min(...plans.map((candidate) => peakBytes(workload, candidate)));
  const { weights, optimizer } = heldBytes(workload);
  const wayOut = given
    ? "A resumed run cuts its work as the first did, so pass another --memory to have it cut anew."
    : "Raise --memory, train fewer tensors with --only, or shorten --window.";
  throw new InputError(
    `Training ${workload.model.name} needs ${formatBytes(least)} of memory, but ${formatBytes(runtime.memory)} is ` +
      `allowed: ${formatBytes(weights)} for the weights in float32, ${formatBytes(optimizer)} for gradients and ` +
      `optimizer state, and ${formatBytes(least - weights - optimizer)} to work on windows of ` +
      `${workload.settings.window} tokens. ${wayOut}`,
  );
}

function checkedPlan(given: TrainingPlan, { settings }: Workload): TrainingPlan {
  const plan = parseUserSettings(planSchema, given, "The stored training plan");
  return { ...plan, microBatch: Math.min(plan.microBatch, settings.batch) };
}

/** From fastest to smallest. Fewer rows cost little, so layers are recomputed only for a single window. */
function candidatePlans(workload: Workload, { device, threads }: Runtime): TrainingPlan[] {
  const { window, batch } = workload.settings;
  const length = window - 1;
  // Threads share out the rows of a product, so more of them need more rows.
  const breadth = device === "cpu" ? Math.min(4, Math.ceil(threads / 4)) : 4;
  const rows = EFFICIENT_ROWS * breadth;
  const evenly = (total: number, most: number): number => Math.ceil(total / Math.ceil(total / most));
  const plan = (windows: number, lossRows: number, recomputedLayers: number): TrainingPlan => {
    const microBatch = evenly(batch, windows);
    return {
      formatVersion: 1,
      microBatch,
      recomputedLayers,
      attentionTile: length <= 512 ? 64 : 128,
      lossChunk: evenly(microBatch * length, lossRows),
      vocabularyBlock: VOCABULARY_BLOCK,
    };
  };
  const layers = backwardLayers(workload).length;
  const windows = Math.min(batch, Math.ceil(rows / window));
  return [
    ...range(Math.ceil(Math.log2(windows)) + 1).flatMap((halvings) =>
      [rows, rows / 2].map((lossRows) => plan(Math.ceil(windows / 2 ** halvings), lossRows, 0)),
    ),
    ...range(layers + 1).map((recomputed) => plan(1, 256, recomputed)),
    plan(1, 64, layers),
  ];
}

/** The lowest layer that holds or lies above a trained tensor, and all above it. */
function backwardLayers({ model: { architecture }, trained }: Workload): number[] {
  const layers = range(architecture.layers.length);
  if (embeddingSlots(architecture).some((slot) => trained.has(slot.name))) return layers;
  const lowest = layers.findIndex((layer) => layerSlots(architecture, layer).some((slot) => trained.has(slot.name)));
  return lowest < 0 ? [] : layers.slice(lowest);
}

/** Layers share their sessions, and so their arenas, where they attend alike and train the same tensors. */
function kindsOfLayer({ model: { architecture }, trained }: Workload): number {
  const kinds = architecture.layers.map(({ window }, layer) =>
    String([window, layerSlots(architecture, layer).map((slot) => trained.has(slot.name))]),
  );
  return new Set(kinds).size;
}

function heldBytes({ model, trained }: Workload): { weights: number; optimizer: number } {
  const slots = slotsOf(model.architecture).filter((slot) => model.tensors.has(slot.name));
  return {
    weights: 4 * countParameters(slots),
    optimizer: 12 * countParameters(slots.filter((slot) => trained.has(slot.name))),
  };
}

/** An estimate of the process's peak resident size. */
export function peakBytes(workload: Workload, plan: TrainingPlan): number {
  const { architecture } = workload.model;
  const { hiddenSize, ffnSize, heads, vocabularySize, family } = architecture;
  const length = workload.settings.window - 1;
  const rows = plan.microBatch * length;
  const layers = backwardLayers(workload).length;

  const widths = attentionWidths(architecture);
  const savedWidth = sum(widths) + widths[0] + (family.gated ? 2 : 1) * ffnSize + 2 * hiddenSize;
  const saving = Math.max(1, layers - plan.recomputedLayers);
  const kept = rows * ((layers + 4) * hiddenSize + saving * savedWidth);
  const logits = Math.min(rows, plan.lossChunk) * vocabularySize;
  const scores = plan.microBatch * heads * Math.min(plan.attentionTile, length) * length;
  const layerArena = 3 * rows * savedWidth + 8 * scores + 2 * countParameters(layerSlots(architecture, 0));
  const arenas = 3 * rows * savedWidth + kindsOfLayer(workload) * layerArena;

  const { weights, optimizer } = heldBytes(workload);
  return IDLE_BYTES + weights + optimizer + 4 * (kept + logits + arenas);
}
