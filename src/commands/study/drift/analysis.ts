// How far the weights moved, and whether attention moved more.

import { driftNotices } from "../../../measure/notices.js";
import type { DriftRecord, MatrixDrift } from "../../../measure/records.js";
import { estimateText, figure } from "../../../scoring/wording.js";
import { DRIFT_WAYS, type DriftWay, groupDrift, orderVaries } from "../../../stats/drift-groups.js";
import type { HubSplit } from "../../../stats/hub.js";
import type { Sample } from "../../../stats/intervals.js";
import { difference, intervalOf, meanSample, sideOfZero } from "../../../stats/intervals.js";
import { groupBy, listText } from "../../../support/lists.js";
import type { Analysis } from "../analysis.js";
import type { ClaimRule, Evidence } from "../evidence.js";
import { verdictsBy } from "../evidence.js";
import type { Judgement } from "../verdicts.js";
import { inconclusive, verdictOfSide } from "../verdicts.js";
import { correlationsOf } from "./correlations.js";
import type { DriftSummary } from "./schema.js";

declare module "../records.js" {
  interface CheckpointRecords {
    drift: DriftRecord;
  }
}

export const driftAnalysis: Analysis = {
  planModel({ base, measurements }, model, reporter) {
    if (model === base) return undefined;
    return {
      requests: [{ subject: model.name, measurement: measurements.drift, models: [model] }],
      async gather(measurer) {
        const drift = await measurer.read(measurements.drift, model);
        for (const notice of driftNotices(base.name, model.name, drift)) reporter.notice(notice);
        return { drift };
      },
    };
  },
  atCheckpoint: ({ study, checkpoint }) => ({ drift: driftSummaryOf(checkpoint.drift, study.hub) }),
  conclude(evidence, checkpoints) {
    const title = "Attention drifts more than FFN";
    const verdicts = verdictsBy([{ claim: "attention-drifts-more", title, judge: needingBoth(driftsMore) }], evidence);
    const outcomes = (evidence.ofAllTargets ?? evidence).references.map(({ outcome }) => outcome);
    return {
      verdicts,
      findings: verdicts.map(({ explanation }) => explanation),
      correlations: correlationsOf(checkpoints, outcomes),
    };
  },
  page: () => import("./section.js"),
};

export function driftSummaryOf(
  { matrices, embeddings, roundingDrift }: Omit<DriftRecord, "tensors">,
  split: HubSplit,
): DriftSummary {
  const group = (belongs: (row: MatrixDrift) => boolean): Record<DriftWay, number | null> => {
    const rows = matrices.filter(belongs);
    return Object.fromEntries(DRIFT_WAYS.map((way) => [way, groupDrift(rows, way)])) as Record<DriftWay, number | null>;
  };
  const groups = {
    attention: group((row) => row.component === "attention"),
    ffn: group((row) => row.component === "ffn"),
    interface: group((row) => split.interface.includes(row.layer)),
    hub: group((row) => split.hub.includes(row.layer)),
    interfaceAttention: group((row) => row.component === "attention" && split.interface.includes(row.layer)),
  };
  const orderDependsOnWay = orderVaries(DRIFT_WAYS.map((way) => [groups.attention[way], groups.ffn[way]]));
  return { groups, orderDependsOnWay, matrices, embeddings, roundingDrift };
}

type Component = MatrixDrift["component"];
const COMPONENTS: Component[] = ["attention", "ffn"];

/** The matrices of each layer in which training changed both attention and FFN. */
function layersWithBoth({ checkpoint }: Evidence): MatrixDrift[][] {
  return [...groupBy(checkpoint.drift.matrices, (row) => row.layer).values()].filter((rows) =>
    COMPONENTS.every((component) => rows.some((row) => row.component === component && row.meanAbs > 0)),
  );
}

/** Where one of the two was frozen, the other wins every comparison by construction. */
export function needingBoth(judge: ClaimRule["judge"]): ClaimRule["judge"] {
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
