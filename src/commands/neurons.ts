import type { z } from "zod";
import { withBackend } from "../backend/open.js";
import { checkCorpus, streamCorpus } from "../data/corpus.js";
import { measureOne } from "../measure/measurement.js";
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
import { recordNotices } from "../support/reporter.js";
import { parseUserSettings } from "../support/settings.js";
import { neuronsSchema } from "./settings.js";
import { type CallOptions, openSubject } from "./subject.js";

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
export async function neurons(given: NeuronsSettings, options: CallOptions = {}): Promise<NeuronsResult> {
  const settings = parseUserSettings(neuronsSchema, given, "neurons");
  const reporter = recordNotices(options.reporter);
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
  await withBackend(settings, reporter, async (backend) => {
    for (const measurement of measurements) records.push(await measureOne(measurement, model, { backend, reporter }));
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
}
