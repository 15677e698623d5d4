import { type EvaluateResult, type EvaluateSettings, evaluate, type LossResult } from "../../commands/evaluate.js";
import { type NeuronsResult, type NeuronsSettings, neurons } from "../../commands/neurons.js";
import { type RetrieveResult, type RetrieveSettings, retrieve } from "../../commands/retrieve.js";
import { firstLayerText, HUB_RULES, placeOf } from "../../measure/hubs.js";
import { type ExpertUse, leadOver, NAMED_EXPERTS, topExperts } from "../../measure/neurons.js";
import { PERCENT, show } from "../../report/numbers.js";
import { metricTitle } from "../../scoring/kinds/task.js";
import { estimateText, figure, percent } from "../../scoring/wording.js";
import { formatRanges } from "../../support/lists.js";
import { type Flags, printResult, reporter, table } from "../command.js";
import { textsByLanguage } from "../flags.js";

export async function runRetrieve(model: string, { json, ...flags }: Flags<RetrieveSettings>): Promise<void> {
  printResult(json, await retrieve({ ...flags, model }, { reporter }), describeRetrieval);
}

function describeRetrieval(result: RetrieveResult): string {
  const { layers, curves, accuracy, pairs, hub, hubFound, reason, gap, hubs } = result;
  const cell = (share: number): string => `${show(share, PERCENT)}%`;
  const rows = layers.map(({ layer, accuracy: own }) => [
    layer,
    cell(own),
    hubFound && hub.includes(layer) ? "hub" : "",
    ...HUB_RULES.map((rule) => cell(curves[rule][layer])),
  ]);
  const disputed = hubs.disputedBy.map((rule) => `${rule}: ${placeOf(hubs.rules[rule])}`);
  return [
    table([["Layer", "Accuracy", "", ...HUB_RULES], ...rows]),
    `Mean over layers: ${percent(accuracy)} on ${pairs} pairs.`,
    hubFound
      ? `Hub: layers ${formatRanges(hub)}. It leads by ${estimateText(gap, " points")}.`
      : `No hub found: ${reason}.`,
    ...(disputed.length > 0 ? [`Other ways of pooling disagree (${disputed.join("; ")}).`] : []),
    ...[firstLayerText(result) ?? []].flat(),
  ].join("\n");
}

type EvalFlags = Flags<Omit<EvaluateSettings, "text"> & { text?: string[] }>;

export async function runEval(model: string, { json, text, ...flags }: EvalFlags): Promise<void> {
  const result = await evaluate({ ...flags, model, text: textsByLanguage(text) }, { reporter });
  printResult(json, result, () =>
    [...(flags.task === undefined ? [] : [describeEvaluation(result)]), ...describeLoss(result)].join("\n"),
  );
}

function describeLoss({ loss = {} }: Partial<LossResult>): string[] {
  return Object.entries(loss).map(
    ([language, { value, low, high, documents, bytes }]) =>
      `${language}: ${value.toFixed(4)} bits per byte (95% interval ${low.toFixed(4)} to ${high.toFixed(4)}) on ` +
      `${bytes} bytes in ${documents} documents.`,
  );
}

function describeEvaluation({ task, metrics, intervals, items, shots }: EvaluateResult): string {
  const lines = Object.entries(metrics).map(([name, value], index) => {
    const { low, high, isAccuracy } = intervals[name];
    const write = isAccuracy ? percent : figure;
    const score = `${write(value)} (95% interval ${write(low)} to ${write(high)})`;
    if (index > 0) return `${metricTitle(name)}: ${score}.`;
    const title = ["acc", "exact_match"].includes(name) ? "" : `${metricTitle(name)} `;
    return `${task}: ${title}${score} on ${items.length} items with ${shots} shots.`;
  });
  return lines.join("\n");
}

type NeuronsFlags = Flags<Omit<NeuronsSettings, "text"> & { text?: string[] }>;

export async function runNeurons(model: string, { json, text, ...flags }: NeuronsFlags): Promise<void> {
  const settings = { ...flags, model, text: textsByLanguage(text) ?? {} };
  printResult(json, await neurons(settings, { reporter }), describeNeurons);
}

function describeExperts(experts: Record<string, ExpertUse>, tokens: NeuronsResult["tokens"]): string {
  const rows = Object.entries(experts).map(([language, own]) => {
    const leads = leadOver(
      own,
      Object.values(experts).filter((other) => other !== own),
    );
    const named = topExperts(leads, NAMED_EXPERTS).map(
      ({ layer, index }) => `${layer}.${index} (${percent(own[layer][index])})`,
    );
    return [language, tokens[language], named.join(", ")];
  });
  return [
    "This model has experts, so LAPE does not apply. These are the experts that each language picks far more than the others do.",
    table([["Language", "Tokens", "Layer.expert (share of tokens)"], ...rows]),
    "Pass --json for every expert's use.",
  ].join("\n");
}

function describeNeurons(result: NeuronsResult): string {
  if (result.experts) return describeExperts(result.experts, result.tokens);
  const rows = Object.entries(result.neurons).map(([language, found]) => [
    language,
    result.tokens[language],
    found.length,
    formatRanges(found.map(([layer]) => layer)),
  ]);
  return `${table([["Language", "Tokens", "Neurons", "In layers"], ...rows])}\nPass --json for the neurons themselves.`;
}
