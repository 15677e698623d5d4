// A model's tokenizer: found beside it or borrowed from its base, and checked against its embeddings.
import { dirname, join, resolve } from "node:path";
import { InputError } from "../support/errors.js";
import { digestOf, isCount, isRecord, kindOfPath, readJsonIfPresent } from "../support/files.js";
import { cached } from "../support/lists.js";
import type { Reporter } from "../support/reporter.js";
import { type Assembly, assemble, type ModelHints } from "./assemble.js";
import { IMPOSING_TYPES } from "./classes.js";
import {
  digestOfFiles,
  holdsTokenizer,
  readTokenizerFiles,
  type TokenizerFiles,
  writeTokenizerFiles,
} from "./folder.js";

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
  /** The token as it reads: " the" for `Ġthe` or `▁the`. Added tokens stay as they are spelled. */
  text(id: number): string;
  /** Writes the files as they were read, in place of any tokenizer in `directory`. */
  saveTo(directory: string): Promise<void>;
  assembly: Assembly;
}

interface TokenizerOptions {
  /** The base model's tokenizer, for a checkpoint that was saved without one. */
  fallback?: Tokenizer;
  embeddingRows?: number;
  /** Such a model was made for its tokenizer, however many rows it has to spare. */
  isFromScratch?: boolean;
  /** The model's config.json; by default, the one in the folder. */
  config?: Record<string, unknown>;
  /** Overrides the tokenizer's own choice, for prompts and sentences alike. */
  addBos?: boolean;
  reporter?: Reporter;
}

const KEPT_ASSEMBLIES = 8;
/** Models round their embeddings up, by this many rows at most or to a multiple of the second number. */
const [MAX_SPARE_ROWS, LARGEST_ROUNDING] = [1024, 4096];
/** In config.json, the user's word that no token was trained in the rows that the tokenizer lacks. */
const PADDING_KEY = "spare_rows_are_padding";

const assemblies = new Map<string, Promise<Assembly>>();
const rowsOfItsModel = new WeakMap<Tokenizer, number>();

/** Looks in the folder, then in its parent, then takes `fallback`. */
export async function loadTokenizer(directory: string, options: TokenizerOptions = {}): Promise<Tokenizer> {
  if ((await kindOfPath(directory)) !== "folder") throw new InputError(`There is no such folder: ${directory}.`);
  const config = options.config ?? (await readJsonIfPresent(join(directory, "config.json")));
  if (await holdsTokenizer(directory)) return openTokenizer(directory, config, options);

  const parent = dirname(resolve(directory));
  if (await holdsTokenizer(parent)) {
    options.reporter?.notice(`A checkpoint without a tokenizer uses the one in its parent folder, ${parent}.`);
    return openTokenizer(parent, config, options);
  }
  const { fallback, addBos } = options;
  if (!fallback) {
    throw new InputError(
      `There is no tokenizer in ${directory} or its parent folder. Copy there the model's tokenizer.json, its ` +
        "tokenizer.model, or its vocab.json and merges.txt, with tokenizer_config.json.",
    );
  }
  checkFallbackFits(fallback, directory, options.embeddingRows);
  options.reporter?.notice(`A checkpoint without a tokenizer uses the base model's, from ${fallback.directory}.`);
  return (addBos ?? fallback.addsBos) === fallback.addsBos
    ? fallback
    : openTokenizer(fallback.directory, config, options);
}

/** Callers give the config of a text model, whereas transformers sees its wrapper's, which may impose a class. */
async function wrapperTypeIn(directory: string, modelType: string | undefined): Promise<string | undefined> {
  const wrapperType = modelType?.match(/^(.+)_text$/)?.[1];
  if (!IMPOSING_TYPES.has(wrapperType)) return undefined;
  return (await readJsonIfPresent(join(directory, "config.json"))).model_type === wrapperType ? wrapperType : undefined;
}

/** More rows than the base has are the sign of an extended vocabulary, whose tokens the base's would never use. */
function checkFallbackFits(fallback: Tokenizer, directory: string, rows: number | undefined): void {
  const baseRows = rowsOfItsModel.get(fallback);
  if (rows === undefined || (rows >= fallback.size && rows <= (baseRows ?? fallback.size + MAX_SPARE_ROWS))) return;
  throw new InputError(
    `${directory} has no tokenizer, and the base model's does not fit: it has ${fallback.size} tokens` +
      `${baseRows === undefined ? "" : ` for ${baseRows} embedding rows`}, and this checkpoint has ${rows} rows. ` +
      "Copy the tokenizer that it was trained with into its folder.",
  );
}

