// Encodes and decodes with Hugging Face's Rust library.
import { isUtf8 } from "node:buffer";
import { byteLevelAlphabet, type JsEncoding, Tokenizer as RustTokenizer } from "tokenizers";
import { InputError, messageOf } from "../support/errors.js";
import { inBatches, range } from "../support/lists.js";
import { flattenSteps, isByteLevel, modelTokens, type Pipeline } from "./pipeline.js";

/** An encoding takes some hundred bytes for each token, so texts go in batches, and a very long one in pieces. */
const BATCH_CHARACTERS = 2 ** 18;
/** A shorter text counts as so many, which bounds the number in a batch. */
const LEAST_CHARACTERS = 512;
/** How far the text on one side of a cut may bear on the tokens on the other. */
const REACH = 256;

/** The byte that each character of the byte-level alphabet stands for: its own code, or else the next byte that has none. */
const BYTES = ((): Map<string, number> => {
  const alphabet = byteLevelAlphabet().sort();
  const moved = range(256).filter((byte) => !alphabet.includes(String.fromCharCode(byte)));
  return new Map(alphabet.map((own) => [own, moved[own.charCodeAt(0) - 256] ?? own.charCodeAt(0)]));
})();

/** Byte fallback spells a character that the vocabulary lacks in these. */
export const BYTE_TOKEN = /^<0x[0-9A-F]{2}>$/;

export class Encoder {
  private readonly rust: RustTokenizer;
  readonly isByteLevel: boolean;
  /** With the ids that the library gave to added tokens: the next free ones, whatever the file says. */
  readonly pipeline: Pipeline;

  constructor(
    pipeline: Pipeline,
    private readonly path: string,
  ) {
    const hazard = hazardIn(pipeline);
    if (hazard) throw this.failure(hazard);
    const added = pipeline.added_tokens.filter((token) => token.content !== "");
    // Dropout would make the ids random.
    const model = { ...pipeline.model, dropout: undefined };
    try {
      const numbered = added.map((token) => ({ ...token, id: token.id ?? 0 }));
      this.rust = RustTokenizer.fromString(
        JSON.stringify({ ...pipeline, model, added_tokens: numbered, post_processor: null }),
      );
    } catch (error) {
      throw this.failure(error);
    }
    const withIds = added.map((token) => ({ ...token, id: this.rust.tokenToId(token.content) ?? undefined }));
    this.pipeline = { ...pipeline, added_tokens: withIds };
    this.isByteLevel =
      isByteLevel(pipeline) || flattenSteps(pipeline.normalizer).some(({ type }) => type === "ByteLevel");
  }

  /** With `most`, a very long text is read only until it has given that many tokens. */
  async encode(texts: readonly string[], most = Infinity): Promise<number[][]> {
    const ids: number[][] = [];
    for (const batch of inBatches(texts, ({ length }) => Math.max(length, LEAST_CHARACTERS), BATCH_CHARACTERS)) {
      if (batch[0].length > BATCH_CHARACTERS) ids.push(await this.encodeInPieces(batch[0], most));
      else ids.push(...(await this.encodeBatch(batch)));
    }
    return ids;
  }

  /** For each token, its id and the number of the word that holds it. The texts must be few and short enough for one batch. */
  async encodeWithWords(texts: string[]): Promise<{ ids: number[]; words: unknown[] }[]> {
    return (await this.encodings(texts)).map((encoding) => ({ ids: encoding.getIds(), words: encoding.getWordIds() }));
  }

  private async encodeBatch(texts: string[]): Promise<number[][]> {
    return (await this.encodings(texts)).map((encoding) => encoding.getIds());
  }

  private async encodings(texts: string[]): Promise<JsEncoding[]> {
    try {
      return await this.rust.encodeBatch(texts, { addSpecialTokens: false });
    } catch (error) {
      throw this.failure(error);
    }
  }

  /** Each piece is encoded after the end of the one before, since many tokenizers treat the start of a text apart. */
  private async encodeInPieces(text: string, most: number): Promise<number[]> {
    const ids: number[] = [];
    for (let [start, lead] = [0, ""]; start < text.length && ids.length < most; ) {
      const [end, nextLead] = await this.cutNear(text, start + BATCH_CHARACTERS);
      const [before, whole] = await this.encodeBatch([lead, lead + text.slice(start, end)]);
      for (const id of whole.slice(before.length)) ids.push(id);
      [start, lead] = [end, nextLead];
    }
    return ids;
  }

