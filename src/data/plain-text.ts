// What in a file of lines is not language: columns of numbers, whole tables, and markup. Each is taken out or refused.
// Everything is judged by counts of lines, so that a file gives the same text however it is packed or named.
import { InputError } from "../support/errors.js";
import { groupBy, range } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { isLabelRow, shown } from "./columns.js";
import { isEscaped, unquoted } from "./delimited.js";
import { DOCUMENT_BREAK, isBlank, streamLines } from "./text-file.js";

/** Lines that are judged together. */
const STRETCH = 200;
/** Past this many rows on end, a table is no part of an article. */
const MAX_TABLE_ROWS = 1000;
const MAX_TITLE_LINES = 5;
const DOC_TAG = /^<(doc(\s+\w+=.*)?|\/doc)>\s*$/i;
const TAG = /<\/?[a-z][\w:.-]*(\s+[\w:-]+=[^<>]*)?\s*\/?>/.source;
const [OPENS_WITH_TAG, LONE_TAG] = [new RegExp(`^(${TAG}|<!doctype|<\\?xml)`, "i"), new RegExp(`^${TAG}$`, "i")];
/** Tokenizers spell their own tokens like tags. */
const SPECIAL_TOKEN = /^<\/?(s|bos|eos|eod|eot|unk|pad|sep|mask|\w+_\w+)>/i;
const UNSPACED_WORDS = /[\p{sc=Han}\p{sc=Hira}\p{sc=Thai}\p{sc=Laoo}\p{sc=Khmr}\p{sc=Mymr}\p{sc=Tibt}].{7}/u;

/** A tag alone, or text from a tag to a closing tag. Text that only mentions tags is neither. */
function isMarkup(given: string): boolean {
  const text = given.trim();
  if (!text.endsWith(">") || !OPENS_WITH_TAG.test(text) || SPECIAL_TOKEN.test(text)) return false;
  return LONE_TAG.test(text) || /(<\/[\w:.-]+|\/)>$/.test(text.slice(-80));
}

/** Takes a file's lines or rows one by one, and refuses the file where markup is more than a quoted example. */
export class MarkupCheck {
  private whole = { texts: 0, marked: 0 };
  /** Source code indents its markup, so an indented line counts only where most lines are markup. */
  private stretch = { texts: 0, marked: 0, indented: 0, first: "" };
  private isInCodeBlock = false;

  constructor(
    private readonly path: string,
    private readonly unit: "line" | "row" | "sentence",
    private readonly wayOut = "",
  ) {}

  add(text: string, number: number): void {
    if (isBlank(text)) return;
    if (/^```[^`\n]*$/.test(text)) this.isInCodeBlock = !this.isInCodeBlock;
    if (!this.isInCodeBlock && isMarkup(text)) {
      this.stretch[/^\s/.test(text) ? "indented" : "marked"]++;
      this.stretch.first ||= `${this.unit} ${number}: ${shown(text.slice(0, 100))}`;
    }
    if (++this.stretch.texts === STRETCH) this.judge();
  }

  /** Call it once more after the last text. */
  judge(): void {
    const { texts, marked, indented, first } = this.stretch;
    this.whole = { texts: this.whole.texts + texts, marked: this.whole.marked + marked };
    this.stretch = { texts: 0, marked: 0, indented: 0, first: "" };
    this.isInCodeBlock = false;
    const isSpread = marked > 0 && this.whole.marked >= 10 && this.whole.marked > 0.02 * this.whole.texts;
    const isMost = marked + indented > 0.7 * texts && marked + indented >= (this.whole.texts > texts ? 20 : 3);
    if (isSpread || isMost || marked >= STRETCH / 5) {
      throw new InputError(
        `${this.path} has markup that would be read as language, such as ${first}. Remove the tags.${this.wayOut}`,
      );
    }
  }
}

function hasCells(line: string): boolean {
  return /\S\t/.test(line);
}

function isNumbers(line: string): boolean {
  return /^[\d\s.,;:|%e+-]+$/.test(line);
}

function isSentence(cell: string): boolean {
  return (
    /\p{L}/u.test(cell) && (/\S\s+\S|\p{Sentence_Terminal}\p{P}*$/u.test(cell.trim()) || UNSPACED_WORDS.test(cell))
  );
}

/**
 * - `text`: running text, perhaps with tabs.
 * - `numbered`: one column of sentences among numbers or ids, as in the Leipzig corpora.
 * - `columns`: sentences beside other words, of which the user must choose.
 * - `side table`: numbers, word counts or addresses, with no sentences.
 */
