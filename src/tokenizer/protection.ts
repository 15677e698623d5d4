// Which tokens an extension must not have. New merges come after the base's, so the first to fire on a text joins two of
// the base's tokens: a text is cut exactly as before if its pairs are refused. No text holds all of English and code, so
// those are also protected by what a token looks like, and by how likely the base's own vocabulary makes its spelling.
import { isUtf8 } from "node:buffer";
import { readDeclaration } from "../data/udhr.js";
import { cached, range } from "../support/lists.js";
import type { Symbols } from "./symbols.js";
import { BREAK } from "./train.js";

interface Protection {
  /** `rate` is the pair's share of the new text's tokens. */
  allowsPair(left: number, right: number, rate: number): boolean;
  /** Whether a character that the base lacks may become a token. */
  allowsCharacter(symbol: number): boolean;
}

/** What English and code are written in, but for accented letters: ASCII, punctuation, signs and emoji. */
const ENGLISH = /^(?:[\0-\xbf×÷\u2010-\u2bff\ufffd\p{Extended_Pictographic}\p{Emoji_Modifier}\p{RI}]|\ufe0f)*$/u;
const LATIN_WORD = /^ ?\p{Script=Latin}+$/u;
/**
 * A token must be this many times as common in the new text as it is expected to be in English. It was chosen on NTREX,
 * WikiText and Python code, which leaves FLORES as a fair test.
 */
const LEAST_ODDS = 300;
/** The share of English tokens that start a word which the vocabulary lacks, and that go on with one. */
const [RARE_STARTS, RARE_RESTS] = [0.1, 0.2];
/** No pair is commoner in the base's text than its last merge, whose rate by Zipf's law is about this over its size. */
const LAST_MERGE = 0.05;
/** The smallest of the usual vocabularies. In a toy one, that rate would rule out every pair of letters. */
const USUAL_SIZE = 32_000;
/** The letters before one that bear on it, and the tokens to learn that from: later ones are less often English. */
const [CONTEXT, SPELLING_TOKENS] = [3, 50_000];

/** `passages` are to be cut as before. `samples` hold some of each new language. */
export async function protectionOf(symbols: Symbols, passages: string[], samples: string[]): Promise<Protection> {
  builtIn ??= builtInText();
  const { pairs, characters } = await contentsOf(symbols, [...(await builtIn), ...passages]);
  const count = (text: string, letters: RegExp): number => text.match(letters)?.length ?? 0;
  // A language in another script needs no token that English could hold.
  const needsLatin = samples.some((text) => 2 * count(text, /\p{Script=Latin}/gu) > count(text, /\p{L}/gu));
  const rateInEnglish = needsLatin ? spellingModel(symbols) : () => Infinity;
  return {
    allowsCharacter(symbol) {
      const text = symbols.spellings[symbol];
      return !characters.has(symbol) && !ENGLISH.test(text) && (needsLatin || !LATIN_WORD.test(text));
    },
    allowsPair(left, right, rate) {
      if (pairs.has(keyOf(left, right))) return false;
      const bytes = Buffer.concat([symbols.bytesOf(left), symbols.bytesOf(right)]);
      // A character is made whole before it joins another.
      if (!isUtf8(bytes)) return (symbols.bytesOf(right)[0] & 0xc0) === 0x80;
      const text = bytes.toString();
      if (LATIN_WORD.test(text)) return !/^ ?[A-Z]{2,}$/.test(text) && rate >= LEAST_ODDS * rateInEnglish(text);
      if (ENGLISH.test(text.replace(/\p{Script=Latin}/gu, ""))) return false;
      // Where no pre-tokenizer keeps words apart from digits and punctuation, this does, as SentencePiece would.
      return symbols.encoder.isByteLevel || /^ ?(?:[\p{L}\p{M}]|\u200c|\u200d)+$/u.test(text);
    },
  };
}

const keyOf = (left: number, right: number): number => left * 2 ** 24 + right;

let builtIn: Promise<string[]> | undefined;

/** Plain English, and the signs that a base may spell in bytes. */
async function builtInText(): Promise<string[]> {
  const signs = range(0x1fb00)
    .map((code) => String.fromCodePoint(code))
    .filter((sign) => sign > "\x7f" && ENGLISH.test(sign));
  return [...[...(await readDeclaration("eng")).values()].flat(), signs.join(""), signs.join(" ")];
}

async function contentsOf(symbols: Symbols, passages: string[]): Promise<Record<"pairs" | "characters", Set<number>>> {
  // A line may be cut otherwise at the start of a text than after a line feed.
  const lines = passages.flatMap((passage) => (passage.includes("\n") ? passage.split("\n") : []));
  const [pairs, characters] = [new Set<number>(), new Set<number>()];
  for await (const { symbols: cut } of symbols.cut([...passages, ...lines])) {
    for (const [at, symbol] of cut.entries()) {
      if (symbols.missing.has(symbol)) characters.add(symbol);
      if (symbol !== BREAK && cut[at + 1] !== BREAK) pairs.add(keyOf(symbol, cut[at + 1]));
    }
  }
  return { pairs, characters };
}

/**
 * How often a piece of a word is expected to be a pair of the base's tokens in English, per token. Rare words and names
 * are taken to be spelled like the vocabulary's words: by n-grams of letters, with Witten and Bell's smoothing.
 */
function spellingModel(symbols: Symbols): (text: string) => number {
  // A space stands for the start of a word, which a capital marks too.
  const folded = (text: string): string => text.replace(/^\p{Lu}/u, " $&").toLowerCase();
  const tokens = range(symbols.baseSize).map((id) => symbols.bytesOf(id).toString());
  const words = tokens.filter((token) => LATIN_WORD.test(token)).slice(0, SPELLING_TOKENS);
  const contexts = new Map<string, { total: number; next: Map<string, number> }>();
  for (const word of words.map(folded)) {
    for (let at = 0; at < word.length; at++) {
      for (let from = Math.max(0, at - CONTEXT); from <= at; from++) {
        const seen = cached(contexts, word.slice(from, at), () => ({ total: 0, next: new Map<string, number>() }));
        seen.total++;
        seen.next.set(word[at], (seen.next.get(word[at]) ?? 0) + 1);
      }
    }
  }
  return (text) => {
    const word = folded(text);
    const isStart = word.startsWith(" ");
    let rate = isStart ? RARE_STARTS : RARE_RESTS;
    for (let at = Number(isStart); at < word.length; at++) {
      let chance = 1 / 256;
      for (let from = at; from >= Math.max(0, at - CONTEXT); from--) {
        const seen = contexts.get(word.slice(from, at));
        if (seen) chance = ((seen.next.get(word[at]) ?? 0) + seen.next.size * chance) / (seen.total + seen.next.size);
      }
      rate *= chance;
    }
    return Math.min(rate, LAST_MERGE / Math.max(symbols.baseSize, USUAL_SIZE));
  };
}