  /** A place that no token spans, best before white space, and the text that leads up to it. */
  private async cutNear(text: string, wanted: number): Promise<[number, string]> {
    if (wanted + 2 * REACH >= text.length) return [text.length, ""];
    const isWhole = (at: number): boolean => (text.codePointAt(at - 1) ?? 0) <= 0xffff;
    const places = range(REACH)
      .map((offset) => wanted + offset)
      .filter(isWhole);
    const first = isWhole(wanted - REACH) ? wanted - REACH : wanted - REACH + 1;
    for (const at of [...places.filter((own) => /\S\s/.test(text.slice(own - 1, own + 1))), ...places]) {
      const lead = text.slice(first, at);
      const [before, whole] = await this.encodeBatch([lead, text.slice(first, at + REACH)]);
      if (before.every((id, position) => id === whole[position])) return [at, lead];
    }
    return [places[0], ""];
  }

  /** The stretches within which the model merges. */
  splitIntoWords(text: string): string[] {
    const normalized = this.rust.getNormalizer()?.normalizeString(text) ?? text;
    return (
      this.rust
        .getPreTokenizer()
        ?.preTokenizeString(normalized)
        .map(([word]) => word) ?? [normalized]
    );
  }

  decode(ids: readonly number[], skipSpecial: boolean): Promise<string> {
    return this.rust.decode(Array.from(ids), skipSpecial);
  }

  tokenOf(id: number): string | undefined {
    return this.rust.idToToken(id) ?? undefined;
  }

  /** What a token of the model stands for, which may hold parts of characters. Not for added tokens. */
  bytesOf(token: string): Buffer {
    if (this.isByteLevel) return Buffer.from([...token].flatMap((own) => BYTES.get(own) ?? [...Buffer.from(own)]));
    return BYTE_TOKEN.test(token) ? Buffer.of(Number(token.slice(1, -1))) : Buffer.from(token.replaceAll("▁", " "));
  }

  /** Those bytes as text, with parts of characters as `<0xE4>`. */
  textOf(token: string): string {
    const parts =
      this.bytesOf(token)
        .toString("latin1")
        .match(/[\xc0-\xff][\x80-\xbf]*|[^\xc0-\xff]/g) ?? [];
    return parts
      .map((part) => Buffer.from(part, "latin1"))
      .map((part) => (isUtf8(part) ? part.toString() : part.toString("hex").toUpperCase().replace(/../g, "<0x$&>")))
      .join("");
  }

  vocabulary(): Map<string, number> {
    const vocabulary = new Map(modelTokens(this.pipeline));
    for (const { content, id } of this.pipeline.added_tokens) if (id !== undefined) vocabulary.set(content, id);
    return vocabulary;
  }

  private failure(error: unknown): InputError {
    const cause = messageOf(error).replace(/ at line \d+ column \d+/, "");
    return new InputError(`${this.path} is not a working tokenizer: ${cause}. Copy it again, or save it again.`);
  }
}

const IS_VALUE = 1 << 31;
const HAS_VALUE = 1 << 8;
const HAS_WIDE_OFFSET = 1 << 9;

/** In words, the first fault that the Rust library does not check for, and on which it would end the whole process. */
function hazardIn({ normalizer, decoder, model }: Pipeline): string | undefined {
  const tables = flattenSteps(normalizer).filter((step) => step.type === "Precompiled");
  if (!tables.every((step) => isSoundCharsmap(step.precompiled_charsmap))) {
    return "its table of character replacements is damaged";
  }
  if (flattenSteps(decoder).some((step) => step.type === "Strip" && step.stop !== 0)) {
    return "a decoder that strips the ends of tokens is not supported";
  }
  const prefix = String(model.continuing_subword_prefix ?? "");
  const broken = model.merges?.find(
    ([left, right]) => !right.startsWith(prefix) || !Object.hasOwn(model.vocab, left + right.slice(prefix.length)),
  );
  return broken && `the merge ${JSON.stringify(broken)} gives no token of the vocabulary`;
}

/** SentencePiece's table is a 4-byte length, a double-array trie, then UTF-8 strings that the trie points into. */
function isSoundCharsmap(base64: unknown): boolean {
  if (typeof base64 !== "string") return false;
  const bytes = Buffer.from(base64, "base64");
  if (bytes.length < 8 || bytes.toString("base64") !== base64) return false;
  const units = bytes.readUInt32LE(0) / 4;
  if (!Number.isInteger(units) || units === 0 || 4 + 4 * units > bytes.length) return false;
  const strings = bytes.subarray(4 + 4 * units);
  const unitAt = (position: number): number => bytes.readUInt32LE(4 + 4 * position);
  for (let position = 0; position < units; position++) {
    const unit = unitAt(position);
    if (position > 0 && unit & IS_VALUE) continue;
    const children = position ^ ((unit >>> 10) << (unit & HAS_WIDE_OFFSET ? 8 : 0));
    if ((children | 0xff) >= units) return false;
    if (!(unit & HAS_VALUE)) continue;
    const start = unitAt(children) & ~IS_VALUE;
    if (start >= strings.length || (strings[start] & 0xc0) === 0x80) return false;
  }
  return isUtf8(strings);
}
