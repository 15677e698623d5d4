// Bits per byte compare across tokenizers only if each model has to predict all of the text. A tokenizer that drops,
// lowers or does not know a character spares its model that work.
import { byteCount } from "../../data/running-text.js";
import type { Tokenizer } from "../../tokenizer/tokenizer.js";

/** Stray no-break spaces and the like, which many tokenizers replace, stay under this. */
export const TOLERATED_LOST_RATE = 0.005;

/** The share of the bytes in characters that do not come back from encoding and decoding. Composing accents loses none. */
export async function lostRateOf(tokenizer: Tokenizer, documents: readonly string[]): Promise<number> {
  const encoded = await tokenizer.encode(documents, "plain");
  let lost = 0;
  for (const [index, document] of documents.entries()) {
    const left = new Map<string, number>();
    for (const character of (await tokenizer.decode(encoded[index])).normalize()) {
      left.set(character, (left.get(character) ?? 0) + 1);
    }
    for (const character of document.trim().normalize()) {
      const count = left.get(character) ?? 0;
      if (count > 0) left.set(character, count - 1);
      else lost += Buffer.byteLength(character);
    }
  }
  return lost / byteCount(documents);
}
