// Each language's own neurons: how stable they are, what they do, and whether attention routes them.

import { z } from "zod";
import { languageName } from "../../../data/languages.js";
import { type LossRecord, neuron, neuronTokens, type RoutingRecord } from "../../../measure/records.js";
import { lossSample } from "../../../scoring/kinds/loss.js";
import { estimateText, figure, percent } from "../../../scoring/wording.js";
import { leastBy } from "../../../stats/descriptive.js";
import {
  combine,
  difference,
  estimate,
  intervalOf,
  meanOfDraws,
  meanSample,
  type Sample,
  sideOfZero,
} from "../../../stats/intervals.js";
import { entryOf, listText, mapValues, mean, range, sum } from "../../../support/lists.js";
import type { Analysis, Evidence, Judgement } from "../analysis.js";
import { inconclusive, USE_FULL_CONTROLS, verdictOfSide, whyNoNeurons } from "../analysis.js";
import { needingBoth } from "../drift/analysis.js";
import type { CheckpointRecords, StudyRecords } from "../records.js";
import type { CheckpointResult } from "../results.js";
import { describeNeurons, type NeuronTests, testNeurons, trackNeurons } from "./plan.js";

const [language, number] = [z.string(), z.number()];

const neuronResults = z.object({
  neurons: z.record(language, z.array(neuron)),
  countsByLayer: z.record(language, z.array(number)),
  tokens: z.record(language, number),
  /** Jaccard overlap of the neurons found on two halves of the text. */
  halvesOverlap: z.record(language, number.nullable()),
  /** Of the target language's neurons, the most specific first. */
  topTokens: z.array(neuronTokens),
  /** Rise in bits per byte. */
  silencing: z.record(language, z.object({ neurons: estimate, random: estimate, difference: estimate })).nullable(),
  routing: z
    .object({
      means: z.record(z.string(), number),
      /** The change in activation from base to checkpoint, and the two parts that add up to it. */
      total: estimate,
      fromInput: estimate,
      fromGate: estimate,
      /** What is lost when the base's attention, or its FFN, makes the input. */
      fromAttention: estimate,
      fromFfn: estimate,
    })
    .nullable(),
});

export type NeuronResults = z.infer<typeof neuronResults>;

export const neuronsKeys = {
  atCheckpoint: {
    /** Δa: signed, for the random control, and the absolute difference of the two, as the paper's scripts report it. */
    neurons: z
      .object({ activationChange: number, controlChange: number, controlledChange: number, gateDrift: number })
      .nullable(),
  },
  ofTarget: { neurons: neuronResults },
};

/** A Jaccard overlap at which half of each half's picks are also the other's. */
const LEAST_OVERLAP = 1 / 3;

type RoutingPart = "total" | "fromInput" | "fromGate" | "fromAttention" | "fromFfn";

export const neuronsAnalysis: Analysis = {
  planModel: trackNeurons,
  planFinal: describeNeurons,
  planControls: testNeurons,
  atCheckpoint: ({ study, checkpoint }) => ({ neurons: activationChangeOf(study, checkpoint) }),
  judges: { "attention-routes-neurons": needingBoth(routesNeurons) },
  conclude: ({ study, checkpoint }) => ({ neurons: neuronResultsOf(study, checkpoint) }),
  page: () => import("./section.js"),
};

function neuronResultsOf(
  { neurons: found, neuronTests: tests, layerCount }: StudyRecords,
  final: CheckpointRecords,
): NeuronResults {
  return {
    ...found,
    countsByLayer: mapValues(found.neurons, (neurons) =>
      range(layerCount).map((layer) => neurons.filter(([own]) => own === layer).length),
    ),
    silencing: tests?.silencing ? silencingOf(tests.silencing, final.loss) : null,
    routing: tests?.routing.baseInputBaseGate.length
      ? {
          means: mapValues({ ...tests.routing }, mean),
          ...mapValues(routingParts(tests.routing), (part) => intervalOf(part)),
        }
      : null,
  };
}

/** LAPE picks neurons from any text. A claim about them needs picks that repeat, and that matter to the language. */
function doubtsAboutNeurons(study: StudyRecords, final: CheckpointRecords): string[] {
  const { halvesOverlap, silencing } = neuronResultsOf(study, final);
  const overlap = entryOf(halvesOverlap, study.targetLanguage) ?? null;
  const silenced = entryOf(silencing ?? {}, study.targetLanguage);
  const doubts: string[] = [];
  if (overlap === null) doubts.push("they were not found again on two halves of the text");
  else if (overlap < LEAST_OVERLAP) doubts.push(`two halves of the text agree on only ${percent(overlap)} of them`);
  if (!silenced) doubts.push("no loss was measured with them silenced");
  else if (Math.min(silenced.neurons.low, silenced.difference.low) <= 0) {
    doubts.push("silencing them does not clearly cost more than silencing random neurons");
  }
  return doubts;
}

