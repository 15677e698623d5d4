// How far the weights moved, whether attention moved more, and how that goes with the scores.

import { z } from "zod";
import { driftNotices } from "../../../measure/notices.js";
import { type DriftRecord, type MatrixDrift, matrixDrift, tensorDrift } from "../../../measure/records.js";
import type { Outcome } from "../../../scoring/kind.js";
import { estimateText, figure } from "../../../scoring/wording.js";
import { firstDifferences, pearson } from "../../../stats/descriptive.js";
import { DRIFT_WAYS, type DriftWay, groupDrift, layerDrift, orderVaries } from "../../../stats/drift-groups.js";
import type { HubSplit } from "../../../stats/hub.js";
import { difference, intervalOf, meanSample, type Sample, sideOfZero } from "../../../stats/intervals.js";
import { entryOf, groupBy, listText } from "../../../support/lists.js";
import type { Analysis, Evidence, Judge, Judgement } from "../analysis.js";
import { combined, inconclusive, measuring, verdictOfSide } from "../analysis.js";
import type { CheckpointResult } from "../results.js";

const maybe = z.number().nullable();
const driftGroup = z.enum(["attention", "ffn", "interface", "hub", "interfaceAttention"]);

const driftSummary = z.object({
  /** Null for a group without layers. */
  groups: z.record(driftGroup, z.record(z.enum(DRIFT_WAYS), maybe)),
  /** Whether attention leads FFN in some ways and trails it in others. */
  orderDependsOnWay: z.boolean(),
  matrices: z.array(matrixDrift),
  embeddings: tensorDrift.extend({ pairedRows: z.number(), newRows: z.number() }),
  roundingDrift: maybe,
});

const correlation = z.object({
  table: z.literal([3, 5]),
  /** As in `correlations.csv`: `interface_drift`, `hub_drift`, `attention_drift`, `lsn_drift`. */
  x: z.string(),
  /** An outcome id, or `lsn_activation`. */
  y: z.string(),
  n: z.number(),
  r: maybe,
  /** Of `y` with the logarithm of the step: what any rising series would get. */
  rLogStep: maybe,
  rDifferences: maybe,
});

export type DriftGroup = z.infer<typeof driftGroup>;
type DriftSummary = z.infer<typeof driftSummary>;
export type Correlation = z.infer<typeof correlation>;

export const driftKeys = { atCheckpoint: { drift: driftSummary }, ofStudy: { correlations: z.array(correlation) } };

declare module "../records.js" {
  interface CheckpointRecords {
    drift: DriftRecord;
  }
}

export const driftAnalysis: Analysis = {
  planModel({ base, measurements }, model, reporter) {
    if (model === base) return undefined;
    return combined([measuring(measurements.drift, model)], ([drift]) => {
      for (const notice of driftNotices(base.name, model.name, drift)) reporter.notice(notice);
      return { drift };
    });
  },
  atCheckpoint: ({ study, checkpoint }) => ({ drift: driftSummaryOf(checkpoint.drift, study.hub) }),
  judges: { "attention-drifts-more": needingBoth(driftsMore) },
  conclude(_own, { references }, checkpoints) {
    const outcomes = references.map(({ outcome }) => outcome);
    return { correlations: correlationsOf(checkpoints, outcomes) };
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

const COMPONENTS = ["attention", "ffn"] as const;

/** The matrices of each layer in which training changed both attention and FFN. */
function layersWithBoth({ checkpoint }: Evidence): MatrixDrift[][] {
  return [...groupBy(checkpoint.drift.matrices, (row) => row.layer).values()].filter((rows) =>
    COMPONENTS.every((component) => rows.some((row) => row.component === component && row.meanAbs > 0)),
  );
}

/** Where one of the two was frozen, the other wins every comparison by construction. */
export function needingBoth(judge: Judge): Judge {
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
  const byLayer = (way: DriftWay): Sample[] =>
    COMPONENTS.map((component) => {
      const own = layers.map((rows) => rows.filter((row) => row.component === component));
      return meanSample(own.map((rows) => layerDrift(rows, way)));
    });
  const [attention, ffn] = byLayer("weighted");
  const lead = intervalOf(difference(attention, ffn, 1 / ffn.value));
  const effect = { ...lead, label: "Attention drift minus FFN drift, as a fraction of FFN drift" };
  const opening = `In the layers where both were trained, attention's drift differs from the FFN's by ${estimateText(lead, "%")}.`;

  `a difference of ${estimateText(lead, "%")} over the layers where both were trained.`;

  const { roundingDrift } = evidence.checkpoint.drift;
  if (roundingDrift !== null && Math.max(attention.value, ffn.value) < 2 * roundingDrift) {
    const reason = `Storing the weights in a coarser type alone moves them by ${figure(roundingDrift)}.`;
    return inconclusive(`${opening} ${reason}`, effect);
  }
  const side = sideOfZero(lead);
  if (side === 0) return inconclusive(`${opening} That is within the variation between layers.`, effect);
  const dissenting = DRIFT_WAYS.filter((way) => {
    const [first, second] = byLayer(way);
    return Math.sign(difference(first, second).value) !== side;
  });
  if (dissenting.length > 0) {
    const ways = listText(dissenting.map((way) => `"${way}"`));
    return inconclusive(`${opening} But the order depends on the way of measuring: it fails for ${ways}.`, effect);
  }
  const explanation = `${opening} The order is the same in all four ways of measuring.`;
  return { verdict: verdictOfSide(side), effect, explanation };
}

type Variable = [name: string, valueAt: (checkpoint: CheckpointResult) => number | null | undefined];

/** The paper's Tables 3 and 5, each r beside two others that show how little it may mean. */
export function correlationsOf(checkpoints: CheckpointResult[], outcomes: Outcome[]): Correlation[] {
  const correlate = (table: 3 | 5, [xName, xAt]: Variable, [yName, yAt]: Variable): Correlation[] => {
    const points = checkpoints.flatMap((checkpoint) => {
      const [x, y] = [xAt(checkpoint), yAt(checkpoint)];
      return typeof x === "number" && typeof y === "number" ? [{ x, y, step: checkpoint.step }] : [];
    });
    if (points.length === 0) return [];
    const [x, y] = [points.map((point) => point.x), points.map((point) => point.y)];
    const logSteps = points.map((point) => Math.log(point.step));
    const rLogStep = logSteps.every(Number.isFinite) ? pearson(logSteps, y) : null;
    const rDifferences = pearson(firstDifferences(x), firstDifferences(y));
    return [{ table, x: xName, y: yName, n: points.length, r: pearson(x, y), rLogStep, rDifferences }];
  };
  const activation: Variable = ["lsn_activation", ({ neurons }) => neurons?.activationChange];
  return [
    ...outcomes.flatMap(({ id }) => {
      const score: Variable = [id, ({ scores }) => entryOf(scores, id)?.value];
      return [
        ...correlate(3, ["interface_drift", ({ drift }) => drift.groups.interface.weighted], score),
        ...correlate(3, ["hub_drift", ({ drift }) => drift.groups.hub.weighted], score),
      ];
    }),
    ...correlate(5, ["attention_drift", ({ drift }) => drift.groups.interfaceAttention.weighted], activation),
    ...correlate(5, ["lsn_drift", ({ neurons }) => neurons?.gateDrift], activation),
  ];
}
