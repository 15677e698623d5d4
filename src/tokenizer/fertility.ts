import { sum } from "../support/lists.js";
import { BYTE_TOKEN } from "./encoder.js";
import type { Tokenizer } from "./tokenizer.js";

export interface TokenStatistics {
  tokensPerWord: number;
  /** The share of tokens that are unknown. A letter or digit that the tokenizer drops counts as one. */
  unknownRate: number;
  /** The share of tokens that are byte fallbacks or hold part of a character. */
  byteRate: number;
}

/** A fixed locale, so that the count does not depend on the user's. */
const wordSegmenter = new Intl.Segmenter("en", { granularity: "word" });

/** Ratios over no words or no tokens are 0. */
export async function tokenStatistics(tokenizer: Tokenizer, texts: readonly string[]): Promise<TokenStatistics> {
  const counts = countEach((await tokenizer.encode(texts, "plain")).flat());
  const tokens = sum(counts.values());
  let bytes = 0;
  for (const [id, count] of counts) if (await isByteToken(tokenizer, id)) bytes += count;
  const dropped = await countDroppedLetters(tokenizer, texts);
  const unknown = counts.get(tokenizer.unknownId ?? -1) ?? 0;
  return {
    tokensPerWord: ratio(tokens, sum(texts.map(countWords))),
    unknownRate: ratio(unknown + dropped, tokens + dropped),
    byteRate: ratio(bytes, tokens),
  };
}

function countWords(text: string): number {
  let words = 0;
  // Line by line, because each segment carries a copy of its whole input in Node 20.
  for (const line of text.split("\n"))
    for (const segment of wordSegmenter.segment(line)) if (segment.isWordLike) words++;
  return words;
}

async function isByteToken(tokenizer: Tokenizer, id: number): Promise<boolean> {
  return BYTE_TOKEN.test(tokenizer.token(id)) || (await tokenizer.decode([id])).includes("\uFFFD");
}

/** A BPE model with neither byte tokens nor an unknown token loses such letters without a trace. */
async function countDroppedLetters(tokenizer: Tokenizer, texts: readonly string[]): Promise<number> {
  const letters = [...countEach(texts.flatMap((text) => text.match(/[\p{L}\p{N}]/gu) ?? []))];
  const encoded = await tokenizer.encode(
    letters.map(([letter]) => letter),
    "plain",
  );
  const decoded = await Promise.all(encoded.map((ids) => tokenizer.decode(ids)));
  return sum(letters.map(([, count], index) => (decoded[index].trim() === "" ? count : 0)));
}

function countEach<Item>(items: Iterable<Item>): Map<Item, number> {
  const counts = new Map<Item, number>();
  for (const item of items) counts.set(item, (counts.get(item) ?? 0) + 1);
  return counts;
}

function ratio(part: number, whole: number): number {
  return whole === 0 ? 0 : part / whole;
}
