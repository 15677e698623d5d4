// How the tokens of two models correspond. Training may have added some, or put them in another order.
import { sum } from "../support/lists.js";
import type { Model, Weights } from "./model.js";

/** Consecutive rows of the base that pair with consecutive rows of the model. */
export interface RowRun {
  baseRow: number;
  row: number;
  count: number;
}

/** How the rows of two vocabularies pair up, and how many tokens of the model the base lacks. */
export interface RowPairing {
  runs: RowRun[];
  newRows: number;
}

/** The model's id for the base's token `id`, if it has that token. */
export function sharedToken(base: Model, model: Model, id: number | null): number | undefined {
  return id === null ? undefined : model.tokenizer.vocabulary().get(base.tokenizer.token(id));
}

/** Whether row n of the embeddings means the same token in both. */
export function sameVocabulary(base: Model, model: Model): boolean {
  if (base.architecture.vocabularySize !== model.architecture.vocabularySize) return false;
  if (base.tokenizer.digest === model.tokenizer.digest) return true;
  const [before, after] = [base.tokenizer.vocabulary(), model.tokenizer.vocabulary()];
  return before.size === after.size && [...before].every(([token, id]) => after.get(token) === id);
}

/** With one vocabulary every row pairs with itself, spare ones included. */
export function pairInOrder({ architecture }: Weights): RowPairing {
  return { runs: [{ baseRow: 0, row: 0, count: architecture.vocabularySize }], newRows: 0 };
}

/** Rows pair by their token's text. Spare rows belong to no token, so they are not new. */
export function pairTokens(base: Model, model: Model): RowPairing {
  if (sameVocabulary(base, model)) return pairInOrder(model);
  const baseRows = base.tokenizer.vocabulary();
  const runs: RowRun[] = [];
  for (const [token, row] of [...model.tokenizer.vocabulary()].sort((a, b) => a[1] - b[1])) {
    const baseRow = baseRows.get(token);
    const last = runs.at(-1);
    if (baseRow === undefined) continue;
    if (last && last.row + last.count === row && last.baseRow + last.count === baseRow) last.count++;
    else runs.push({ baseRow, row, count: 1 });
  }
  return { runs, newRows: model.tokenizer.vocabulary().size - sum(runs.map((run) => run.count)) };
}
