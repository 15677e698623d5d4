// `StudyResults` as a run-time check. The compiler holds the two in step.

import { z } from "zod";
import { studyAttribution } from "../study/attribution/analysis.js";
import { estimate } from "../study/attribution/summary.js";
import { RESULTS_FORMAT_VERSION, type StudyResults } from "../study/results.js";
import { storedHub } from "../study/stored-hub.js";

const number = z.number();
const maybe = number.nullable();
const numbers = z.array(number);
const text = z.string();
const texts = z.array(text);
const neuron = z.tuple([number, number]);
const byName = <Value extends z.ZodType>(value: Value): z.ZodRecord<z.ZodString, Value> => z.record(text, value);
const listOf = <Shape extends z.ZodRawShape>(shape: Shape): z.ZodArray<z.ZodObject<Shape>> => z.array(z.object(shape));

const score = estimate.extend({
  normalizedAccuracy: number.optional(),
  macroF1: number.optional(),
  mostPredictedShare: number.optional(),
  centredAccuracy: number.optional(),
});

const model = z.object({
  name: text,
  source: text,
  weightsDigest: text,
  tokenizerDigest: text,
  addsBos: z.boolean(),
  scores: byName(score),
  retrieval: z.object({ accuracy: numbers, views: byName(numbers), unstableLayers: numbers }),
});

const swap = z.object({
  variant: z.enum([
    ...(["hub", "random", "attention", "ffn", "all-layers", "embeddings", "interface"] as const),
    ...(["attention-hub", "ffn-interface", "ffn-hub", "window", "boundary"] as const),
  ]),
  draws: listOf({ take: text, layers: numbers }).min(1),
  parameters: number,
  scores: byName(
    score.extend({
      change: estimate,
      relativeChange: maybe,
      gainRetained: estimate.nullable(),
      status: z.enum(["preserved", "harmed", "inconclusive"]),
    }),
  ),
  worstTask: text.nullable(),
});

const tensorDrift = { meanAbs: number, relative: number };
const drift = z.object({
  groups: z.record(
    z.enum(["attention", "ffn", "interface", "hub", "interfaceAttention"]),
    z.object({ weighted: maybe, mean: maybe, maximum: maybe, relative: maybe }),
  ),
  orderDependsOnWay: z.boolean(),
  matrices: listOf({
    ...tensorDrift,
    layer: number,
    component: z.enum(["attention", "ffn"]),
    matrix: text,
    parameters: number,
    baseNorm: number,
  }),
  embeddings: z.object({ ...tensorDrift, pairedRows: number, newRows: number }),
  roundingDrift: maybe,
});

const checkpoint = model.extend({
  step: number,
  gains: byName(estimate),
  swaps: z.array(swap),
  drift,
  neurons: z
    .object({ activationChange: number, controlChange: number, controlledChange: number, gateDrift: number })
    .nullable(),
  flags: listOf({
    kind: z.enum(["retrieval-collapse", "gradient-spike", "duplicate", "drift-jump", "unchanged"]),
    text,
  }),
});

const verdict = z.object({
  claim: z.enum([
    ...(["hub-exists", "hub-survives-swap", "hub-beats-random", "hub-beats-depth-matched"] as const),
    ...(["attention-drifts-more", "attention-routes-neurons", "attention-swap-hurts-more"] as const),
  ]),
  title: text,
  verdict: z.enum(["supported", "contradicted", "inconclusive"]),
  effect: estimate.extend({ label: text }).nullable(),
  explanation: text,
});

const neurons = z.object({
  neurons: byName(z.array(neuron)),
  countsByLayer: byName(numbers),
  tokens: byName(number),
  halvesOverlap: byName(maybe),
  topTokens: listOf({ neuron, tokens: listOf({ token: text, activation: number }) }),
  silencing: byName(z.object({ neurons: estimate, random: estimate, difference: estimate })).nullable(),
  routing: z
    .object({
      means: byName(number),
      total: estimate,
      fromInput: estimate,
      fromGate: estimate,
      fromAttention: estimate,
      fromFfn: estimate,
    })
    .nullable(),
});

