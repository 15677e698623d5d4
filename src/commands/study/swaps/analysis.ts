// Which parts of a checkpoint are put back from the base, and what is lost by that.

import { z } from "zod";
import { unitsByLayer } from "../../../measure/neurons.js";
import { hybridOf } from "../../../model/hybrid.js";
import { countParameters } from "../../../model/layout.js";
import { isTied, type Model, sameVocabulary } from "../../../model/model.js";
import { type LayerRoles, parseLayers, selectorOf, selectShares } from "../../../model/selector.js";
import { swapScoreSchema } from "../../../scoring/comparison.js";
import { outcomeSchema, scoreOf } from "../../../scoring/kind.js";
import { beatsGuessing, languageOf, type OutcomeRecords } from "../../../scoring/outcomes.js";
import { leastBy } from "../../../stats/descriptive.js";
import type { Work } from "../../../store/measurer.js";
import { InputError } from "../../../support/errors.js";
import { formatRanges, mean, range } from "../../../support/lists.js";
import { Random } from "../../../support/random.js";
import { type Analysis, combined, type Evidence, type MeasuredSwap, scoresOf } from "../analysis.js";
import { finalOf } from "../input/open-study.js";
import type { TargetStudy } from "../plan.js";
import type { Swap, SwapRecords } from "../records.js";
import { hubRankOf, SWAP_JUDGES } from "./claims.js";
import { isSweep, MAX_DRAWS, SWAP_KINDS, type SwapKind } from "./kinds.js";

/** Where a score is the checkpoint's plus a change that was measured on `n` items, with so many sets of shots. */
const sampled = z.object({ n: z.number(), shotSets: z.number().optional() });

const scoredSwap = z.object({
  variant: z.enum(Object.keys(SWAP_KINDS) as SwapKind[]),
  /** The user's name for a `custom` one. */
  name: z.string().optional(),
  /** The further target language whose hub or neurons chose it. */
  target: z.string().optional(),
  /** One selector, and its layers, for each draw. Only `random` has several, and its scores are their mean. */
  draws: z.array(z.object({ take: z.string(), layers: z.array(z.number()) })).min(1),
  parameters: z.number(),
  /** By outcome id. */
  scores: z.record(z.string(), swapScoreSchema.extend({ sampled: sampled.optional() })),
  /** Of the tasks where the checkpoint beats guessing, retrieval included: the one with the lowest relative change. */
  worstTask: z.string().nullable(),
});

export type ScoredSwap = z.infer<typeof scoredSwap>;

export const swapsKeys = {
  atCheckpoint: {
    /** `window` and `boundary` appear once for each position. */
    swaps: z.array(scoredSwap),
  },
  ofTarget: {
    /** Further outcomes, in the scores of every model. Swaps at earlier checkpoints have them in place of those that they are `of`. */
    trends: z.array(outcomeSchema.extend({ of: z.string() })).optional(),
    /** By outcome id: the hub's place among the spans of adjacent layers of its size, 1 being the least harmful. */
    hubRank: z.record(z.string(), z.object({ rank: z.number(), of: z.number(), p: z.number().nullable() })).nullable(),
  },
};

export const swapsAnalysis: Analysis = {
  planControls: ({ samples, base }) =>
    combined([samples.final.plan(base, { skips: (kind) => kind !== "retrieval" })], ([sampledBase]) => ({
      sampledBase,
    })),
  atCheckpoint: (evidence) => ({ swaps: evidence.swaps.map((swap) => swapResultOf(swap, evidence)) }),
  judges: SWAP_JUDGES,
  conclude: (evidence, { trends }) => ({
    hubRank: hubRankOf(evidence),
    ...(trends.length > 0 && { trends: trends.map(({ outcome }) => outcome) }),
  }),
  page: () => import("./section.js"),
};

function swapResultOf(swap: MeasuredSwap, { references, trends, study: { margin } }: Evidence): ScoredSwap {
  const { kind, name, target, draws } = swap;
  const scored = scoresOf(swap, references, margin);
  const tasks = scored.filter(({ outcome, cpt }) => !languageOf(outcome) && beatsGuessing(scoreOf(cpt), outcome));
  return {
    variant: kind,
    ...(name && { name }),
    ...(target && { target }),
    draws: draws.map(({ take, layers }) => ({ take, layers })),
    parameters: Math.round(mean(draws.map((draw) => draw.parameters))),
    scores: Object.fromEntries(
      [...scored, ...scoresOf(swap, trends, margin)].map(({ outcome, score, sample: { apart } }) => {
        const sets = apart?.sets && { shotSets: new Set(apart.sets).size };
        return [outcome.id, { ...score, ...(apart && { sampled: { n: apart.deviations.length, ...sets } }) }];
      }),
    ),
    worstTask: leastBy(tasks, ({ score, direction }) => direction * (score.relativeChange ?? 0))?.outcome.id ?? null,
  };
}

