import type { z } from "zod";
import { withBackend } from "../backend/open.js";
import { FLOPS_PER_PARAMETER, measureDrift } from "../measure/drift.js";
import { NAMED_EXPERTS, topExperts } from "../measure/neurons.js";
import { driftNotices } from "../measure/notices.js";
import type { DriftRecord } from "../measure/records.js";
import { checkArchitectures } from "../model/hybrid.js";
import { slotsOf } from "../model/layout.js";
import type { RowPairing, StoredWeights } from "../model/model.js";
import { openWeights, pairInOrder, pairTokens, parameterCount, withTokenizer } from "../model/model.js";
import { select } from "../model/selector.js";
import { EXPONENT, quantity, show } from "../report/numbers.js";
import { terminalTable } from "../report/text.js";
import { DRIFT_WAYS, type DriftWay, groupDrift, orderVaries } from "../stats/drift-groups.js";
import { range } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { withProgress } from "../support/reporter.js";
import { holdSameTokenizer } from "../tokenizer/folder.js";
import { DRIFT, type Main } from "./declarations.js";
import { libraryFunction, mainOf } from "./run.js";
import { rolesIn } from "./subject.js";

export type DriftSettings = z.input<typeof DRIFT.schema>;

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
export const drift = libraryFunction(DRIFT, async (run): Promise<DriftResult> => {
  const { settings, caveats: reporter } = run;
  const base = await openWeights(settings.base, { reporter });
  const model = await openWeights(settings.model, { base, reporter });
  checkArchitectures(base, model, reporter);
  const { only, study } = settings;
  const slots =
    only === undefined ? slotsOf(model.architecture) : select(model.architecture, only, await rolesIn(study, reporter));
  const pairing = await pairRows(base, model, reporter);
  const record = await withBackend(settings, run.reporter, (backend) =>
    withProgress(reporter, "drift", FLOPS_PER_PARAMETER * parameterCount(model), (progress) =>
      measureDrift(base, model, slots, pairing, { backend, progress }),
    ),
  );
  for (const notice of driftNotices(base.name, model.name, record)) reporter.notice(notice);

  const byComponent = (way: DriftWay, layer?: number): ByComponent => {
    const of = (wanted: string): number | null => {
      const rows = record.matrices.filter((row) => row.component === wanted && row.layer === (layer ?? row.layer));
      return groupDrift(rows, way);
    };
    return { attention: of("attention"), ffn: of("ffn") };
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

export const main: Main = mainOf(drift, (result) => {
  const { tensors, attention, ffn, layers, ways, orderDependsOnWay, embeddings, experts = [] } = result;
  if (attention === null && ffn === null) {
    return terminalTable(Object.entries(tensors), {
      Tensor: ([name]) => name,
      "Mean absolute": ([, { meanAbs }]) => quantity(meanAbs, EXPONENT),
      Relative: ([, { relative }]) => quantity(relative, EXPONENT),
    });
  }
  const moved = topExperts(
    experts.map((own) => own.map(({ relative }) => relative)),
    NAMED_EXPERTS,
  ).map(({ layer, index, value }) => `${layer}.${index} (${value.toExponential(2)})`);
  const rows = [...layers, ...Object.entries(ways).map(([way, own]) => ({ ...own, layer: `all, ${way}` }))];
  return [
    ...terminalTable(rows, {
      Layer: ({ layer }) => String(layer),
      Attention: (own) => quantity(own.attention, EXPONENT),
      FFN: (own) => quantity(own.ffn, EXPONENT),
    }),
    orderDependsOnWay && "Which of the two drifts more depends on the way of averaging.",
    embeddings && `Embeddings: ${show(embeddings.meanAbs, EXPONENT)}, and ${embeddings.newRows} new rows.`,
    moved.length > 0 && `Experts with the most relative drift (layer.index): ${moved.join(", ")}.`,
  ];
});
