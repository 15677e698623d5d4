import type { z } from "zod";
import { withBackend } from "../backend/open.js";
import { FLOPS_PER_PARAMETER, measureDrift } from "../measure/drift.js";
import { driftNotices } from "../measure/notices.js";
import type { DriftRecord } from "../measure/records.js";
import { checkArchitectures } from "../model/hybrid.js";
import { slotsOf } from "../model/layout.js";
import {
  openWeights,
  pairInOrder,
  pairTokens,
  parameterCount,
  type RowPairing,
  type StoredWeights,
  withTokenizer,
} from "../model/model.js";
import { select } from "../model/selector.js";
import { DRIFT_WAYS, type DriftWay, groupDrift, orderVaries } from "../stats/drift-groups.js";
import { range } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { holdSameTokenizer } from "../tokenizer/folder.js";
import { libraryFunction } from "./run.js";
import { driftSchema } from "./settings.js";
import { rolesIn } from "./subject.js";

export type DriftSettings = z.input<typeof driftSchema>;

/** Null where no such matrix was compared. */
interface ByComponent {
  attention: number | null;
  ffn: number | null;
}

/** `attention` and `ffn` are weighted by parameters within a layer, then averaged over layers. */
export interface DriftResult extends ByComponent, Pick<DriftRecord, "tensors" | "roundingDrift" | "experts"> {
  ways: Record<DriftWay, ByComponent>;
  /** Whether attention leads the FFN in some ways and trails it in others. */
  orderDependsOnWay: boolean;
  layers: (ByComponent & { layer: number })[];
  embeddings: DriftRecord["embeddings"] | null;
  notices: string[];
}

/** How far a model's weights have moved from its base's. */
export const drift = libraryFunction({ name: "drift", schema: driftSchema }, async (run): Promise<DriftResult> => {
  const { settings, caveats: reporter } = run;
  const base = await openWeights(settings.base, { reporter });
  const model = await openWeights(settings.model, { base, reporter });
  checkArchitectures(base, model, reporter);
  const { only, study } = settings;
  const slots =
    only === undefined ? slotsOf(model.architecture) : select(model.architecture, only, await rolesIn(study, reporter));
  const pairing = await pairRows(base, model, reporter);
  const record = await withBackend(settings, run.reporter, (backend) => {
    const progress = reporter.progress("drift", FLOPS_PER_PARAMETER * parameterCount(model));
    return measureDrift(base, model, slots, pairing, { backend, progress }).finally(() => progress.finish());
  });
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
  return {
    tensors: record.tensors,
    ...ways.weighted,
    ways,
    orderDependsOnWay: orderVaries(Object.values(ways).map(({ attention, ffn }) => [attention, ffn])),
    layers: range(model.architecture.layers.length).map((layer) => ({ layer, ...byComponent("weighted", layer) })),
    embeddings: slots.some((slot) => slot.component === "embeddings") ? record.embeddings : null,
    roundingDrift: record.roundingDrift,
    ...(record.experts && { experts: record.experts }),
    notices: reporter.notices,
  };
});

/** Loading tokenizers would take longer than comparing two small models, so it is done only where they may differ. */
async function pairRows(base: StoredWeights, model: StoredWeights, reporter: Reporter): Promise<RowPairing> {
  const sameSize = base.architecture.vocabularySize === model.architecture.vocabularySize;
  if (sameSize && (await holdSameTokenizer(base.checkpoint.directory, model.checkpoint.directory))) {
    return pairInOrder(model);
  }
  const original = await withTokenizer(base, { reporter });
  return pairTokens(original, await withTokenizer(model, { base: original, reporter }));
}
