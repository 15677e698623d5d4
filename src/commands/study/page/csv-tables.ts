// A study's CSV files: the paper's four tables, which `compare` reads, and one long table of every score.

import type { CsvTable } from "../../../report/table-files.js";
import type { Score } from "../../../scoring/kind.js";
import { isAccuracy } from "../../../scoring/outcomes.js";
import { entryOf, mapValues } from "../../../support/lists.js";
import type { CheckpointResult, StudyResults } from "../results.js";
import type { ScoredSwap } from "../swaps/analysis.js";
import { isSweep } from "../swaps/kinds.js";

export const PAPER_COLUMNS = {
  swaps: ["model", "task", "step", "variant", "accuracy"],
  drift: ["model", "step", "attention", "ffn"],
  layers: ["model", "layer", "role"],
  correlations: ["table", "model", "x", "y", "r"],
};

const SCORE_COLUMNS = [
  ...(["run", "step", "variant", "name", "target", "take"] as const),
  ...(["outcome", "kind", "label", "n", "value", "low", "high"] as const),
  ...(["change", "change_low", "change_high", "gain_retained", "forgetting_undone", "status"] as const),
];

type PaperTableName = keyof typeof PAPER_COLUMNS;

interface ScoredModel extends Partial<Pick<ScoredSwap, "name" | "target" | "draws">> {
  step: number;
  variant: string;
  scores: Record<string, Score & Partial<ScoredSwap["scores"][string]>>;
  gains?: CheckpointResult["gains"];
}

/** The base, and each checkpoint followed by its swaps. */
function modelsOf({ base, checkpoints }: StudyResults): ScoredModel[] {
  return [
    { step: 0, variant: "base", scores: base.scores },
    ...checkpoints.flatMap(({ step, scores, gains, swaps }): ScoredModel[] => [
      { step, variant: "cpt", scores, gains },
      ...swaps.map((swap) => ({ step, ...swap })),
    ]),
  ];
}

export function paperTables(results: StudyResults): Record<PaperTableName, CsvTable> {
  const { name: run, outcomes, base, checkpoints, hub, correlations } = results;
  // The sweeps have many swaps of one name, which these columns could not tell apart.
  const models = modelsOf(results).filter(({ variant }) => !isSweep(variant));
  const rows: Record<PaperTableName, CsvTable["rows"]> = {
    swaps: outcomes.filter(isAccuracy).flatMap(({ id }) =>
      models.flatMap(({ step, variant, name, target, scores }) => {
        const score = entryOf(scores, id);
        return score ? [[run, id, step, name ?? (target ? `${variant}:${target}` : variant), score.value]] : [];
      }),
    ),
    drift: checkpoints.map(({ step, drift: { groups } }) => [
      run,
      step,
      groups.attention.weighted,
      groups.ffn.weighted,
    ]),
    layers: base.retrieval.accuracy.map((_, layer) => [run, layer, hub.hub.includes(layer) ? "hub" : "interface"]),
    correlations: correlations.map(({ table, x, y, r }) => [table, run, x, y, r]),
  };
  return mapValues(rows, (own, table) => ({ columns: PAPER_COLUMNS[table as PaperTableName], rows: own }));
}

/** A row for each model and outcome. A swap's change is from its checkpoint, and a checkpoint's from the base. */
export function scoreTable(results: StudyResults): CsvTable {
  const { name: run } = results;
  const outcomes = [...results.outcomes, ...(results.trends ?? [])];
  const rows = modelsOf(results).flatMap(({ step, variant, name, target, draws, scores, gains = {} }) =>
    outcomes.flatMap(({ id, kind, label, n }) => {
      const score = entryOf(scores, id);
      if (!score) return [];
      const change = score.change ?? entryOf(gains, id);
      const row = {
        run,
        step,
        variant,
        name,
        target,
        take: draws?.map(({ take }) => take).join(" "),
        outcome: id,
        kind,
        label,
        n: score.sampled?.n ?? n,
        ...score,
        change: change?.value,
        change_low: change?.low,
        change_high: change?.high,
        gain_retained: score.gainRetained?.value,
        forgetting_undone: score.forgettingUndone?.value,
      };
      return [SCORE_COLUMNS.map((column) => row[column] ?? null)];
    }),
  );
  return { columns: [...SCORE_COLUMNS], rows };
}
