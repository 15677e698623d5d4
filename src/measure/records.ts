// What measurements give, item by item. These are stored as JSON, so they hold plain, finite numbers.

import { z } from "zod";
import type { Component } from "../model/sublayers/sublayer.js";
import { accuracyMetric, type Metric } from "../stats/metrics.js";
import type { Response } from "../tasks/task.js";
import type { Pooling } from "./sentence-vectors.js";

/** [layer][sentence]: 1 where the translation was found, else 0; 0.5 where one direction of two found it. */
export type Hits = (number[] | Float32Array)[];

/** Other ways to score the same forward pass, each one change away from the settings. */
export type RetrievalView = "cosine" | "centred" | "backward" | "mexa" | Pooling;

export interface RetrievalRecord {
  /** Scored as the settings ask. */
  hits: Hits;
  /** Hybrids have only `centred`; the base and the checkpoints have them all. */
  views: Partial<Record<RetrievalView, Hits>>;
  /** Layers where the margin's denominator was near zero or negative, so that the ratio means nothing. */
  unstableLayers: number[];
  /**
   * Layers where attention sinks can dominate the pooled vectors, and those where one feature holds much of the variance
   * between sentences. Early records of hybrids lack both.
   */
  sinkLayers?: number[];
  outlierLayers?: number[];
}

export interface ChoiceItemResult {
  /** Summed over each continuation's tokens. */
  logLikelihoods: number[];
  predicted: number;
  /** The choice with the highest log-likelihood per code point. */
  predictedNormalized: number;
  /** The same per byte, where `acc_bytes` is the task's score. */
  predictedPerByte?: number;
  gold: number;
}

export interface ChoiceRecord {
  kind: "choice";
  items: ChoiceItemResult[];
  /** Items whose prompt was cut from the left to fit the model. */
  truncated: number;
  /** Items where a token spanned the join of context and continuation. */
  spanning: number;
  /** Absent where they are `acc` and `acc_norm`. */
  metrics?: Metric[];
}

export interface GenerationRecord {
  kind: "generation";
  items: { generated: string; correct: boolean }[];
  truncated: number;
  /** Absent where `correct` is all there is. */
  metrics?: Metric[];
}

export interface GradedRecord extends Pick<ChoiceRecord, "truncated" | "spanning"> {
  kind: "graded";
  /** `values` go by metric, as the harness logs them. */
  items: { responses: Response[]; values: Record<string, unknown> }[];
  metrics: Metric[];
  chance: number | null;
}

export type TaskRecord = ChoiceRecord | GenerationRecord | GradedRecord;

/** The first is the task's score. */
export function metricsOf(record: TaskRecord): Metric[] {
  if (record.kind === "graded" || record.metrics) return record.metrics ?? [];
  const hits =
    record.kind === "generation"
      ? { exact_match: record.items.map(({ correct }) => correct) }
      : {
          acc: record.items.map(({ predicted, gold }) => predicted === gold),
          acc_norm: record.items.map(({ predictedNormalized, gold }) => predictedNormalized === gold),
        };
  return Object.entries(hits).map(([name, own]) => accuracyMetric(name, own));
}

/** One entry for each document. Documents are the same for every tokenizer, so records pair up by position. */
export interface LossRecord {
  nats: number[];
  bytes: number[];
  tokens: number;
  /** The part of `nats` that is each document's first token's. Early records lack this. */
  firstNats?: number[];
}

export const neuron = z.tuple([z.number(), z.number()]);

/** [layer, index of the FFN unit] */
export type Neuron = z.infer<typeof neuron>;

export const tensorDrift = z.object({
  meanAbs: z.number(),
  /** ‖ΔW‖ / ‖W‖, in Frobenius norms, with W from the base. */
  relative: z.number(),
});

export const matrixDrift = tensorDrift.extend({
  layer: z.number(),
  component: z.enum(["attention", "ffn"]),
  /** As the family spells it: `q_proj`, `c_attn`. */
  matrix: z.string(),
  parameters: z.number(),
  /** ‖W‖ of the base's matrix. */
  baseNorm: z.number(),
});

type TensorDrift = z.infer<typeof tensorDrift>;
export type MatrixDrift = z.infer<typeof matrixDrift>;

export interface DriftRecord {
  /** Every tensor, by its Hugging Face name. A tied head is not listed again. No `relative` where W is all zeros. */
  tensors: Record<string, { meanAbs: number; relative: number | null }>;
  /** The weight matrices of the layers, without biases and norms. */
  matrices: MatrixDrift[];
  /** Rows are paired by token; `newRows` of the model's have no partner in the base. */
  embeddings: TensorDrift & { pairedRows: number; newRows: number };
  /** Where the model is stored in a coarser type than the base: the mean absolute drift of that rounding alone. */
  roundingDrift: number | null;
  /** Only for a model with experts: [layer][expert], of its three matrices together. */
  experts?: TensorDrift[][];
}

/** Mean activation of the target language's neurons, one value for each window of text. */
export interface RoutingRecord {
  baseInputBaseGate: number[];
  baseInputAdaptedGate: number[];
  adaptedInputBaseGate: number[];
  adaptedInputAdaptedGate: number[];
  /** The adapted model with the base's attention in every layer, read through the adapted gate. */
  baseAttention: number[];
  /** The adapted model with the base's FFN in every layer, read through the adapted gate. */
  baseFfn: number[];
}

export const neuronTokens = z.object({
  neuron,
  /** The tokens with the highest mean activation, among those seen at least twice. */
  tokens: z.array(z.object({ token: z.string(), activation: z.number() })),
});

export type NeuronTokens = z.infer<typeof neuronTokens>;

/** In nats. A positive share lowered the loss. */
export interface AttributionRecord {
  /** Of the integral. */
  points: number;
  /** By document, as are the losses at the path's two ends. */
  bytes: number[];
  baseNats: number[];
  nats: number[];
  /** By their Hugging Face names, with a share for each document. A tied head is not listed again. */
  tensors: { name: string; layer: number | null; component: Component; matrix: string | null; shares: number[] }[];
  /** [layer][head] and [layer][neuron] */
  heads: number[][];
  neurons: number[][];
  /** Only for a model with experts: [layer][expert]. */
  experts?: number[][];
  /** By row: of the embeddings and the head together. */
  tokens: number[];
  /** By row, for those with the highest and the lowest shares. */
  tokenNames: Record<number, string>;
}