/** Input and gate each get the mean of their effects with the other old and new, so that the two add up. */
function routingParts(routing: RoutingRecord): Record<RoutingPart, Sample> {
  const samples = mapValues({ ...routing }, meanSample);
  const adapted = samples.adaptedInputAdaptedGate;
  const total = difference(adapted, samples.baseInputBaseGate);
  const inputOverGate = difference(samples.adaptedInputBaseGate, samples.baseInputAdaptedGate);
  return {
    total,
    fromInput: combine([0.5, total], [0.5, inputOverGate]),
    fromGate: difference(total, inputOverGate, 0.5),
    fromAttention: difference(adapted, samples.baseAttention),
    fromFfn: difference(adapted, samples.baseFfn),
  };
}

function silencingOf(
  silencing: NonNullable<NeuronTests["silencing"]>,
  intactLoss: Record<string, LossRecord>,
): NeuronResults["silencing"] {
  return Object.fromEntries(
    Object.entries(silencing.neurons).flatMap(([language, record]) => {
      const intact = entryOf(intactLoss, language);
      const draws = silencing.random.flatMap((draw) => entryOf(draw, language) ?? []);
      if (!intact || draws.length === 0 || sum(record.bytes) === 0) return [];
      const [before, neurons, random] = [lossSample(intact), lossSample(record), meanOfDraws(draws.map(lossSample))];
      const rises = {
        neurons: intervalOf(difference(neurons, before)),
        random: intervalOf(difference(random, before)),
        difference: intervalOf(difference(neurons, random)),
      };
      return [[language, rises]];
    }),
  );
}

function activationChangeOf({ base }: StudyRecords, { activations }: CheckpointRecords): CheckpointResult["neurons"] {
  if (!activations || !base.activations) return null;
  const activationChange = activations.neurons - base.activations.neurons;
  const controlChange = activations.control - base.activations.control;
  const controlledChange = Math.abs(activationChange - controlChange);
  return { activationChange, controlChange, controlledChange, gateDrift: activations.gateDrift };
}

function routesNeurons({ study, checkpoint }: Evidence): Judgement {
  const routing = study.neuronTests?.routing;
  if (!routing || routing.baseInputBaseGate.length === 0) {
    if (Object.keys(study.neurons.neurons).length === 0) return inconclusive(whyNoNeurons(study.architecture));
    if (!checkpoint.activations)
      return inconclusive(`No neurons specific to ${languageName(study.targetLanguage)} were found.`);
    return inconclusive(`The direct test was not run, and a correlation cannot settle this. ${USE_FULL_CONTROLS}`);
  }
  const { total, fromInput, fromGate, fromAttention, fromFfn } = routingParts(routing);
  const change = intervalOf(total);
  const opening = `Training changed the neurons' mean activation by ${estimateText(change)}`;
  const whole = { ...change, label: "Mean activation: the checkpoint minus the base" };
  const sign = sideOfZero(change);
  if (sign === 0) return inconclusive(`${opening}, which is within noise, so there is nothing to explain.`, whole);
  const doubts = doubtsAboutNeurons(study, checkpoint);
  if (doubts.length > 0) {
    const reason = `But these may not be the language's neurons: ${listText(doubts)}.`;
    return inconclusive(`${opening}. ${reason}`, whole);
  }
  // All three must hold, so the weakest decides.
  const links = [
    { label: "attention's part minus the FFN's", lead: difference(fromAttention, fromFfn, sign) },
    { label: "the input's part minus the gate's", lead: difference(fromInput, fromGate, sign) },
    { label: "attention's part", lead: combine([sign, fromAttention]) },
  ];
  const broken = links.filter(({ lead }) => sideOfZero(intervalOf(lead, links.length)) < 0);
  const weakest = broken[0] ?? leastBy(links, ({ lead }) => intervalOf(lead).low);
  const effect = { ...intervalOf(weakest.lead), label: `Change in activation: ${weakest.label}` };
  return {
    verdict: verdictOfSide(broken.length > 0 ? -1 : Number(effect.low > 0)),
    effect,
    explanation:
      `${opening}: ${figure(fromInput.value)} through their input and ${figure(fromGate.value)} through their own ` +
      `gate weights. The base's attention undoes ${figure(fromAttention.value)} of it, and the base's FFN ` +
      `${figure(fromFfn.value)}. The weakest link is ${weakest.label}, at ${estimateText(effect)}.`,
  };
}