/** Whether a model has rows for tokens that its tokenizer lacks. `baseRows` are those of a base with as many tokens. */
function hasLostTokens(size: number, rows: number, baseRows: number | undefined): boolean {
  const roundedUp = (count: number, multiple: number): number => Math.ceil(count / multiple) * multiple;
  if (baseRows === undefined) return rows > size + MAX_SPARE_ROWS && rows !== roundedUp(size, LARGEST_ROUNDING);
  return rows > baseRows && ![8, 16, 32, 64, 128].some((multiple) => rows === roundedUp(baseRows, multiple));
}

async function openTokenizer(
  directory: string,
  config: Record<string, unknown>,
  { addBos, embeddingRows, fallback, isFromScratch, reporter }: TokenizerOptions,
): Promise<Tokenizer> {
  const text = (value: unknown): string | undefined => (typeof value === "string" ? value : undefined);
  const modelType = text(config.model_type);
  const wrapperType = await wrapperTypeIn(directory, modelType);
  const hints = { modelType, wrapperType, tokenizerClass: text(config.tokenizer_class) };
  const assembly = await assembleOnce(directory, await readTokenizerFiles(directory), hints);
  const { encoder, size, vocabulary, after } = assembly;
  if (embeddingRows !== undefined && size > embeddingRows) {
    throw new InputError(
      `The tokenizer in ${directory} has ${size} tokens, but the model has only ${embeddingRows} embedding rows. ` +
        "Use the tokenizer that the model was trained with, or save the model after resizing its embeddings.",
    );
  }
  const baseRows = fallback && size === fallback.size ? rowsOfItsModel.get(fallback) : undefined;
  if (embeddingRows !== undefined && !isFromScratch && config[PADDING_KEY] !== true) {
    const hasUnusedPieces = assembly.pieces > size && assembly.pieces <= embeddingRows;
    if (hasUnusedPieces || hasLostTokens(size, embeddingRows, baseRows)) {
      const wayOut = hasUnusedPieces
        ? `Its tokenizer.model has ${assembly.pieces} pieces: remove the older tokenizer.json, which hides them.`
        : "Training has probably added tokens: copy the tokenizer that it used into the model's folder.";
      throw new InputError(
        `The tokenizer in ${directory} has ${size} tokens, but its model has ${embeddingRows} embedding rows` +
          `${baseRows ? `, and the base ${baseRows}` : ""}. ${wayOut} If no token was trained in the other rows, put ` +
          `"${PADDING_KEY}": true beside vocab_size in the model's config.json.`,
      );
    }
  }
  for (const notice of assembly.notices) reporter?.notice(notice);

  // Trainers rewrite these ids in config.json, so they count only where the tokenizer leaves a gap.
  const configBos = addBos || assembly.eosId === undefined ? idInConfig(config, "bos_token_id", size) : null;
  const bosId = assembly.before.at(0) ?? assembly.bosId ?? configBos;
  const eosId = assembly.eosId ?? idInConfig(config, "eos_token_id", size);
  const addsBos = addBos ?? assembly.before.length > 0;
  if (addsBos && bosId === null) {
    throw new InputError(
      `BOS was asked for, but the tokenizer in ${directory} has none. Leave the option out, or name a "bos_token" in ` +
        "tokenizer_config.json.",
    );
  }
  const before = addsBos && bosId !== null ? [bosId, ...assembly.before.filter((id) => id !== bosId)] : [];
  const { unk_id: unknownId, unk_token: unknownToken } = encoder.pipeline.model;

  const tokenizer: Tokenizer = {
    directory,
    digest: digestOf([assembly.digest, before, after, bosId, eosId]),
    size,
    addedWords: encoder.pipeline.added_tokens.flatMap(({ id, special }) => (special ? [] : (id ?? []))),
    bosId,
    eosId,
    unknownId: typeof unknownId === "number" ? unknownId : vocabulary.get(text(unknownToken) ?? ""),
    addsBos,
    async encode(texts, mode, most) {
      const spelled = assembly.splitTokens.find((token) => texts.some((text) => text.includes(token)));
      if (spelled) {
        throw new InputError(
          `The text holds ${spelled}, which the tokenizer in ${directory} would split, since it sets split_special_tokens. ` +
            "That is not supported: take the token out of the text, or the setting out of tokenizer_config.json.",
        );
      }
      if (isDecomposed(texts) && !(await composes(encoder))) {
        reporter?.notice(
          "Some of the text has decomposed accents (NFD), which this tokenizer does not join, so it gives other tokens " +
            'than for the usual form. Unless the model was trained so, convert the text to NFC, as "uconv -x nfc" does.',
        );
      }
      const encoded = await encoder.encode(texts, most);
      if (mode === "plain") return encoded;
      return encoded.map((ids) =>
        before.concat(addsBos && ids[0] === bosId ? ids.slice(1) : ids, mode === "sentence" ? after : []),
      );
    },
    decode: (ids, { skipSpecial = false } = {}) => encoder.decode(ids, skipSpecial),
    vocabulary: () => vocabulary,
    token: (id) => encoder.tokenOf(id) ?? `<row ${id}>`,
    text: (id) =>
      encoder.pipeline.added_tokens.find((own) => own.id === id)?.content ?? encoder.textOf(tokenizer.token(id)),
    async saveTo(destination) {
      if (resolve(destination) !== resolve(directory)) await writeTokenizerFiles(assembly.files, destination);
    },
    assembly,
  };
  if (embeddingRows !== undefined) rowsOfItsModel.set(tokenizer, embeddingRows);
  return tokenizer;
}

