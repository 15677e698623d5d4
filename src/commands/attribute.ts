import type { z } from "zod";
import { attributionMeasurement } from "../measure/attribution.js";
import { driftMeasurement } from "../measure/drift.js";
import { driftNotices, pathNotice } from "../measure/notices.js";
import type { AttributionRecord } from "../measure/records.js";
import { openPair } from "../model/hybrid.js";
import { componentTable, layerTables, topTable } from "../report/attribution-tables.js";
import {
  describeAttribution,
  type LanguageAttribution,
  residualNotice,
  scaleOf,
  summarize,
} from "../scoring/attribution.js";
import { openSuite } from "../scoring/suite.js";
import { ATTRIBUTE, type Main } from "./declarations.js";
import { libraryFunction, mainOf } from "./run.js";

export type AttributeSettings = z.input<typeof ATTRIBUTE.schema>;

/** Losses and shares are in bits per byte. A positive share lowered the loss. */
export interface AttributeResult {
  formatVersion: 1;
  /** With every unit's share: [layer][head], [layer][neuron], any [layer][expert], and by row of the embeddings. */
  languages: Record<string, LanguageAttribution & Pick<AttributionRecord, "heads" | "neurons" | "experts" | "tokens">>;
  /** The page, where `out` was given. */
  reportPath: string | null;
  notices: string[];
}

/** Shares out each language's change in loss over the layers, matrices, heads, neurons and tokens. */
export const attribute = libraryFunction(ATTRIBUTE, async (run): Promise<AttributeResult> => {
  const { settings, caveats: reporter } = run;
  const { precision, out } = settings;
  const { base, model } = await openPair(settings, reporter);
  const opened = await openSuite(settings, { models: [model] }, run.problems, reporter);
  await run.claim();

  const languages: [string, AttributeResult["languages"][string]][] = [];
  await run.measuring(async (measurer) => {
    // Quick, and it names a weight that is not finite or a model that is not related.
    const drift = await measurer.get(driftMeasurement(base), model);
    for (const notice of driftNotices(base.name, model.name, drift)) reporter.notice(notice);
    for (const [name, documents] of opened?.suite.data.passages ?? []) {
      const measurement = attributionMeasurement(base, documents, { ...settings, label: `attribution (${name})` });
      const record = await measurer.get(measurement, model);
      const [summary, scale] = [summarize(record), scaleOf(record)];
      for (const notice of [pathNotice(base, model), residualNotice(name, summary, precision)]) {
        if (notice) reporter.notice(notice);
      }
      const scaled = (shares: number[]): number[] => shares.map((share) => scale * share);
      const units = {
        heads: record.heads.map(scaled),
        neurons: record.neurons.map(scaled),
        ...(record.experts && { experts: record.experts.map(scaled) }),
        tokens: scaled(record.tokens),
      };
      languages.push([name, { ...summary, ...units }]);
    }
  });

  const { notices } = reporter;
  const result = { formatVersion: 1, languages: Object.fromEntries(languages), reportPath: null, notices } as const;
  if (out === undefined) return result;
  const page = { baseName: base.name, modelName: model.name, languages, notices };
  const { writeAttributionReport } = await import("../report/attribution.js");
  return run.save("attribution.json", { ...result, reportPath: await writeAttributionReport(page, out) });
});

export const main: Main = mainOf(attribute, ({ languages, reportPath }) => {
  const named = Object.entries(languages);
  return [
    ...named.flatMap((own) => [layerTables(own)[0], ...topTable(own)]),
    ...componentTable(named),
    ...named.map((own) => describeAttribution(...own)),
    reportPath ? `Map: ${reportPath}` : "Pass --out DIR for the map as a page, or --json for every share.",
  ];
});
