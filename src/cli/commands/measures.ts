// The commands that take one measure of one model.
import type { Command } from "commander";
import {
  type EvaluateResult,
  type EvaluateSettings,
  evaluate,
  evaluateSchema,
  type LossResult,
} from "../../library/evaluate.js";
import { type NeuronsResult, type NeuronsSettings, neurons, neuronsSchema } from "../../library/neurons.js";
import { type RetrieveResult, type RetrieveSettings, retrieve, retrieveSchema } from "../../library/retrieve.js";
import { type ExpertUse, leadOver, NAMED_EXPERTS, topExperts } from "../../measure/expert-use.js";
import { firstLayerText, HUB_RULES, placeOf } from "../../measure/hubs.js";
import { estimateText, figure, metricTitle } from "../../store/wording.js";
import { formatRanges } from "../../support/lists.js";
import { addCommand, type Flags, percent, printResult, reporter, table } from "../command.js";
import { addFlags, type FlagOptions, textsByLanguage } from "../flags.js";

const FLAGS: FlagOptions = {
  omit: ["model"],
  values: { take: "SELECTOR", parallel: "FILE...", task: "TASK", text: "LANG=FILE..." },
};

export function addRetrieveCommand(program: Command): void {
  const command = addCommand(program, "retrieve <MODEL>", "Cross-lingual retrieval at each layer, and the hub.", [
    "retrieve HuggingFaceTB/SmolLM2-135M --parallel udhr:eng udhr:gle",
    "retrieve run/checkpoint-900 --parallel eng.txt gle.txt --base base --take layers@15-29",
  ]);
  addFlags(command, retrieveSchema, FLAGS).action(
    async (model: string, { json, ...flags }: Flags<RetrieveSettings>) => {
      printResult(json, await retrieve({ ...flags, model }, { reporter }), describeRetrieval);
    },
  );
}

function describeRetrieval(result: RetrieveResult): string {
  const { layers, curves, accuracy, pairs, hub, hubFound, reason, gap, hubs } = result;
  const rows = layers.map(({ layer, accuracy: own }) => [
    layer,
    percent(own),
    hubFound && hub.includes(layer) ? "hub" : "",
    ...HUB_RULES.map((rule) => percent(curves[rule][layer])),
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

export function addEvalCommand(program: Command): void {
  const command = addCommand(program, "eval <MODEL>", "Score a task as lm-evaluation-harness does, or loss on text.", [
    "eval run/checkpoint-900 --task sib200:sib200/gle_Latn --limit 100",
    "eval run/checkpoint-900 --task translate:english.txt,irish.txt --limit 100",
    "eval run/checkpoint-900 --text gle=irish.txt eng=english.txt --base base --take all:0.3",
  ]);
  type Given = Flags<Omit<EvaluateSettings, "text"> & { text?: string[] }>;
  addFlags(command, evaluateSchema, FLAGS).action(async (model: string, { json, text, ...flags }: Given) => {
    const result = await evaluate({ ...flags, model, text: textsByLanguage(text) }, { reporter });
    printResult(json, result, () =>
      [...(flags.task === undefined ? [] : [describeEvaluation(result)]), ...describeLoss(result)].join("\n"),
    );
  });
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

export function addNeuronsCommand(program: Command): void {
  const command = addCommand(
    program,
    "neurons <MODEL>",
    "Find language-specific FFN neurons (LAPE), or use of experts.",
    ["neurons run/checkpoint-900 --text eng=english.txt gle=irish.txt"],
  );
  type Given = Flags<Omit<NeuronsSettings, "text"> & { text?: string[] }>;
  addFlags(command, neuronsSchema, FLAGS).action(async (model: string, { json, text, ...flags }: Given) => {
    const settings = { ...flags, model, text: textsByLanguage(text) ?? {} };
    printResult(json, await neurons(settings, { reporter }), describeNeurons);
  });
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