/** Judged on the start of the texts: over one character in two hundred would join with the one before. */
function isDecomposed(texts: readonly string[]): boolean {
  const start = texts
    .slice(0, 32)
    .map((text) => text.slice(0, 512))
    .join(" ");
  return start.length - start.normalize("NFC").length > Math.max(2, start.length / 200);
}

async function composes(encoder: Assembly["encoder"]): Promise<boolean> {
  return new Set((await encoder.encode(["caf\u00e9", "cafe\u0301"])).map(String)).size === 1;
}

function assembleOnce(directory: string, files: TokenizerFiles, hints: ModelHints): Promise<Assembly> {
  const key = digestOf([digestOfFiles(files), hints]);
  const assembly = cached(assemblies, key, () => assemble(directory, files, hints));
  assembly.catch(() => assemblies.delete(key));
  for (const old of [...assemblies.keys()].slice(0, -KEPT_ASSEMBLIES)) assemblies.delete(old);
  return assembly;
}

/** Chat models list several EOS ids; the first ends plain text. */
function idInConfig(config: Record<string, unknown>, key: string, size: number): number | null {
  const [id] = [config[key] ?? (isRecord(config.text_config) ? config.text_config[key] : null)].flat();
  return isCount(id) && id < size ? id : null;
}

// Where published vocabularies end. Tokens past that point were added by someone, and so may have untrained rows. The
// weights cannot tell that, since good ways of starting a row make it look like a trained one.

/** Each size with its last token. */
const ENDS: [size: number, last: string][] = [
  [32_000, "给"], // Llama 2
  [32_011, "<|user|>"], // Phi-3
  [32_000, "梦"], // Mistral and Mixtral
  [32_768, "梦"],
  [49_152, "ectable"], // SmolLM2
  [50_257, "<|endoftext|>"], // GPT-2
  [50_277, "  "], // GPT-NeoX
  [100_278, "<|pad|>"], // OLMo 2
  [128_256, "<|reserved_special_token_250|>"], // Llama 3
  [128_256, "<|reserved_special_token_247|>"], // Llama 3.1 and SmolLM3
  [151_646, "<|im_end|>"], // Qwen2
  [151_665, "<|file_sep|>"], // Qwen2.5
  [151_669, "</think>"], // Qwen3
  [248_070, "</think>"], // Qwen3.5
  [248_077, "<|audio_pad|>"],
  [256_000, "<unused99>"], // Gemma 2
  [262_144, "<unused6241>"], // Gemma 3
  [262_145, "<image_soft_token>"],
  [262_144, "<unused6226>"], // Gemma 4
];

/** The size of the published vocabulary that this one starts with, if it is a known one. */
export function publishedSize(tokenizer: Pick<Tokenizer, "token">): number | undefined {
  return ENDS.findLast(([size, last]) => tokenizer.token(size - 1) === last)?.[0];
}
