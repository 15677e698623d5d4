// One file of a corpus, in any of the formats that are read, as its lines or rows of text.
import { InputError } from "../support/errors.js";
import { isRecord } from "../support/files.js";
import { mean } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { streamArrow } from "./arrow.js";
import { isLabelRow, type Row, shown, textColumnOf, textIn } from "./columns.js";
import { isLeipzigSentences } from "./corpus-folder.js";
import { formatOf, openingOf, TAGGED_LINE } from "./file-format.js";
import { streamParquet } from "./parquet.js";
import { objectOnLine, parseJsonLine, readTable } from "./table.js";
import { isBlank, streamLines } from "./text-file.js";

interface FileOptions {
  reporter?: Reporter;
  /** Which row groups of a Parquet file to decode. Default: all. */
  keepsGroup?: (index: number, count: number) => boolean;
}

/** Raise it when the same bytes would give other text. */
export const READER_VERSION = 2;
const WIKI_TAG = /^<(doc id=.*|\/doc)>\s*$/;

/** Batches of the lines of a text file, or of the text field of each row. Blank ones stay, as they may part documents. */
export async function* documentsInFile(path: string, options: FileOptions, column?: string): AsyncGenerator<string[]> {
  const format = await formatOf(path);
  let number = 0;
  const inRow = (row: Row): string => documentIn(row, `${path}, row ${++number}`, column);
  if (format === "text" && !column) {
    yield* textLines(path, options);
  } else if (format === "parquet") {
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
    yield (await readTable(path, { ...options, ...(column && { isHeader: isLabelRow }) })).rows.map(inRow);
  }
}

/** Without WikiExtractor's tags and Leipzig's numbers. Other things that look like structure stay, with a notice. */
async function* textLines(path: string, { reporter }: FileOptions): AsyncGenerator<string[]> {
  const isNumbered = isLeipzigSentences(path);
  let isFirst = true;
  for await (const given of streamLines(path)) {
    const untagged = given.filter((line) => !WIKI_TAG.test(line));
    const lines = isNumbered ? untagged.map((line) => line.replace(/^\d+\t/, "")) : untagged;
    if (isFirst && lines.length > 0) {
      const shareOf = (pattern: RegExp): number => mean(lines.map((line) => Number(pattern.test(line))));
      if (untagged.length < given.length) reporter?.notice("The <doc> tags of WikiExtractor are left out of the text.");
      if (shareOf(TAGGED_LINE) > 0.05)
        reporter?.notice(`${path} has lines of markup, which is read as language. Remove the tags.`);
      if (shareOf(/\S\t/) > 0.9) {
        reporter?.notice(
          `${path} has tabs in nearly every line, and is read as text. To choose a column, write FILE#2.`,
        );
      }
      isFirst = false;
    }
    yield lines;
  }
}

async function* parquetDocuments(path: string, { keepsGroup }: FileOptions, column?: string): AsyncGenerator<string[]> {
  let number = 0;
  const choose = (columns: string[]): string[] => [textColumnOf(path, columns, column)];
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

/** mOSCAR keeps a page as a list of `{idx, text}` paragraphs. */
function documentIn(row: Row, place: string, chosen?: string): string {
  const column = textColumnOf(place, Object.keys(row), chosen);
  const value = row[column];
  if (value === null || value === undefined) return "";
  if (!Array.isArray(value)) return textIn(row, column, place);
  const paragraphs = value.map((paragraph) => (isRecord(paragraph) ? paragraph.text : paragraph));
  if (paragraphs.every((text) => typeof text === "string" || text === null)) return paragraphs.join("\n");
  throw new InputError(`${place}: the list in ${shown(column)} must hold text, or objects with a "text" field.`);
}
