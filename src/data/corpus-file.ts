// One file of a corpus, in any of the formats that are read, as its lines or rows of text.
import { InputError } from "../support/errors.js";
import { isRecord } from "../support/files.js";
import type { Reporter } from "../support/reporter.js";
import { streamArrow } from "./arrow.js";
import {
  CHAT_COLUMNS,
  findColumn,
  isLabelRow,
  type Row,
  shown,
  TEXT_COLUMNS,
  textColumnOf,
  textIn,
} from "./columns.js";
import { formatOf, openingOf } from "./file-format.js";
import { streamParquet } from "./parquet.js";
import { languageLines, MarkupCheck } from "./plain-text.js";
import { objectOnLine, parseJsonLine, readTable } from "./table.js";
import { isBlank, streamLines } from "./text-file.js";

interface FileOptions {
  reporter?: Reporter;
  /** Which row groups of a Parquet file to decode. Default: all. */
  keepsGroup?: (index: number, count: number) => boolean;
}

/** Raise it when the same bytes would give other text. */
export const READER_VERSION = 3;

/** Batches of the lines of a text file, or of the text field of each row. Blank ones stay, as they may part documents. */
export async function* documentsInFile(path: string, options: FileOptions, column?: string): AsyncGenerator<string[]> {
  if (column) return yield* rowTexts(path, options, column);
  const format = await formatOf(path);
  const batches = format === "text" ? languageLines(path, options.reporter) : languageRows(path, options);
  if (format === "parquet" || format === "arrow") return yield* batches;
  // A little behind, so that a short file is judged whole even if the caller stops at its first batch.
  const held: string[][] = [];
  for await (const batch of batches) if (held.push(batch) > 2) yield* held.splice(0, 1);
  yield* held;
}

async function* languageRows(path: string, options: FileOptions): AsyncGenerator<string[]> {
  const markup = new MarkupCheck(path, "row", " To read it as code, name its column, as in FILE#text.");
  let number = 0;
  for await (const texts of rowTexts(path, options)) {
    for (const text of texts) markup.add(text, ++number);
    yield texts;
  }
  markup.judge();
}

async function* rowTexts(path: string, options: FileOptions, column?: string): AsyncGenerator<string[]> {
  const format = await formatOf(path);
  let number = 0;
  const inRow = (row: Row): string => documentIn(row, `${path}, row ${++number}`, column);
  if (format === "parquet") {
    yield* parquetDocuments(path, options, column);
  } else if (format === "arrow") {
    for await (const rows of streamArrow(path)) yield rows.map(inRow);
  } else if (format === "json" && (await isJsonLines(path))) {
    for await (const lines of streamLines(path)) {
      yield lines.map((line) => {
        number++;
        return isBlank(line) ? "" : documentIn(parseJsonLine(path, line, number), `${path}, line ${number}`, column);
      });
    }
  } else {
    const reading = { ...options, keepsBlankCells: true, keepsNeedlessQuotes: true };
    yield (await readTable(path, { ...reading, ...(column && { isHeader: isLabelRow }) })).rows.map(inRow);
  }
}

async function* parquetDocuments(path: string, { keepsGroup }: FileOptions, column?: string): AsyncGenerator<string[]> {
  let number = 0;
  const choose = (columns: string[]): string[] => [documentColumnOf(path, columns, column)];
  for await (const rows of streamParquet(path, { choose, keepsGroup })) {
    yield rows.map((row) => documentIn(row, `${path}, row ${++number}`, Object.keys(row)[0]));
  }
}

async function isJsonLines(path: string): Promise<boolean> {
  // An array is often one line, longer than any that is streamed.
  if ((await openingOf(path)).startsWith("[")) return false;
  const filled: string[] = [];
  for await (const lines of streamLines(path)) {
    filled.push(...lines.filter((line) => !isBlank(line)).slice(0, 2));
    if (filled.length >= 2) return isRecord(objectOnLine(filled[0]));
  }
  return filled.length === 0;
}

function documentColumnOf(place: string, columns: string[], chosen?: string): string {
  const found = chosen ? undefined : findColumn(columns, [...TEXT_COLUMNS, ...CHAT_COLUMNS]);
  return found ?? textColumnOf(place, columns, chosen);
}

function documentIn(row: Row, place: string, chosen?: string): string {
  const column = documentColumnOf(place, Object.keys(row), chosen);
  return textOf(row[column], column, place);
}

/** A list is the turns of a chat, or paragraphs: mOSCAR's `{idx, text}`, or the `{type, text}` parts of a turn. */
function textOf(value: unknown, column: string, place: string): string {
  if (value === null || value === undefined) return "";
  if (!Array.isArray(value)) return textIn({ [column]: value }, column, place);
  if (value.some((turn) => isRecord(turn) && ("role" in turn || "from" in turn))) {
    if (value.length === 1) return textOf(value[0].content ?? value[0].value ?? value[0].text ?? [{}], column, place);
    // Joined without their roles, turns would teach a format that the model is never asked in.
    throw new InputError(
      `${place} is a chat of ${value.length} turns, and only rows of one turn are running text. ` +
        'Write each chat as the model should see it, with its chat template, in a "text" field.',
    );
  }
  const paragraphs = value.map((paragraph) => (isRecord(paragraph) ? paragraph.text : paragraph));
  if (paragraphs.every((text) => typeof text === "string" || text === null)) return paragraphs.join("\n");
  throw new InputError(`${place}: the list in ${shown(column)} must hold text, or objects with a "text" field.`);
}
