// Models are used on text that goes on, so a corpus's rows are joined by line feeds, and part only where a document
// ends. A model that is shown an end token after each sentence learns to stop there. Where documents end is read from
// the text and not from the kind of file, so that every way of saving a corpus gives the same tokens.
import { hash } from "node:crypto";
import { sum } from "../support/lists.js";
import { DOCUMENT_BREAK, isBlank } from "./text-file.js";

/** Documents are told from lines in stretches of this many characters, since one corpus may hold both. */
const STRETCH_CHARACTERS = 2 ** 18;
/** Text this long is a document. So is text half as long that has several lines, most of which end a sentence. */
const DOCUMENT_CHARACTERS = 1024;
/** With fewer blank rows than this in a stretch, or text files in a corpus, they are strays, or the ends of shards. */
export const FEWEST_GROUPS = 8;
/** A longer line is taken sentence by sentence, so that a part of it can be held out. Shorter sentences join the next. */
const [LONG_LINE_CHARACTERS, SHORT_SENTENCE_CHARACTERS] = [2048, 24];

const LEAD_BYTES = 32;

/** The start and end tokens of the known families, which scripts that prepare text often write into it. */
const START_MARK = /^(?:<s>|<bos>|<BOS_TOKEN>|<\|(?:begin_of_text|startoftext|endoftext)\|>|<｜begin▁of▁sentence｜>)+/;
const END_MARKS = [
  ...["</s>", "<eos>", "<EOS_TOKEN>", "<｜end▁of▁sentence｜>"],
  ...["endoftext", "end_of_text", "im_end", "eot_id"].map((name) => `<|${name}|>`),
];
const SENTENCE_END = /\p{Sentence_Terminal}["'\p{Pf}\p{Pe}]*$/u;
/** Where a passage may end, best first: a line, a sentence, a word, a letter with its marks. */
const BREAKS = [/\n/g, /\p{Sentence_Terminal}["'\p{Pf}\p{Pe}]*(?=\s|\P{ASCII})/gu, /\s/g, /.(?=\P{M})/gsu];

/** The unit in which text is held out and known again, however it is grouped in rows: a line, or a sentence of a long one. */
export interface Line {
  text: string;
  /** The white space between it and the next line of its document. */
  gap: string;
  endsRow?: boolean;
  endsDocument: boolean;
}

export interface RowOptions {
  /** Each row is a document of its own. */
  separateLines?: boolean;
  /** Each row stays whole, with the start and end tokens that are written in it, and is known by `exactDigest`. */
  keepsMarks?: boolean;
  /** By `lineDigest`: whether a line is used. Default: all are. */
  keeps?: (digest: string) => boolean;
}

/** Knows a line wherever it occurs, without holding its text. */
export function lineDigest(text: string): string {
  return hash("sha1", text.trim(), "base64url").slice(0, 11);
}

/** Never equal to a `lineDigest`. */
export function exactDigest(row: string): string {
  return hash("sha1", row, "base64url").slice(0, 12);
}

export function lineDigestsOf(row: string): string[] {
  return linesIn(withoutMarks(row, true).text).map(({ text }) => lineDigest(text));
}

export function byteCount(texts: readonly string[]): number {
  return sum(texts.map((text) => Buffer.byteLength(text)));
}

/** With what follows it: blank rows, and whether an end token or a `DOCUMENT_BREAK` does. */
interface Row {
  text: string;
  blanks: number;
  isMarked: boolean;
}

/** `batches` hold the blank rows too. The corpus's end is a document's end. */
export async function* runningLines(
  batches: AsyncIterable<string[]> | Iterable<string[]>,
  { separateLines, keepsMarks, keeps }: RowOptions,
): AsyncGenerator<Line[]> {
  const digestOf = keepsMarks ? exactDigest : lineDigest;
  let stretch: Row[] = [];
  let characters = 0;
  let layout: Layout = { byRows: true };
  // The last line waits, since it takes over the ends of the lines that are left out after it.
  let waiting: Line[] = [];
  const settled = (): Line[] => {
    if (!separateLines) layout = layoutOf(stretch, layout);
    const { byRows, byMarks, byBlanks, keepsBlanks } = layout;
    const kept = waiting;
    for (const { text, blanks, isMarked } of stretch) {
      const lines = keepsMarks ? [{ text, gap: "", endsDocument: true }] : linesIn(text, separateLines);
      const last = lines[lines.length - 1];
      last.endsRow = true;
      last.gap = "\n".repeat(keepsBlanks ? 1 + blanks : 1);
      last.endsDocument = !!(byRows || (byMarks && isMarked) || (byBlanks && blanks > 0));
      for (const line of lines) {
        const before = kept.at(-1);
        if (!keeps || keeps(digestOf(line.text))) kept.push(line);
        else if (before) {
          before.endsDocument ||= line.endsDocument;
          if (line.gap.includes("\n") && line.gap.length >= before.gap.length) before.gap = line.gap;
        }
      }
    }
    [stretch, characters, waiting] = [[], 0, kept.splice(-1)];
    return kept;
  };
  for await (const batch of batches) {
    for (const given of batch) {
      const { text, hasEndMark } = keepsMarks
        ? { text: given, hasEndMark: false }
        : withoutMarks(given, !separateLines);
      const before = stretch.at(-1);
      if (before && given[0] === "<" && START_MARK.test(given)) before.isMarked = true;
      if (!isBlank(text)) {
        if (characters >= STRETCH_CHARACTERS) yield settled();
        stretch.push({ text, blanks: 0, isMarked: hasEndMark });
        characters += text.length;
      } else if (before && (hasEndMark || given === DOCUMENT_BREAK)) before.isMarked = true;
      else if (before) before.blanks++;
    }
  }
  yield [...settled(), ...waiting.map((line) => ({ ...line, endsDocument: true }))];
}

/** Unless `isExact`, without the white space at their ends. */
function linesIn(row: string, isExact = false): Line[] {
  if (row.length <= LONG_LINE_CHARACTERS && !row.includes("\n")) return [{ text: row, gap: "", endsDocument: false }];
  const lines: Line[] = [];
  const add = (text: string): void => {
    const { length } = text.trimEnd();
    if (length > 0) lines.push({ text: text.slice(0, length), gap: text.slice(length), endsDocument: false });
    else if (lines.length > 0) lines[lines.length - 1].gap += text;
  };
  for (const line of row.split(/(?<=\n)/)) {
    let at = 0;
    const addUpTo = (end: number): void => {
      add(line.slice(at, end));
      at = end;
    };
    if (line.trim().length > LONG_LINE_CHARACTERS) {
      for (const end of [...sentenceEndsIn(line), line.length]) {
        while (end - at > LONG_LINE_CHARACTERS) addUpTo(at + lastBreakIn(firstBytes(line.slice(at, at + 512), 512)));
        if (line.slice(at, end).trim().length >= SHORT_SENTENCE_CHARACTERS) addUpTo(end);
      }
    }
    addUpTo(line.length);
  }
  if (isExact) {
    lines[0].text = row.slice(0, row.length - row.trimStart().length) + lines[0].text.trimStart();
    lines[lines.length - 1].text += lines[lines.length - 1].gap;
  } else for (const line of lines) if (line.gap.includes("\n")) line.gap = line.gap.replace(/[^\n]/g, "");
  return lines;
}

/** With `trims`, also without the line end that a row may have kept from its file. */
function withoutMarks(given: string, trims: boolean): { text: string; hasEndMark: boolean } {
  const whole = given[0] === "<" ? given.replace(START_MARK, "") : given;
  let text = whole.trimEnd();
  const { length } = text;
  while (text.endsWith(">")) {
    const mark = END_MARKS.find((own) => text.endsWith(own));
    if (!mark) break;
    text = text.slice(0, -mark.length).trimEnd();
  }
  const hasEndMark = text.length < length;
  return { text: trims ? text.replace(/^[\r\n]+/, "") : hasEndMark ? text : whole, hasEndMark };
}

/** What ends the documents of a stretch, and whether the blank rows inside them are part of their text. */
type Layout = Partial<Record<"byRows" | "byMarks" | "byBlanks" | "keepsBlanks" | "isAllMarked" | "hasGroups", boolean>>;

/** Marks come first. Only where they are rare are documents looked for in long rows, and then between blank rows. */
function layoutOf(rows: Row[], before: Layout): Layout {
  const marks = rows.filter(({ isMarked }) => isMarked).length;
  const marked = marks > 0 ? textsBetween(rows, (row) => row.isMarked) : [];
  // By their number, since each end after a sentence teaches a model to stop there.
  const byMarks = 2 * marked.filter(isSentence).length < marked.length;
  const isAllMarked = byMarks && (marks > 1 || before.isAllMarked);
  const texts = rows.map(({ text }) => text);
  // A row of several lines is no paragraph, so it needs no mark.
  const byRows = areMostly((text) => isDocument(text) && (!isAllMarked || text.includes("\n")), texts);
  if (byRows || isAllMarked) return { byRows, byMarks, isAllMarked, keepsBlanks: true };
  const groups = textsBetween(rows, (row) => row.blanks > 0);
  const hasGroups = groups.length >= FEWEST_GROUPS || before.hasGroups;
  const byBlanks = hasGroups && areMostly(isDocument, groups);
  const keepsBlanks = hasGroups && !areMostly(isSentence, groups);
  return { byMarks, byBlanks, keepsBlanks, hasGroups: keepsBlanks };
}

function textsBetween(rows: Row[], isEnd: (row: Row) => boolean): string[] {
  const groups: string[][] = [];
  for (const [place, row] of rows.entries()) {
    if (place === 0 || isEnd(rows[place - 1])) groups.push([]);
    groups[groups.length - 1].push(row.text);
  }
  return groups.map((texts) => texts.join("\n"));
}

/** By their characters. */
function areMostly(holds: (text: string) => boolean, texts: string[]): boolean {
  return sum(texts.map((text) => (holds(text) ? 1 : -1) * (text.length + 1))) > 0;
}

/** The paragraphs of a book are none, whether or not their lines are wrapped. */
function isDocument(text: string): boolean {
  const size = text.length + 1;
  if (size >= DOCUMENT_CHARACTERS || 2 * size < DOCUMENT_CHARACTERS) return size >= DOCUMENT_CHARACTERS;
  const lines = text.split(/\s*\n\s*/);
  return lines.length > 1 && 2 * lines.filter((line) => SENTENCE_END.test(line.slice(-8))).length > lines.length + 1;
}

/** An abbreviation looks like the end of another. */
function isSentence(text: string): boolean {
  return 2 * text.length < DOCUMENT_CHARACTERS && !text.includes("\n") && sentenceEndsIn(`${text} `).length < 3;
}

/** Consecutive lines of one document, joined. */
export interface Block {
  text: string;
  startsDocument: boolean;
  endsDocument: boolean;
}

/** A block ends with its document, or before the first line feed past `characters`. */
export async function* blocksOf(lines: AsyncIterable<Line[]>, characters: number): AsyncGenerator<Block[]> {
  let [text, size, startsDocument] = ["", 0, true];
  for await (const batch of lines) {
    const blocks: Block[] = [];
    for (const { text: own, gap, endsDocument } of batch) {
      text += endsDocument ? own : own + gap;
      size += own.length;
      if (!endsDocument && (size < characters || !gap.endsWith("\n"))) continue;
      blocks.push({ text: endsDocument ? text : text.slice(0, -1), startsDocument, endsDocument });
      [text, size, startsDocument] = ["", 0, endsDocument];
    }
    yield blocks;
  }
}

/** Cuts documents into passages of at most `bytes`. The cuts depend on the text alone, not on any tokenizer. */
export class PassageCutter<Own extends Line = Line> {
  private text = "";
  /** Those that `text` comes from, each with where it ends there. */
  private pending: { line: Own; end: number }[] = [];

  /** `onPassage` is given the lines that a passage touches, each with where it starts there. */
  constructor(
    private readonly bytes: number,
    private readonly onPassage: (text: string, lines: { line: Own; start: number }[]) => void,
  ) {}

  add(line: Own): void {
    const { pending } = this;
    this.text += (pending.at(-1)?.line.gap ?? "") + line.text;
    pending.push({ line, end: this.text.length });
    // A character has three bytes at most, so short text need not be measured.
    if (!line.endsDocument && 3 * this.text.length <= this.bytes) return;
    let at = 0;
    while (at < this.text.length) {
      const start = firstBytes(this.text.slice(at, at + this.bytes), this.bytes);
      const isRest = at + start.length === this.text.length;
      if (isRest && !line.endsDocument) break;
      const end = at + (isRest ? start.length : lastBreakIn(start));
      const passage = isRest ? this.text.slice(at) : this.text.slice(at, end).trimEnd();
      const last = pending.findIndex((own) => own.end >= at + passage.length);
      const lines = pending
        .slice(0, last + 1)
        .map((own) => ({ line: own.line, start: Math.max(0, own.end - own.line.text.length - at) }));
      if (passage !== "") this.onPassage(passage, lines);
      for (at = end; at < this.text.length && /\s/.test(this.text[at]); ) at++;
      while (pending.length > 0 && pending[0].end <= at) pending.shift();
    }
    this.text = this.text.slice(at);
    for (const own of pending) own.end -= at;
  }
}

export function sentenceEndsIn(text: string): number[] {
  return [...text.matchAll(BREAKS[1])].map((found) => found.index + found[0].length);
}

/** The best kind of break that leaves at least a third of the text before it. */
function lastBreakIn(text: string): number {
  for (const pattern of BREAKS) {
    let end = 0;
    for (const found of text.matchAll(pattern)) end = found.index + found[0].length;
    if (3 * end >= text.length) return end;
  }
  return text.length;
}

/** The words that open a passage are read but not scored: they only show which language the model expects. */
export function leadOf(passage: string): string {
  const bytes = Math.min(LEAD_BYTES, Buffer.byteLength(passage) >> 2);
  const [least, most] = [firstBytes(passage, bytes), firstBytes(passage, 2 * bytes)];
  // Tokens seldom span the place before a space, or before a full-width stop or comma.
  const edge = /(?<=\S) |(?<=\p{L})[、。，]/u.exec(most.slice(Math.max(0, least.length - 1)));
  return edge ? most.slice(0, Math.max(0, least.length - 1) + edge.index) : least;
}

const ENCODER = new TextEncoder();

export function firstBytes(text: string, bytes: number): string {
  if (text.length <= bytes && Buffer.byteLength(text) <= bytes) return text;
  return text.slice(0, ENCODER.encodeInto(text, new Uint8Array(bytes)).read);
}
