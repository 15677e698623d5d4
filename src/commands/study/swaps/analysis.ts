// Which parts of a checkpoint are put back from the base, and what is lost by that.

import { z } from "zod";
import { unitsByLayer } from "../../../measure/neurons.js";
import { hybridOf } from "../../../model/hybrid.js";
import { countParameters } from "../../../model/layout.js";
import { isTied, type Model, sameVocabulary } from "../../../model/model.js";
import { type LayerRoles, parseLayers, selectorOf, selectShares } from "../../../model/selector.js";
import { type Reference, swapScoreSchema } from "../../../scoring/comparison.js";
import { scoreOf } from "../../../scoring/kind.js";
import { beatsGuessing, isAccuracy, languageOf } from "../../../scoring/outcomes.js";
import { changeText, nameOf, namesOf, percent, statusText } from "../../../scoring/wording.js";
import { leastBy, meanOrNull } from "../../../stats/descriptive.js";
import type { Work } from "../../../store/measurer.js";
import { InputError } from "../../../support/errors.js";
import { formatRanges, mean, range } from "../../../support/lists.js";
import { Random } from "../../../support/random.js";
import { type Analysis, combined, type Evidence, type MeasuredSwap, scoresOf, swapOf } from "../analysis.js";
import { finalOf } from "../input/open-study.js";
import type { TargetStudy } from "../plan.js";
import type { CheckpointRecords, Swap } from "../records.js";
import { hubRankOf, swapVerdicts } from "./claims.js";
import { isSweep, MAX_DRAWS, SWAP_KINDS, type SwapKind } from "./kinds.js";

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
  scores: z.record(z.string(), swapScoreSchema),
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
    /** By outcome id: the hub's place among the contiguous windows of its size, 1 being the least harmful. */
    hubRank: z.record(z.string(), z.object({ rank: z.number(), of: z.number(), p: z.number().nullable() })).nullable(),
  },
};

export const swapsAnalysis: Analysis = {
  atCheckpoint: ({ study, swaps, references }) => ({
    swaps: swaps.map((swap) => swapResultOf(swap, references, study.margin)),
  }),
  conclude: (evidence) => ({
    verdicts: swapVerdicts(evidence),
    findings: hubSwapFindings(evidence),
    hubRank: hubRankOf(evidence),
  }),
  page: () => import("./section.js"),
};

function swapResultOf(swap: MeasuredSwap, references: Reference[], margin: number): ScoredSwap {
  const { kind, name, target, draws } = swap;
  const scored = scoresOf(swap, references, margin);
  const tasks = scored.filter(({ outcome, cpt }) => !languageOf(outcome) && beatsGuessing(scoreOf(cpt), outcome));
  return {
    variant: kind,
    ...(name && { name }),
    ...(target && { target }),
    draws: draws.map(({ take, layers }) => ({ take, layers })),
    parameters: Math.round(mean(draws.map((draw) => draw.parameters))),
    scores: Object.fromEntries(scored.map(({ outcome, score }) => [outcome.id, score])),
    worstTask: leastBy(tasks, ({ score, direction }) => direction * (score.relativeChange ?? 0))?.outcome.id ?? null,
  };
}

function hubSwapFindings(evidence: Evidence): string[] {
  const { study, judged } = evidence;
  const hubSwap = swapOf(evidence, "hub");
  if (!hubSwap || !study.hub.hubFound || study.hubs?.isArtefact) return [];
  const random = swapOf(evidence, "random");
  const changes = scoresOf(hubSwap, judged, study.margin).map(
    ({ outcome, score }) => `${nameOf(outcome)} by ${changeText(outcome, score.change)}, ${statusText(outcome, score)}`,
  );
  const share = percent(hubSwap.parameters / study.parameters.total);
  const findings =
    changes.length > 0
      ? [`Putting back the base's hub, ${share} of the parameters, changes ${changes.join("; ")}.`]
      : [];

  const accuracies = judged.filter(({ outcome }) => isAccuracy(outcome));
  const [hubMean, randomMean] = [hubSwap, random].map((swap) =>
    swap
      ? meanOrNull(scoresOf(swap, accuracies, study.margin).flatMap(({ score }) => score.relativeChange ?? []))
      : null,
  );
  const signed = (share: number): string => (share > 0 ? "+" : "") + percent(share);
  if (hubMean !== null && randomMean !== null) {
    findings.push(
      `Relative to the checkpoint, accuracy ${accuracies.length > 1 ? "averaged over" : "on"} ${namesOf(accuracies)} ` +
        `changes by ${signed(hubMean)} with the hub swap and by ${signed(randomMean)} with as many random layers.`,
    );
  }
  return findings;
}

/** Two seeds share no draw, so that a run with another seed is a replication. */
export function seedOfDraw(seed: number, draw: number): number {
  return seed * MAX_DRAWS + draw;
}

export function planSwaps(study: TargetStudy, model: Model): Work<CheckpointRecords["swaps"]> {
  const works = swapsToRun(study, model).map((swap) => {
    const slots = selectShares(model.architecture, swap.take, study.hub);
    const layers = [...new Set(slots.flatMap(({ layer }) => layer ?? []))].sort((a, b) => a - b);
    const parameters = countParameters(slots.filter((slot) => slot.component !== "head" || !isTied(model)));
    const scoring = study.suite.plan(hybridOf(study.base, model, slots), { isQuick: isSweep(swap.kind) });
    return combined([scoring], ([scores]) => ({ ...swap, layers, parameters, ...scores }));
  });
  return combined(works, (swaps) => [...swaps]);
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