/** Two seeds have no draw in common, so that a run with another seed is a replication. */
export function seedOfDraw(seed: number, draw: number): number {
  return seed * MAX_DRAWS + draw;
}

export function planSwaps(study: TargetStudy, model: Model): Work<SwapRecords> {
  const isFinal = model === finalOf(study).model;
  const sample = study.samples[isFinal ? "final" : "earlier"];
  // Verdicts rest on the final checkpoint's retrieval among all the pairs.
  const skips = (kind: keyof OutcomeRecords, name: string): boolean =>
    sample.measurements[kind].has(name) && !(isFinal && kind === "retrieval");
  const works = swapsToRun(study, model).map((swap) => {
    const slots = selectShares(model.architecture, swap.take, study.hub);
    const layers = [...new Set(slots.flatMap(({ layer }) => layer ?? []))].sort((a, b) => a - b);
    const parameters = countParameters(slots.filter((slot) => slot.component !== "head" || !isTied(model)));
    const [hybrid, isQuick] = [hybridOf(study.base, model, slots), isSweep(swap.kind)];
    const scoring = [study.suite.plan(hybrid, { isQuick, skips }), isQuick ? undefined : sample.plan(hybrid)] as const;
    return combined(scoring, ([scores, sampled]) => ({ ...swap, layers, parameters, ...scores, sampled }));
  });
  const shotSets = Object.fromEntries(sample.data.tasks.map(({ name, shotSets }) => [name, shotSets]));
  return combined([sample.plan(model), ...works], ([sampled, ...swaps]) => ({ swaps, sampled, shotSets }));
}

/** A swap of no layers is left out. */
function swapsToRun(study: TargetStudy, model: Model): Pick<Swap, "kind" | "take" | "name">[] {
  const { base, settings } = study;
  const { hub, interface: outside } = study.hub;
  const isFinal = model === finalOf(study).model;
  if (!isFinal && settings.swapsAt === "final") return [];
  const layerCount = model.architecture.layers.length;
  const swaps: ReturnType<typeof swapsToRun> = [];
  const swap = (kind: SwapKind, part: "layers" | "attention" | "ffn", layers: number[]): void => {
    if (layers.length > 0) swaps.push({ kind, take: selectorOf(part, layers) });
  };
  const run = (first: number, count: number): number[] => range(count).map((offset) => first + offset);

  const withControls = isFinal && settings.controls === "full";

  swap("hub", "layers", hub);
  for (const draw of range(settings.draws)) {
    swap("random", "layers", new Random(seedOfDraw(settings.seed, draw)).sample(layerCount, hub.length));
  }
  swap("attention", "attention", outside);
  swap("ffn", "ffn", ffnLayersOf(study));
  if (!study.target.parallel) {
    swap("all-attention", "attention", range(layerCount));
    swap("all-ffn", "ffn", range(layerCount));
  }
  if (study.target === study.targets[0]) {
    for (const [name, take] of Object.entries(settings.variants ?? {}))
      swaps.push({ kind: "custom", take: withLayersSpelled(take, study.hub), name });
  }
  if (withControls) swap("all-layers", "layers", range(layerCount));
  const samePositions = base.architecture.maxPositions === model.architecture.maxPositions;
  const fitsEmbeddings = sameVocabulary(base, model) && (samePositions || !model.architecture.family.positions);
  if (fitsEmbeddings && (withControls || !study.target.parallel))
    swaps.push({ kind: "embeddings", take: "embeddings+head" });
  if (!withControls) return swaps;

  swap("interface", "layers", outside);
  swap("attention-hub", "attention", hub);
  swap("ffn-interface", "ffn", outside);
  swap("ffn-hub", "ffn", hub);
  for (const first of range(layerCount - hub.length + 1)) swap("window", "layers", run(first, hub.length));
  for (const first of range(layerCount)) swap("boundary", "layers", run(first, layerCount - first));
  return swaps;
}

/** So that the selector in the results stands on its own. */
function withLayersSpelled(selector: string, roles: LayerRoles): string {
  return selector.replace(
    /(?<=[@,]\s*)(hub|interface)\b/g,
    (role) => formatRanges(roles[role as keyof LayerRoles]) || role,
  );
}

/** The layers that the user named, or those with at least the mean number of the new language's neurons. */
function ffnLayersOf({ settings, base, hub, neurons }: TargetStudy): number[] {
  const layerCount = base.architecture.layers.length;
  if (settings.ffnLayers !== undefined) {
    const refuse = (cause: string): InputError => new InputError(`Cannot use --ffn-layers: ${cause}.`);
    return [...parseLayers(settings.ffnLayers, layerCount, hub, refuse)];
  }
  const rich = [...unitsByLayer(neurons)].filter(([, units]) => units.length * layerCount >= neurons.length);
  return rich.map(([layer]) => layer);
}
