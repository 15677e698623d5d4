import type { z } from "zod";
import { checkCorpus, streamCorpus } from "../data/corpus.js";
import type { Measurement } from "../measure/measurement.js";
import {
  type ExpertUse,
  expertUseOf,
  type FiringRecord,
  firingMeasurement,
  inModelOrder,
  leadOver,
  NAMED_EXPERTS,
  requireDistinctTexts,
  specificNeurons,
  tokenCount,
  topExperts,
} from "../measure/neurons.js";
import type { Neuron } from "../measure/records.js";
import { windowedText } from "../measure/windows.js";
import { COUNT, quantity } from "../report/numbers.js";
import type { Columns } from "../report/sections.js";
import { type Content, terminalTable } from "../report/text.js";
import { percent } from "../scoring/wording.js";
import { formatRanges } from "../support/lists.js";
import { type Main, NEURONS } from "./declarations.js";
import { libraryFunction, mainOf } from "./run.js";
import { openSubject } from "./subject.js";

export type NeuronsSettings = z.input<typeof NEURONS.schema>;

export interface NeuronsResult {
  /** By language, in the model's order. */
  neurons: Record<string, Neuron[]>;
  /** How many tokens of each language were used. */
  tokens: Record<string, number>;
  /** Only for a model with experts, which has no such neurons: by language, the share of tokens that pick each. */
  experts?: Record<string, ExpertUse>;
  notices: string[];
}

/** Finds language-specific FFN neurons by LAPE, or each language's use of a model's experts. */
export const neurons = libraryFunction(NEURONS, async (run): Promise<NeuronsResult> => {
  const { settings, caveats: reporter } = run;
  const texts = Object.entries(settings.text);
  for (const [, source] of texts) await checkCorpus(source, { reporter });
  const model = await openSubject(settings, reporter);
  const { window, tokens } = settings;
  const measurements = texts.map(([name, source]): [string, Measurement<FiringRecord>] => {
    const windows = windowedText(name, () => streamCorpus(source, { reporter }), { window, tokens }, reporter);
    return [name, firingMeasurement(name, windows)];
  });
  await requireDistinctTexts(measurements, model);
  const records: FiringRecord[] = [];
  await run.measuring(async (measurer) => {
    for (const [, measurement] of measurements) records.push(await measurer.get(measurement, model));
  });
  const byLanguage = <Value>(values: Value[]) => Object.fromEntries(texts.map(([name], at) => [name, values[at]]));
  return {
    neurons: byLanguage(specificNeurons(records).map(inModelOrder)),
    tokens: byLanguage(records.map(tokenCount)),
    ...(model.architecture.experts && { experts: byLanguage(records.map((record) => expertUseOf(record))) }),
    notices: reporter.notices,
  };
});

export const main: Main = mainOf(neurons, ({ neurons: found, experts, tokens }) => {
  const tableWith = (columns: Columns<string>): Content =>
    terminalTable(Object.keys(tokens), {
      Language: (name) => name,
      Tokens: (name) => quantity(tokens[name], COUNT),
      ...columns,
    });
  if (!experts) {
    const table = tableWith({
      Neurons: (name) => quantity(found[name].length, COUNT),
      "In layers": (name) => formatRanges(found[name].map(([layer]) => layer)),
    });
    return [...table, "Pass --json for the neurons themselves."];
  }
  const favoured = (own: ExpertUse): string => {
    const others = Object.values(experts).filter((other) => other !== own);
    const top = topExperts(leadOver(own, others), NAMED_EXPERTS);
    return top.map(({ layer, index }) => `${layer}.${index} (${percent(own[layer][index])})`).join(", ");
  };
  return [
    "This model has experts, so LAPE does not apply. These are the experts that each language picks far more than the others do.",
    ...tableWith({ "Layer.expert (% of tokens)": (name) => favoured(experts[name]) }),
    "Pass --json for every expert's use.",
  ];
});
