import type { DriftGroup, DriftWay, StudyResults } from "../../study/results.js";
import { type Block, type Figure, type Section, type Table, tableOf } from "../exhibits.js";
import { finalCheckpoint, splitLabel } from "../lookup.js";
import { hubNote, type Series, stepChart, valueAxis } from "../marks.js";
import { COUNT, DECIMAL, INDEX, quantity, SIGNIFICANT, show } from "../numbers.js";
import { type SeriesStyle, STYLES } from "../palette.js";
import { driftMap } from "./drift-map.js";
import { caution, paragraph } from "./prose.js";

const WAYS: Record<DriftWay, string> = {
  weighted: "Weighted by parameters",
  mean: "Mean of matrices",
  maximum: "Largest matrix",
  relative: "Relative, ‖ΔW‖ / ‖W‖",
};

const GROUPS: Record<DriftGroup, string> = {
  attention: "Attention",
  ffn: "FFN",
  interface: "Interface",
  hub: "Hub",
  interfaceAttention: "Interface attention",
};

const CORRELATED = new Map([
  ["interface_drift", "Interface drift"],

  ["attention_drift", "Interface attention drift"],
  ["lsn_drift", "Drift of the neurons’ gates"],
  ["lsn_activation", "Change in the neurons’ activation"],
]);

export function driftSection(results: StudyResults): Section {
  const { drift } = finalCheckpoint(results);
  const blocks: Block[] = [
    paragraph(
      "Drift is how far the weights moved from the base model. It shows where training acted, not whether that mattered.",
    ),
  ];
  if (drift.orderDependsOnWay) {
    blocks.push(
      caution("Whether attention or FFN moved more depends on how drift is averaged. See the table of ways below."),
    );
  }
  if (drift.roundingDrift !== null) {
    const size = show(drift.roundingDrift, SIGNIFICANT);
    blocks.push(
      caution(`The checkpoint is stored in a coarser type than the base. Rounding alone gives a drift of ${size}.`),
    );
  }
  blocks.push(
    ...groupFigure(results, ["attention", "ffn"], "Counterpart of the paper’s Figure 5."),
    ...groupFigure(results, ["interface", "hub"], "The paper sets these two against accuracy in its Table 3."),
    ...waysTable(results),
    driftMap(results, "meanAbs"),
    driftMap(results, "relative"),
    ...stepTable(results),
    ...correlationBlocks(results),
  );
  return { id: "drift", title: "Drift", blocks };
}

function groupFigure(results: StudyResults, groups: (DriftGroup & keyof typeof STYLES)[], remark: string): Figure[] {
  const series = groups.map((group): Series => {
    const style: SeriesStyle = { ...STYLES[group], label: GROUPS[group] };
    const points = results.checkpoints.flatMap(({ step, drift }) => {
      const y = drift.groups[group].weighted;
      return y === null ? [] : [{ x: step, y }];
    });
    return { style, points };
  });
  if (series.some(({ points }) => points.length === 0)) return [];
  const figure: Figure = {
    kind: "figure",
    name: `drift-${groups.join("-")}`,
    title: `Drift by step: ${groups.map((group) => GROUPS[group]).join(" and ")}`,
    caption: `Weighted by parameters within a layer, then averaged over layers. The higher line moved more. ${remark}`,
    chart: () => ({
      ...stepChart(series, valueAxis("Mean absolute change of a weight", { zero: true })),
      note: groups.includes("hub") ? hubNote(results) : undefined,
    }),
  };
  return [figure];
}

function waysTable(results: StudyResults): Table[] {
  const { step, drift } = finalCheckpoint(results);
  const about = {
    name: "drift-ways",
    title: `Four ways to average drift, at step ${step}`,
    caption:
      "Each way combines a layer’s matrices, then takes the mean over layers. A ratio above 1 means that attention " +
      "moved more. Taking the largest matrix favours the component that has more of them.",
  };
  return tableOf(about, Object.keys(WAYS) as DriftWay[], {
    Way: (way) => WAYS[way],
    "Attention / FFN": (way) => {
      const [attention, ffn] = [drift.groups.attention[way], drift.groups.ffn[way]];
      return attention !== null && ffn ? quantity(attention / ffn, DECIMAL) : null;
    },
    ...Object.fromEntries(
      (Object.keys(GROUPS) as DriftGroup[]).map((group) => [
        group === "hub" ? splitLabel(results, GROUPS.hub) : GROUPS[group],
        (way: DriftWay) => quantity(drift.groups[group][way], SIGNIFICANT),
      ]),
    ),
  });
}

function stepTable(results: StudyResults): Table[] {
  const about = {
    name: "drift-by-step",
    title: "Drift by step, with the embeddings",
    caption:
      "Mean absolute change. Embedding rows are paired by token; new rows have no partner and are not counted in.",
    folded: true,
  };
  return tableOf(about, results.checkpoints, {
    Step: ({ step }) => quantity(step, INDEX),
    Attention: ({ drift }) => quantity(drift.groups.attention.weighted, SIGNIFICANT),
    FFN: ({ drift }) => quantity(drift.groups.ffn.weighted, SIGNIFICANT),
    Interface: ({ drift }) => quantity(drift.groups.interface.weighted, SIGNIFICANT),
    [splitLabel(results, "Hub")]: ({ drift }) => quantity(drift.groups.hub.weighted, SIGNIFICANT),
    Embeddings: ({ drift }) => quantity(drift.embeddings.meanAbs, SIGNIFICANT),
    "Paired rows": ({ drift }) => quantity(drift.embeddings.pairedRows, COUNT),
    "New rows": ({ drift }) => quantity(drift.embeddings.newRows, COUNT),
  });
}

function correlationBlocks(results: StudyResults): Block[] {
  const { correlations, outcomes, checkpoints } = results;
  if (correlations.every(({ r }) => r === null)) {
    const reason = checkpoints.length < 3 ? "at least three checkpoints" : "series that vary between checkpoints";
    return [paragraph(`There are no correlations over checkpoints: they need ${reason}.`)];
  }
  const labelOf = (id: string): string =>
    outcomes.find((outcome) => outcome.id === id)?.label ?? CORRELATED.get(id) ?? id;
  const about = {
    name: "correlations",
    title: "Correlations over checkpoints (descriptive)",
    caption:
      "Pearson’s r, as in the paper’s Tables 3 and 5. Any two rising series correlate, so these are descriptive and " +
      "test nothing. Be wary of an r no larger than that of y with log step, or one that fades in the differences " +
      "from one checkpoint to the next (which needs four checkpoints).",
  };
  return tableOf(about, correlations, {
    x: ({ x }) => (x === "hub_drift" ? splitLabel(results, "Hub drift") : (CORRELATED.get(x) ?? x)),
    y: ({ y }) => labelOf(y),
    n: ({ n }) => quantity(n, COUNT),
    r: ({ r }) => quantity(r, DECIMAL),
    "r of y with log step": ({ rLogStep }) => quantity(rLogStep, DECIMAL),
    "r of differences": ({ rDifferences }) => quantity(rDifferences, DECIMAL),
    "Paper’s table": ({ table }) => quantity(table, INDEX),
  });
}
