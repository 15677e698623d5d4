// A study in the form of the paper's tables, which is also what `compare` reads.
import type { Score, StudyResults } from "../results.js";
import { entryOf } from "./scorers.js";

export const PAPER_COLUMNS = {
  swaps: ["model", "task", "step", "variant", "accuracy"],
  drift: ["model", "step", "attention", "ffn"],
  layers: ["model", "layer", "role"],
  correlations: ["table", "model", "x", "y", "r"],
};

export type PaperTableName = keyof typeof PAPER_COLUMNS;
type Cell = string | number | null;

export function paperTables(results: StudyResults): Record<PaperTableName, { columns: string[]; rows: Cell[][] }> {
  const { name, checkpoints } = results;
  const table = (key: PaperTableName, rows: Cell[][]): { columns: string[]; rows: Cell[][] } => ({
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

function swapRows({ name, outcomes, base, checkpoints }: StudyResults): Cell[][] {
  const models: { step: number; variant: string; scores: Record<string, Score> }[] = [
    { step: 0, variant: "base", scores: base.scores },
    ...checkpoints.flatMap(({ step, scores, swaps }) => [
      { step, variant: "cpt", scores },
      // The sweeps have many swaps of one name, which these columns could not tell apart.
      ...swaps
        .filter(({ variant }) => variant !== "window" && variant !== "boundary")
        .map((swap) => ({ step, ...swap })),
    ]),
  ];
  return outcomes
    .filter(({ kind }) => kind !== "loss")
    .flatMap(({ id }) =>
      models.flatMap(({ step, variant, scores }) => {
        const score = entryOf(scores, id);
        return score ? [[name, id, step, variant, score.value]] : [];
      }),
    );
}
