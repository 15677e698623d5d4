// Models are used on text that goes on, so a corpus's rows are joined by line feeds, and part only where a document
// ends. A model that is shown an end token after each sentence learns to stop there. Where documents end is read from
// the text and not from the kind of file, so that every way of saving a corpus gives the same tokens.
import { hash } from "node:crypto";
import { sum } from "../support/lists.js";
import { isBlank } from "./text-file.js";

/** Documents are told from lines in stretches of this many characters, since one corpus may hold both. */
const STRETCH_CHARACTERS = 2 ** 18;
/** Text this long is a document. So is text half as long that has several lines, most of which end a sentence. */
const DOCUMENT_CHARACTERS = 1024;
/** With fewer blank rows than this in a stretch, they are strays, or the ends of shards. */
const FEWEST_GROUPS = 8;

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

export interface CorpusRow {
  text: string;
  /** Counts the corpus's rows from 0. */
  index: number;
  endsDocument: boolean;
}

export interface RowOptions {
  /** Each row is a document of its own. */
  separateLines?: boolean;
  /** Leaves the start and end tokens that are written in the rows. */
  keepsMarks?: boolean;
  /** By `rowDigest`: whether a row is used. Default: all are. */
  keeps?: (digest: string) => boolean;
}

/** Knows a row wherever it occurs, without holding its text. */
export function rowDigest(text: string): string {
  return hash("sha1", text, "base64url").slice(0, 11);
}

export function byteCount(texts: readonly string[]): number {
  return sum(texts.map((text) => Buffer.byteLength(text)));
}

/** `batches` hold the blank rows too. The corpus's end is a document's end. */
export async function* runningRows(
  batches: AsyncIterable<string[]> | Iterable<string[]>,
  { separateLines, keepsMarks, keeps }: RowOptions,
): AsyncGenerator<CorpusRow[]> {
  // Until its stretch is settled, `endsDocument` says that a blank row or an end token follows.
  let stretch: CorpusRow[] = [];
  let [characters, index, hasGroups] = [0, 0, false];
  const settled = (isLast: boolean): CorpusRow[] => {
    const areDocuments = separateLines || areMostlyDocuments(stretch.map((row) => [row]));
    const groups = areDocuments ? [] : groupsIn(stretch);
    hasGroups = (hasGroups || groups.length >= FEWEST_GROUPS) && areMostlyDocuments(groups);
    const kept: CorpusRow[] = [];
    for (const row of stretch) {
      const isEnd = areDocuments || (hasGroups && row.endsDocument) || (isLast && row === stretch.at(-1));
      if (!keeps || keeps(rowDigest(row.text))) kept.push({ ...row, endsDocument: isEnd });
      else if (isEnd && kept.length > 0) kept[kept.length - 1].endsDocument = true;
    }
    [stretch, characters] = [[], 0];
    return kept;
  };
  for await (const batch of batches) {
    for (const given of batch) {
      const { text, hasEndMark } = keepsMarks
        ? { text: given, hasEndMark: false }
        : withoutMarks(given, !separateLines);
      if (!isBlank(text)) {
        if (characters >= STRETCH_CHARACTERS) yield settled(false);
        stretch.push({ text, index: index++, endsDocument: hasEndMark });
        characters += text.length;
      } else if (stretch.length > 0) stretch[stretch.length - 1].endsDocument = true;
    }
  }
  yield settled(true);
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

function groupsIn(rows: CorpusRow[]): CorpusRow[][] {
  const groups: CorpusRow[][] = [];
  for (const [place, row] of rows.entries()) {
    if (rows[place - 1]?.endsDocument ?? true) groups.push([]);
    groups[groups.length - 1].push(row);
  }
  return groups;
}

/** By their characters. The paragraphs of a book are none, whether or not their lines are wrapped. */
function areMostlyDocuments(groups: CorpusRow[][]): boolean {
  let lead = 0;
  for (const rows of groups) {
    const size = sum(rows.map(({ text }) => text.length + 1));
    const isBetween = size < DOCUMENT_CHARACTERS && 2 * size >= DOCUMENT_CHARACTERS;
    const lines = isBetween ? rows.flatMap(({ text }) => text.split(/\s*\n\s*/)) : [];
    const sentences = lines.filter((line) => SENTENCE_END.test(line.slice(-8))).length;
    lead += size >= DOCUMENT_CHARACTERS || (lines.length > 1 && 2 * sentences > lines.length + 1) ? size : -size;
  }
  return lead > 0;
}

/** Consecutive rows of one document, joined. */
export interface Block {
  text: string;
  startsDocument: boolean;
  endsDocument: boolean;
}

/** A block ends with its document, or with the row that brings it to `characters`. */
export async function* blocksOf(rows: AsyncIterable<CorpusRow[]>, characters: number): AsyncGenerator<Block[]> {
  let [lines, size, startsDocument]: [string[], number, boolean] = [[], 0, true];
  for await (const batch of rows) {
    const blocks: Block[] = [];
    for (const { text, endsDocument } of batch) {
      lines.push(text);
      size += text.length;
      if (!endsDocument && size < characters) continue;
      blocks.push({ text: lines.join("\n"), startsDocument, endsDocument });
      [lines, size, startsDocument] = [[], 0, endsDocument];
    }
    yield blocks;
  }
  if (lines.length > 0) yield [{ text: lines.join("\n"), startsDocument, endsDocument: true }];
}

/** Cuts documents into passages of at most `bytes`. The cuts depend on the text alone, not on any tokenizer. */
export class PassageCutter {
  private text = "";
  /** Those that `text` comes from, each with where it ends there. */
  private pending: { row: CorpusRow; end: number }[] = [];

  constructor(
    private readonly bytes: number,
    private readonly onPassage: (text: string, rows: CorpusRow[]) => void,
  ) {}

  add(row: CorpusRow): void {
    const { pending } = this;
    this.text += pending.length > 0 ? `\n${row.text}` : row.text;
    pending.push({ row, end: this.text.length });
    // A character has three bytes at most, so short text need not be measured.
    if (!row.endsDocument && 3 * this.text.length <= this.bytes) return;
    let at = 0;
    while (at < this.text.length) {
      const start = firstBytes(this.text.slice(at, at + this.bytes), this.bytes);
      const isRest = at + start.length === this.text.length;
      if (isRest && !row.endsDocument) break;
      const end = at + (isRest ? start.length : lastBreakIn(start));
      const passage = isRest ? this.text.slice(at) : this.text.slice(at, end).trimEnd();
      const last = pending.findIndex((own) => own.end + 1 >= end);
      const rows = pending.slice(0, last + 1).map((own) => own.row);
      if (passage !== "") this.onPassage(passage, rows);
      for (at = end; at < this.text.length && /\s/.test(this.text[at]); ) at++;
      while (pending.length > 0 && pending[0].end <= at) pending.shift();
    }
    this.text = this.text.slice(at);
    for (const own of pending) own.end -= at;
  }

  finish(): void {
    if (this.text !== "")
      this.onPassage(
        this.text,
        this.pending.map(({ row }) => row),
      );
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
