// The text on which loss is measured: the start of a corpus, in enough documents for an interval to rest on.
import { checkCorpus, streamCorpus } from "../data/corpus.js";
import { sum } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";

/** A document is long if it holds more than one part in this many of the text, and more than `SENTENCE_BYTES`. */
const FEWEST_DOCUMENTS = 16;
const SENTENCE_BYTES = 512;
const SHORTEST_PIECE_BYTES = 128;

/** Where a piece may end, best first: a line, a sentence, a word, a letter with its marks. */
const BREAKS = [/\n/g, /\p{Sentence_Terminal}["'\p{Pf}\p{Pe}]*(?=\s|\P{ASCII})/gu, /\s/g, /.(?=\P{M})/gsu];

/** The first documents, until they hold `maxBytes` of UTF-8. The one that crosses the limit is cut there, by default. */
export async function firstDocuments(
  batches: AsyncIterable<string[]> | Iterable<string[]>,
  maxBytes: number,
  { cutsLast = true }: { cutsLast?: boolean } = {},
): Promise<string[]> {
  const documents: string[] = [];
  let room = maxBytes;
  for await (const batch of batches) {
    for (const document of batch) {
      const bytes = Buffer.byteLength(document);
      if (bytes >= room) {
        if (!cutsLast) return [...documents, document];
        const start = firstBytes(document, room);
        return start === "" ? documents : [...documents, start];
      }
      documents.push(document);
      room -= bytes;
    }
  }
  return documents;
}

/**
 * Cuts long documents into pieces, which are then scored as documents of their own. The cuts depend on the text alone,
 * so they are the same for every tokenizer. White space at a cut is dropped, as the end of a line is. `total` is
 * the size of the text that an interval will rest on.
 */
export function withLongOnesCut(documents: readonly string[], total = byteCount(documents)): string[] {
  const longest = Math.max(SENTENCE_BYTES, total / FEWEST_DOCUMENTS);
  const pieceBytes = Math.ceil(Math.max(SHORTEST_PIECE_BYTES, total / (2 * FEWEST_DOCUMENTS)));
  return documents.flatMap((document) =>
    Buffer.byteLength(document) > longest ? piecesOf(document, pieceBytes) : document,
  );
}

export function byteCount(documents: readonly string[]): number {
  return sum(documents.map((document) => Buffer.byteLength(document)));
}

/** The documents of a corpus on which a command measures loss. Says so if there is more. */
export async function lossDocuments(source: string, maxBytes: number, reporter: Reporter): Promise<string[]> {
  await checkCorpus(source, { reporter });
  const start = await firstDocuments(streamCorpus(source, { reporter }), maxBytes + 1, { cutsLast: false });
  if (byteCount(start) > maxBytes) {
    reporter.notice(`Only the first ${maxBytes} bytes of ${source} are used. Raise --loss-bytes for more.`);
  }
  return withLongOnesCut(await firstDocuments([start], maxBytes));
}

function piecesOf(document: string, bytes: number): string[] {
  const pieces: string[] = [];
  for (let rest = document.trim(); rest !== ""; ) {
    const start = firstBytes(rest, bytes);
    const end = start.length === rest.length ? start.length : lastBreakIn(start);
    pieces.push(rest.slice(0, end).trimEnd());
    rest = rest.slice(end).trimStart();
  }
  return pieces;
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

function firstBytes(text: string, bytes: number): string {
  return text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(bytes)).read);
}
