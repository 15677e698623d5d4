import { z } from "zod";
import { driftMeasurement } from "../measure/drift.js";
import { measureOne } from "../measure/measurement.js";
import { driftNotices } from "../measure/notices.js";
import type { DriftRecord } from "../measure/records.js";
import { Runtime } from "../runtime/runtime.js";
import { DRIFT_WAYS, type DriftWay, groupDrift } from "../stats/drift-groups.js";
import { range } from "../support/lists.js";
import { recordNotices } from "../support/reporter.js";
import { parseUserSettings } from "../support/settings.js";
import { type CallOptions, openPair, selectIn, source, studyFolder } from "./subject.js";

export const driftSchema = z.strictObject({
  base: source,
  model: source,
  only: source.optional().describe("A selector: compare just these parts."),
  study: studyFolder,
});

export type DriftSettings = z.input<typeof driftSchema>;

/** Null where no such matrix was compared. */
interface ByComponent {
  attention: number | null;
  ffn: number | null;
}

/** `attention` and `ffn` are weighted by parameters within a layer, then averaged over layers. */
export interface DriftResult extends ByComponent, Pick<DriftRecord, "tensors" | "roundingDrift"> {
  ways: Record<DriftWay, ByComponent>;
  /** Whether attention leads the FFN in some ways and trails it in others. */
  orderDependsOnWay: boolean;
  layers: (ByComponent & { layer: number })[];
  embeddings: DriftRecord["embeddings"] | null;
  notices: string[];
}

/** How far a model's weights have moved from its base's. */
export async function drift(given: DriftSettings, options: CallOptions = {}): Promise<DriftResult> {
  const settings = parseUserSettings(driftSchema, given, "drift");
  const reporter = recordNotices(options.reporter);
  const { base, model } = await openPair(settings, reporter);
  const slots =
    settings.only === undefined ? undefined : await selectIn(model, settings.only, settings.study, reporter);
  const record = await measureOne(driftMeasurement(base, slots), model, { runtime: new Runtime(), reporter });
  for (const notice of driftNotices(base.name, model.name, record)) reporter.notice(notice);

  const byComponent = (way: DriftWay, layer?: number): ByComponent => {
    const rows = record.matrices.filter((row) => row.layer === (layer ?? row.layer));
    const [attention, ffn] = ["attention", "ffn"].map((component) =>
      groupDrift(
        rows.filter((row) => row.component === component),
        way,
      ),
    );
    return { attention, ffn };
  };
  const ways = Object.fromEntries(DRIFT_WAYS.map((way) => [way, byComponent(way)])) as DriftResult["ways"];
  const signs = Object.values(ways).map(({ attention, ffn }) =>
    attention === null || ffn === null ? 0 : Math.sign(attention - ffn),
  );
  return {
    tensors: record.tensors,
    ...ways.weighted,
    ways,
    orderDependsOnWay: signs.includes(1) && signs.includes(-1),
    layers: range(model.architecture.layers.length).map((layer) => ({ layer, ...byComponent("weighted", layer) })),
    embeddings: (slots?.some((slot) => slot.component === "embeddings") ?? true) ? record.embeddings : null,
    roundingDrift: record.roundingDrift,
    notices: reporter.notices,
  };
}
