// Which tokens an extension must not have, so that protected text is cut as before. New merges come after the base's, so
// the first of them to fire on a text joins two of the base's tokens. It is enough to refuse the pairs that the text holds.
import { isUtf8 } from "node:buffer";
import { range } from "../support/lists.js";
import type { Symbols } from "./symbols.js";
import { BREAK } from "./train.js";

export interface Protection {
  allowsPair(left: number, right: number): boolean;
  /** Whether a character that the base lacks may become a token. */
  allowsCharacter(symbol: number): boolean;
}

/** Digits, white space, and the punctuation and signs of English and code. */
const SIGNS = /^[\0-\xbf×÷\u2010-\u2bff\ufe0f\ufffd\p{Extended_Pictographic}]+$/u;

export async function protectionOf(symbols: Symbols, passages: readonly string[]): Promise<Protection> {
  const signs = range(0x2c00)
    .map((code) => String.fromCharCode(code))
    .filter((sign) => sign > "\x7f" && SIGNS.test(sign));
  // A line at the start of a text may be cut otherwise than after a line feed.
  const lines = passages.flatMap((passage) => (passage.includes("\n") ? passage.split("\n") : []));
  const [pairs, characters] = [new Set<number>(), new Set<number>()];
  const keyOf = (left: number, right: number): number => left * 2 ** 24 + right;
  for await (const { symbols: cut } of symbols.cut([
    ...signs.flatMap((own) => [own, ` ${own}`]),
    ...passages,
    ...lines,
  ])) {
    for (const [at, symbol] of cut.entries()) {
      if (symbols.missing.has(symbol)) characters.add(symbol);
      if (symbol !== BREAK && cut[at + 1] !== BREAK) pairs.add(keyOf(symbol, cut[at + 1]));
    }
  }
  return {
    allowsCharacter: (symbol) => !characters.has(symbol) && !SIGNS.test(symbols.spellings[symbol]),
    allowsPair(left, right) {
      if (pairs.has(keyOf(left, right))) return false;
      const bytes = Buffer.concat([symbols.bytesOf(left), symbols.bytesOf(right)]);
      // Characters are made whole before they join others.
      if (!isUtf8(bytes)) return (symbols.bytesOf(right)[0] & 0xc0) === 0x80;
      const text = bytes.toString();
      if (/^ ?[a-z]+$/i.test(text)) return true;
      return !SIGNS.test(text) && (symbols.isByteLevel || /^ ?[\p{L}\p{M}\u200c\u200d]+$/u.test(text));
    },
  };
}
