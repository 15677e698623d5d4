// Text as a base's BPE cuts it, in the form that more merges are learned from: the symbols of each word, then a break.
// A symbol is one of the base's ids, a character that the base spells in byte tokens, or the join of two symbols.
import { InputError } from "../support/errors.js";
import { cached, inBatches } from "../support/lists.js";
import { BYTE_TOKEN, type Encoder } from "./encoder.js";
import type { Tokenizer } from "./tokenizer.js";
import { BREAK } from "./train.js";

/** An encoding takes some hundred bytes for each token. */
const BATCH_CHARACTERS = 2 ** 17;

/** The name of its kind, if merges cannot be added to it. */
export function otherKindOf(base: Tokenizer): string | undefined {
  const { pipeline, isByteLevel } = base.assembly.encoder;
  const { type, vocab, merges, byte_fallback, continuing_subword_prefix, end_of_word_suffix } = pipeline.model;
  if (Array.isArray(vocab)) return "Unigram";
  if (!merges) return String(type ?? (continuing_subword_prefix ? "WordPiece" : "WordLevel"));
  if (continuing_subword_prefix || end_of_word_suffix) return "BPE with marks on the starts or ends of words";
  return isByteLevel || byte_fallback ? undefined : "BPE with neither byte-level tokens nor byte fallback";
}

export class Symbols {
  readonly spellings: string[];
  readonly baseSize: number;
  readonly encoder: Encoder;
  /** The byte tokens of each character that the base lacks, by its symbol. */
  readonly missing = new Map<number, number[]>();
  private readonly symbolOfMissing = new Map<string, number>();
  /** By id: the byte of a byte token, or else what may join the token. */
  private readonly kinds: (number | "any" | "nothing" | "what follows")[];
  private readonly knownBytes = new Map<number, Buffer>();

  constructor(base: Tokenizer) {
    const kind = otherKindOf(base);
    if (kind) {
      throw new InputError(
        `The tokenizer in ${base.directory} is of the kind "${kind}", which cannot be extended. Only byte-level BPE ` +
          "(as in Llama 3 and Qwen) and BPE with byte fallback (Llama 2, Gemma) can. Train this base with the tokens it has.",
      );
    }
    this.encoder = base.assembly.encoder;
    this.baseSize = base.size;
    this.spellings = new Array(base.size).fill("");
    for (const [token, id] of base.vocabulary()) this.spellings[id] = token;
    // Without a pre-tokenizer a whole text is one word. As in SentencePiece, no new token reaches back over a space.
    this.kinds = this.spellings.map((token) => {
      if (this.encoder.isByteLevel) return "any";
      if (BYTE_TOKEN.test(token)) return Number(token.slice(1, -1));
      return /^[▁ ]/.test(token) ? "what follows" : "any";
    });
    for (const id of [base.unknownId, ...this.encoder.pipeline.added_tokens.map((token) => token.id)]) {
      if (id !== undefined) this.kinds[id] = "nothing";
    }
  }

  /** The text that a symbol stands for, which in a byte-level tokenizer may hold parts of characters. */
  bytesOf(symbol: number): Buffer {
    return cached(this.knownBytes, symbol, () => this.encoder.bytesOf(this.spellings[symbol]));
  }

  /** Yields the symbols of a few texts at a time. A token that nothing may join stands as a word of its own. */
  async *cut(texts: readonly string[]): AsyncGenerator<{ symbols: number[]; texts: number }> {
    for (const batch of inBatches(texts, ({ length }) => length + 64, BATCH_CHARACTERS)) {
      const symbols: number[] = [];
      for (const { ids, words } of await this.encoder.encodeWithWords(batch)) {
        for (let at = 0; at < ids.length; at++) {
          const kind = this.kinds[ids[at]];
          if (at > 0 && (words[at] !== words[at - 1] || kind === "what follows")) symbols.push(BREAK);
          // The leading ones of a first byte count the bytes of its character.
          const length = typeof kind === "number" ? Math.clz32(~kind << 24) : 0;
          if (length > 1) {
            symbols.push(this.missingCharacter(ids.slice(at, at + length)));
            at += length - 1;
          } else if (typeof kind === "number" || kind === "nothing") symbols.push(BREAK, ids[at], BREAK);
          else symbols.push(ids[at]);
        }
        symbols.push(BREAK);
      }
      yield { symbols, texts: batch.length };
    }
  }

  private missingCharacter(pieces: number[]): number {
    return cached(this.symbolOfMissing, String(pieces), () => {
      this.missing.set(this.spellings.length, pieces);
      return this.spellings.push(Buffer.concat(pieces.map((id) => this.bytesOf(id))).toString()) - 1;
    });
  }
}
