// Column names as people type them: `Index ID`, `index-id` and `index_id` are one name.
import { InputError } from "../support/errors.js";

export type Row = Record<string, unknown>;

export function columnKey(name: string): string {
  return name.toLowerCase().replace(/[\s_-]+/g, "");
}

/** The first of `names` that is among `columns`, in the file's own spelling. */
export function findColumn(columns: readonly string[], names: readonly string[]): string | undefined {
  for (const name of names) {
    const found = columns.includes(name) ? name : columns.find((column) => columnKey(column) === columnKey(name));
    if (found !== undefined) return found;
  }
  return undefined;
}

/** A value as it appears in a message: quoted, on one line, and short. */
export function shown(value: unknown): string {
  const text = JSON.stringify(value) ?? "nothing";
  return text.length > 80 ? `${text.slice(0, 77)}...` : text;
}

export function missingColumns(path: string, wanted: readonly string[], found: readonly string[]): InputError {
  return new InputError(
    `${path} has no column ${wanted.map(shown).join(" or ")}; it has ${found.slice(0, 12).map(shown).join(", ")}. ` +
      "Name the columns in a header row, or check that this is the right file.",
  );
}

export const TEXT_COLUMNS = ["text", "sentence", "content", "document"];
/** These hold a list of turns. */
export const CHAT_COLUMNS = ["messages", "conversations", "conversation"];

/** `chosen` is the user's name for it, or its number from 1. */
export function textColumnOf(path: string, columns: readonly string[], chosen?: string): string {
  const column = chosen
    ? (findColumn(columns, [chosen]) ?? columns[Number(chosen) - 1])
    : findColumn(columns, TEXT_COLUMNS);
  if (column !== undefined) return column;
  const error = missingColumns(path, chosen ? [chosen] : TEXT_COLUMNS, columns);
  error.message += " To choose a column, write FILE#COLUMN.";
  throw error;
}

/** Column names are a word or three without sentence punctuation. Tatoeba's exports have none. */
export function isLabelRow(cells: string[]): boolean {
  return cells.every((cell) =>
    /^(|#|Unnamed: 0|\p{L}[\p{L}\p{M}\p{N}_()-]{0,23}( [\p{L}\p{M}\p{N}_()-]+){0,2})$/u.test(cell.trim()),
  );
}

/** `place` names the file and row. Spreadsheets store `1984` as a number, so numbers count as text. */
export function textIn(row: Row, column: string, place: string): string {
  const value = row[column];
  if (typeof value === "string") return value;
  if (typeof value === "number") return String(value);
  throw new InputError(
    `${place}: ${shown(column)} must be text, but it holds ${shown(value)}. Mend or remove the row.`,
  );
}
