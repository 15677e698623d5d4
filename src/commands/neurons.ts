import type { z } from "zod";
import { checkCorpus, streamCorpus } from "../data/corpus.js";
import {
  type ExpertUse,
  expertUseOf,
  type FiringRecord,
  firingMeasurement,
  inModelOrder,
  requireDistinctTexts,
  specificNeurons,
  tokenCount,
} from "../measure/neurons.js";
import type { Neuron } from "../measure/records.js";
import { windowedText } from "../measure/windows.js";
import { libraryFunction } from "./run.js";
import { neuronsSchema } from "./settings.js";
import { openSubject } from "./subject.js";

export type NeuronsSettings = z.input<typeof neuronsSchema>;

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
export const neurons = libraryFunction(
  { name: "neurons", schema: neuronsSchema },
  async (run): Promise<NeuronsResult> => {
    const { settings, caveats: reporter } = run;
    const texts = Object.entries(settings.text);
    for (const [, source] of texts) await checkCorpus(source, { reporter });
    const model = await openSubject(settings, reporter);
    const { window, tokens } = settings;
    const measurements = texts.map(([name, source]) =>
      firingMeasurement(
        name,
        windowedText(name, () => streamCorpus(source, { reporter }), { window, tokens }, reporter),
      ),
    );
    await requireDistinctTexts(
      texts.map(([name], index) => [name, measurements[index]]),
      model,
    );
    const records: FiringRecord[] = [];
    await run.measuring(async (measurer) => {
      for (const measurement of measurements) records.push(await measurer.get(measurement, model));
    });
    const found = specificNeurons(records);
    return {
      neurons: Object.fromEntries(texts.map(([name], index) => [name, inModelOrder(found[index])])),
      tokens: Object.fromEntries(texts.map(([name], index) => [name, tokenCount(records[index])])),
      ...(model.architecture.experts && {
        experts: Object.fromEntries(texts.map(([name], index) => [name, expertUseOf(records[index])])),
      }),
      notices: reporter.notices,
    };
  },
);