type TextLayout = { kind: "text" | "columns" | "side table" } | { kind: "numbered"; column: number; width: number };

/** By a file's first lines. */
export async function layoutOf(path: string): Promise<TextLayout> {
  let head: string[] = [];
  for await (const lines of streamLines(path)) {
    head = head.concat(lines.filter((line) => !isBlank(line) && !line.startsWith("#"))).slice(0, STRETCH);
    if (head.length === STRETCH) break;
  }
  const isUsual = <Item>(items: Item[], holds: (item: Item) => boolean, share = 0.8): boolean =>
    items.filter(holds).length > share * items.length;
  if (isUsual(head, isNumbers)) return { kind: "side table" };
  if (isUsual(head, (line) => /^("?)\d+\1[,;|][^\s\d]/.test(line))) return { kind: "columns" };
  if (!isUsual(head, hasCells)) return { kind: "text" };
  const all = head.filter(hasCells).map((line) => line.trimEnd().split("\t"));
  const [rows] = [...groupBy(all, (cells) => cells.length).values()].sort((a, b) => b.length - a.length);
  const columns = range(rows[0].length).map((column) => rows.map((cells) => cells[column]));
  const ofText = columns.filter((cells) => isUsual(cells, isSentence, 0.5));
  if (ofText.length === 0) return { kind: "side table" };
  // Tabs may end every line, or stand for the line feeds of documents, whose numbers of paragraphs differ.
  if (ofText.length === columns.length && (columns.length === 1 || rows.length < 0.8 * all.length)) {
    return { kind: "text" };
  }
  const isIds = (cells: string[]): boolean => isUsual(cells, (cell) => /\d/.test(cell) || isBlank(cell), 0.7);
  return ofText.length === 1 && columns.every((cells) => cells === ofText[0] || isIds(cells))
    ? { kind: "numbered", column: columns.indexOf(ofText[0]), width: columns.length }
    : { kind: "columns" };
}

/** The sentence of a row. A line of another shape is text as it stands. */
function sentenceIn(line: string, { column, width }: { column: number; width: number }): string {
  const cells = line.replace(/(?<!\t)\t+$/, "").split("\t");
  const isLast = column === width - 1;
  if (cells.length < width) return /^\d+\t+$/.test(line) ? "" : line;
  if (cells.some((cell, index) => index < column && isSentence(cell) && !/\d/.test(cell))) return line;
  const text = isLast ? cells.slice(column).join("\t") : cells[column];
  // Quotes are CSV's where they are doubled inside, or stand around the numbers too.
  return isEscaped(text) || cells.every((cell) => /^".*"$/.test(cell)) ? unquoted(text) : text;
}

/** Batches of a text file's lines of language. Blank lines stay, and `</doc>` gives a `DOCUMENT_BREAK`. */
export async function* languageLines(path: string, reporter?: Reporter): AsyncGenerator<string[]> {
  const layout = await layoutOf(path);
  const choose = `To read one column, write its number, as in ${path}#2.`;
  if (layout.kind === "columns") throw new InputError(`${path} is a table of several columns. ${choose}`);
  if (layout.kind === "side table") {
    throw new InputError(`${path} is a table of numbers or single words. Give a file of running text. ${choose}`);
  }
  if (layout.kind === "numbered")
    reporter?.notice(`${path}: the numbers beside the sentences, and any title above them, are left out.`);
  const markup = new MarkupCheck(path, "line", " To read it as code, save it as JSON Lines and write FILE#text.");
  let [number, tableRows] = [0, 0];
  let isAboveRows = layout.kind === "numbered";
  for await (const lines of streamLines(path)) {
    const kept: string[] = [];
    for (const line of lines) {
      number++;
      if (DOC_TAG.test(line)) {
        if (line[1] === "/") kept.push(DOCUMENT_BREAK);
      } else if (isBlank(line)) kept.push(line);
      else {
        const text = layout.kind === "numbered" ? sentenceIn(line, layout) : line;
        isAboveRows &&= number <= MAX_TITLE_LINES && (text === line || isLabelRow(line.split("\t")));
        if (isAboveRows) continue;
        tableRows = isNumbers(text) || /^\S+\t+\S/.test(text) ? tableRows + 1 : 0;
        if (tableRows > MAX_TABLE_ROWS) {
          throw new InputError(
            `${path} turns into a table or numbered lines, such as line ${number}: ${shown(line)}. ` +
              "Remove that part, or save it as a file of its own.",
          );
        }
        markup.add(text, number);
        kept.push(text);
      }
    }
    yield kept;
  }
  markup.judge();
}
