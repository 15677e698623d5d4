import type { MatrixDrift } from "../../measure/records.js";
import { leastBy } from "../../stats/descriptive.js";
import { DRIFT_WAYS, type DriftWay, groupDrift } from "../../stats/drift-groups.js";
import { sideOfZero } from "../../stats/estimate.js";
import { combine, difference, intervalOf, meanSample, type Sample } from "../../stats/samples.js";
import { formatRanges, groupBy, layersText, listText } from "../../support/lists.js";
import { contest } from "./contest.js";
import {
  type ClaimRule,
  type Evidence,
  inconclusive,
  type Judgement,
  NEURONS_NOT_SOUGHT,
  swapOf,
  USE_FULL_CONTROLS,
  verdictOfSide,
} from "./evidence.js";
import { doubtsAboutNeurons, routingParts } from "./neurons.js";
import { estimateText, figure } from "./wording.js";

export const ATTENTION_CLAIMS: ClaimRule[] = [
  { claim: "attention-drifts-more", title: "Attention drifts more than FFN", judge: needingBoth(driftsMore) },
  {
    claim: "attention-routes-neurons",
    title: "Attention routes the language's neurons",
    judge: needingBoth(routesNeurons),
  },
  {
    claim: "attention-swap-hurts-more",
    title: "Attention swaps hurt more than FFN swaps",
    judge: needingBoth(swapHurtsMore),
  },
];

type Component = MatrixDrift["component"];
const COMPONENTS: Component[] = ["attention", "ffn"];

/** The matrices of each layer in which training changed both attention and FFN. */
function layersWithBoth({ checkpoint }: Evidence): MatrixDrift[][] {
  return [...groupBy(checkpoint.drift.matrices, (row) => row.layer).values()].filter((rows) =>
    COMPONENTS.every((component) => rows.some((row) => row.component === component && row.meanAbs > 0)),
  );
}

/** Where one of the two was frozen, the other wins every comparison by construction. */
function needingBoth(judge: ClaimRule["judge"]): ClaimRule["judge"] {
  return (evidence) => {
    const { adapterComponents } = evidence.study;
    const adapted = COMPONENTS.every((component) => adapterComponents?.includes(component) ?? true);
    const judgement = judge(evidence);
    if (adapted && layersWithBoth(evidence).length > 0) return judgement;
    const cause = adapted
      ? "No layer had both its attention and its FFN trained"
      : "The adapter leaves out attention or FFN";
    return inconclusive(`${cause}, so any difference between the two holds by construction.`, judgement.effect);
  };
}

function driftsMore(evidence: Evidence): Judgement {
  const layers = layersWithBoth(evidence);
  if (layers.length === 0) return inconclusive("No layer changed in both attention and FFN.");
  const byLayer = (component: Component, way: DriftWay): Sample =>
    meanSample(
      layers.map(
        (rows) =>
          groupDrift(
            rows.filter((row) => row.component === component),
            way,
          ) ?? 0,
      ),
    );
  const leadBy = (way: DriftWay): Sample => difference(byLayer("attention", way), byLayer("ffn", way));

  const [attention, ffn] = [byLayer("attention", "weighted"), byLayer("ffn", "weighted")];
  const lead = intervalOf(difference(attention, ffn, 1 / ffn.value));
  const effect = { ...lead, label: "Attention drift minus FFN drift, as a share of FFN drift" };
  const opening =
    `Attention weights moved by ${figure(attention.value)} on average and FFN weights by ${figure(ffn.value)}, ` +
    `a difference of ${estimateText(lead, "%")} over the layers where both were trained.`;

  const { roundingDrift } = evidence.checkpoint.drift;
  if (roundingDrift !== null && Math.max(attention.value, ffn.value) < 2 * roundingDrift) {
    const reason = `Storing the weights in a coarser type alone moves them by ${figure(roundingDrift)}.`;
    return inconclusive(`${opening} ${reason}`, effect);
  }
  const side = sideOfZero(lead);
  if (side === 0) return inconclusive(`${opening} That is within the variation between layers.`, effect);
  const dissenting = DRIFT_WAYS.filter((way) => Math.sign(leadBy(way).value) !== side);
  if (dissenting.length > 0) {
    const ways = listText(dissenting.map((way) => `"${way}"`));
    return inconclusive(`${opening} But the order depends on the way of measuring: it fails for ${ways}.`, effect);
  }
  const explanation = `${opening} The order is the same in all four ways of measuring.`;
  return { verdict: verdictOfSide(side), effect, explanation };
}

function routesNeurons({ study, checkpoint }: Evidence): Judgement {
  const { routing } = study.neurons;
  if (!routing || routing.baseInputBaseGate.length === 0) {
    if (Object.keys(study.neurons.neurons).length === 0) return inconclusive(NEURONS_NOT_SOUGHT);
    if (checkpoint.activations === null)
      return inconclusive(`No neurons specific to ${study.targetLanguage} were found.`);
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

function swapHurtsMore(evidence: Evidence): Judgement {
  const attention = swapOf(evidence, "attention");
  const ffn = swapOf(evidence, "ffn-interface") ?? swapOf(evidence, "ffn");
  if (!attention) return inconclusive("The attention swap was not run.");
  if (!ffn) return inconclusive(`No FFN swap was run. ${USE_FULL_CONTROLS}`);
  const [attentionLayers, ffnLayers] = [attention.draws[0].layers, ffn.draws[0].layers];
  const judgement = contest(evidence, { swap: ffn, name: `the FFN swap in ${layersText(ffnLayers)}` }, [
    { swap: attention, name: `the attention swap in ${layersText(attentionLayers)}` },
  ]);
  if (formatRanges(attentionLayers) === formatRanges(ffnLayers)) return judgement;
  const reason = "The two swap different layers; --controls full compares them in the same ones.";
  return inconclusive(`${judgement.explanation} ${reason}`, judgement.effect);
}
