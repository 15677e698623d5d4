// A study's CSV files: the paper's four tables, which `compare` reads, and one long table of every score.

import type { CsvTable } from "../../../report/table-files.js";
import type { SwapScore } from "../../../scoring/comparison.js";
import type { Score } from "../../../scoring/kind.js";
import { isAccuracy } from "../../../scoring/outcomes.js";
import { entryOf } from "../../../support/lists.js";
import type { CheckpointResult, StudyResults } from "../results.js";
import { isSweep } from "../swaps/kinds.js";
import type { ScoredSwap } from "../swaps/schema.js";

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

export type PaperTableName = keyof typeof PAPER_COLUMNS;

export function paperTables(results: StudyResults): Record<PaperTableName, CsvTable> {
  const { name, checkpoints } = results;
  const table = (key: PaperTableName, rows: CsvTable["rows"]): CsvTable => ({
    columns: [...PAPER_COLUMNS[key]],
    rows,
  });
  return {
    swaps: table("swaps", swapRows(results)),
    drift: table(
      "drift",
      checkpoints.map(({ step, drift: { groups } }) => [name, step, groups.attention.weighted, groups.ffn.weighted]),
    ),
    layers: table(
      "layers",
      results.base.retrieval.accuracy.map((_, layer) => [
        name,
        layer,
        results.hub.hub.includes(layer) ? "hub" : "interface",
      ]),
    ),
    correlations: table(
      "correlations",
      results.correlations.map(({ table, x, y, r }) => [table, name, x, y, r]),
    ),
  };
}

function swapRows({ name, outcomes, base, checkpoints }: StudyResults): CsvTable["rows"] {
  const models: { step: number; variant: string; scores: Record<string, Score> }[] = [
    { step: 0, variant: "base", scores: base.scores },
    ...checkpoints.flatMap(({ step, scores, swaps }) => [
      { step, variant: "cpt", scores },
      // The sweeps have many swaps of one name, which these columns could not tell apart.
      ...swaps
        .filter(({ variant }) => !isSweep(variant))
        .map(({ variant, name, target, scores }) => ({
          step,
          variant: name ?? (target ? `${variant}:${target}` : variant),
          scores,
        })),
    ]),
  ];
  return outcomes.filter(isAccuracy).flatMap(({ id }) =>
    models.flatMap(({ step, variant, scores }) => {
      const score = entryOf(scores, id);
      return score ? [[name, id, step, variant, score.value]] : [];
    }),
  );
}

/** A row for each model and outcome. A swap's change is from its checkpoint, and a checkpoint's from the base. */
export function scoreTable({ name: run, outcomes, base, checkpoints }: StudyResults): CsvTable {
  type Scored = Partial<Pick<ScoredSwap, "name" | "target" | "draws">> & {
    step: number;
    variant: string;
    scores: Record<string, Score & Partial<SwapScore>>;
    gains?: CheckpointResult["gains"];
  };
  const models: Scored[] = [
    { step: 0, variant: "base", scores: base.scores },
    ...checkpoints.flatMap(({ step, scores, gains, swaps }) => [
      { step, variant: "cpt", scores, gains },
      ...swaps.map((swap) => ({ step, ...swap })),
    ]),
  ];
  const rows = models.flatMap(({ step, variant, name, target, draws, scores, gains = {} }) =>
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
        n,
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