const answer = z.object({
  correct: z.boolean(),
  predicted: number.optional(),
  logLikelihoods: numbers.optional(),
  gap: number.optional(),
  generated: text.optional(),
});

const task = z.object({
  name: text,
  kind: z.enum(["choice", "generation"]),
  shots: number,
  digest: text,
  confusion: z.object({ labels: texts, counts: byName(z.array(numbers)) }).nullable(),
  items: listOf({ text, choices: texts, gold: maybe, answers: byName(answer) }),
});

const shape = z.object({
  formatVersion: z.literal(RESULTS_FORMAT_VERSION),
  version: text,
  name: text,
  settings: byName(z.unknown()),
  controls: z.enum(["basic", "full"]),
  margin: number,
  family: text,
  layerCount: z.int().min(1),
  targetLanguage: text,
  languages: listOf({ name: text, digest: text, tokensPerWord: number, unknownRate: number, byteRate: number }),
  parallel: z.object({ names: z.tuple([text, text]), pairs: number, digest: text }),
  parameters: z.object({ total: number, embeddings: number, attention: number, ffn: number, layer: number }),
  findings: texts,
  verdicts: z.array(verdict),
  recommendation: z
    .object({
      selector: text.nullable(),
      parameters: number,
      parameterShare: number,
      explanation: text,
      forgotten: texts.optional(),
      trainCommand: text,
      mergekitRecipe: text.nullable(),
    })
    .nullable(),
  ...storedHub.shape,
  splitHalf: z.boolean(),
  hubRank: byName(z.object({ rank: number, of: number, p: maybe })).nullable(),
  outcomes: listOf({
    id: text,
    kind: z.enum(["retrieval", "choice", "generation", "loss"]),
    label: text,
    n: number,
    chance: maybe,
    majority: maybe,
  }),
  base: model,
  checkpoints: z.array(checkpoint).min(1),
  skipped: listOf({ name: text, reason: text }),
  correlations: listOf({
    table: z.literal([3, 5]),
    x: text,
    y: text,
    n: number,
    r: maybe,
    rLogStep: maybe,
    rDifferences: maybe,
  }),
  neurons,
  attribution: studyAttribution.optional(),
  tasks: z.array(task),
  training: z.object({
    log: listOf({ step: number, loss: maybe, learningRate: maybe, gradientNorm: maybe }),
    spikes: numbers,
  }),
  notices: texts,
});

export const resultsSchema: z.ZodType<StudyResults> = shape.superRefine((results, context) => {
  for (const [index, { scores, retrieval }] of [results.base, ...results.checkpoints].entries()) {
    const path = index === 0 ? ["base"] : ["checkpoints", index - 1];
    // zod leaves a key named `__proto__` out of its copy.
    const unscored = results.outcomes.find(({ id }) => id !== "__proto__" && !Object.hasOwn(scores, id));
    if (unscored) context.addIssue({ code: "custom", path, message: `no score for ${JSON.stringify(unscored.id)}` });
    if (retrieval.accuracy.length !== results.layerCount) {
      const message = `retrieval for ${retrieval.accuracy.length} layers, not ${results.layerCount}`;
      context.addIssue({ code: "custom", path, message });
    }
  }
  for (const [index, { items, confusion }] of results.tasks.entries()) {
    const variants = Object.keys(items[0]?.answers ?? {});
    const unanswered = items.findIndex(({ answers }) => variants.some((variant) => !Object.hasOwn(answers, variant)));
    if (unanswered >= 0)
      context.addIssue({
        code: "custom",
        path: ["tasks", index, "items", unanswered],
        message: "an answer is missing",
      });
    const sides = Object.values(confusion?.counts ?? {}).flatMap((matrix) => [matrix, ...matrix]);
    if (sides.some((side) => side.length !== confusion?.labels.length)) {
      context.addIssue({
        code: "custom",
        path: ["tasks", index, "confusion"],
        message: "the counts do not fit the labels",
      });
    }
  }
});
