/**
 * - `plain`: no special tokens.
 * - `prompt`: BOS if the tokenizer adds one, never EOS.
 * - `sentence`: the special tokens that transformers adds, EOS too if it is left on.
 *
 * BOS is never doubled, and nothing is padded or truncated.
 */
export type EncodingMode = "plain" | "prompt" | "sentence";

export interface Tokenizer {
  /** Where its files were found. */
  directory: string;
  /** Covers what decides the ids, and not how the files were written. */
  digest: string;
  /** The highest id plus one, added tokens included. */
  size: number;
  /** The ids of added tokens that are not special, as `add_tokens` makes them. */
  addedWords: readonly number[];
  bosId: number | null;
  eosId: number | null;
  /** The id that text outside the vocabulary becomes, if there is one. */
  unknownId?: number;
  addsBos: boolean;
  /** With `most`, a text may be cut short anywhere after that many tokens. */
  encode(texts: readonly string[], mode: EncodingMode, most?: number): Promise<number[][]>;
  /** Leaves out spare embedding rows. */
  decode(ids: readonly number[], options?: { skipSpecial?: boolean }): Promise<string>;
  vocabulary(): ReadonlyMap<string, number>;
  /** The token as the vocabulary spells it, or `<row N>` for an id that has none. */
  token(id: number): string;
  /** Writes the files as they were read, in place of any tokenizer in `directory`. */
  saveTo(directory: string): Promise<void>;
}
