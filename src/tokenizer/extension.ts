// Gives a base's tokenizer the tokens of a new language, by going on with its own BPE on a sample of the text. The new
// merges come after the old ones and join only what those leave, so each new token is what its own string is cut into.
import { setImmediate as pause } from "node:timers/promises";
import { type Passage, sampleCorpus, type Text, textsInOrder } from "../data/corpus-sample.js";
import { byteCount } from "../data/running-text.js";
import { MEBI } from "../data/text-file.js";
import { VOCABULARY_FILES } from "../huggingface/model-files.js";
import { InputError } from "../support/errors.js";
import { isRecord } from "../support/files.js";
import { mapValues, sum } from "../support/lists.js";
import { type Reporter, silentReporter } from "../support/reporter.js";
import { formatBytes } from "../support/settings.js";
import { jsonIn, SETTINGS_FILE, type TokenizerFiles, withKeys, writeTokenizerFiles } from "./folder.js";
import { fileOfPipeline, type Merge, type Step } from "./pipeline.js";
import { protectionOf } from "./protection.js";
import { Symbols } from "./symbols.js";
import type { Tokenizer } from "./tokenizer.js";
import { BREAK, commonestPairs, type Pair } from "./train.js";

export const MOST_NEW_TOKENS = 32_000;
const [SAMPLE_BYTES, PROTECTED_BYTES] = [32 * MEBI, 32 * MEBI];
const PASSAGE_BYTES = 1024;
/** Text of this size makes at least one passage to learn from and one to hold out. */
export const FEWEST_BYTES = 4 * PASSAGE_BYTES;
const [HELD_OUT_SHARE, HELD_OUT_BYTES] = [0.05, MEBI / 2];
/** A pair rarer than this among the symbols is not worth a row. Forgetting those bounds the memory. */
const RAREST = 2.5e-7;

interface ExtensionOptions {
  /** By language. */
  texts: Record<string, Text>;
  /** Text to be cut as before, besides English and code. */
  protect?: Record<string, Text>;
  most?: number;
  /** Of all the languages together. */
  sampleBytes?: number;
  seed?: number;
  separateLines?: boolean;
  reporter?: Reporter;
}

export interface NewToken {
  id: number;
  /** As the vocabulary spells it, and as it reads. */
  token: string;
  text: string;
  /** The base's ids for it, and the bytes of text in each. */
  pieces: number[];
  lengths: number[];
  /** None for a character that the base spelled in byte tokens. */
  merge?: Merge;
}

interface ExtendedLanguage {
  /** Passages, in the order in which they were drawn. */
  learned: string[];
  heldOut: string[];
  /** Those of `heldOut`, by the number of new tokens. */
  tokens: number[];
  /** The words of `heldOut`, as the tokenizer finds them. No extension gives fewer tokens. */
  leastTokens: number;
  splitsAtMarks: boolean;
}

export interface Extension {
  /** Best first, so that the first so many are an extension too. */
  tokens: NewToken[];
  languages: Record<string, ExtendedLanguage>;
  /** Writes the tokenizer with the first `count` new tokens, in place of any tokenizer in `directory`. */
  saveTo(directory: string, count: number): Promise<void>;
}

export async function learnExtension(base: Tokenizer, options: ExtensionOptions): Promise<Extension> {
  const { texts, most = MOST_NEW_TOKENS, reporter = silentReporter } = options;
  const symbols = new Symbols(base);
  const sampled: [string, ExtendedLanguage][] = [];
  for (const name of Object.keys(texts)) sampled.push([name, await sampleLanguage(name, base, symbols, options)]);
  const languages = sampled.map(([, language]) => language);
  const samples = languages.map(({ heldOut }) => heldOut.join("\n"));
  const protection = await protectionOf(symbols, await protectedPassages(options), samples);

  // Held-out text lies after the rest. It is joined with it, which gives its tokens at every size, but it is not counted.
  const parts = [languages.flatMap(({ learned }) => learned), ...languages.map(({ heldOut }) => heldOut)];
  const { text, ends } = await cutAll(symbols, parts, reporter);
  const learnedTokens = text.subarray(0, ends[0]).reduce((count, symbol) => count + Number(symbol !== BREAK), 0);
  const fewest = Math.max(2, Math.ceil(RAREST * learnedTokens));
  const characters = missingCharacters(symbols, text, ends).filter(({ symbol }) => protection.allowsCharacter(symbol));
  const joinable = new Set(characters.map(({ symbol }) => symbol));
  const { spellings, missing } = symbols;
  const allows = ({ left, right, count }: Pair): boolean =>
    [left, right].every((symbol) => joinable.has(symbol) || !missing.has(symbol)) &&
    !base.vocabulary().has(spellings[left] + spellings[right]) &&
    protection.allowsPair(left, right, count / learnedTokens);

  const tokens: NewToken[] = [];
  const piecesOf = new Map(missing);
  const add = (symbol: number, saved: number[], merge?: Merge): void => {
    if (tokens.length === most) return;
    const [id, pieces] = [base.size + tokens.length, piecesOf.get(symbol) ?? []];
    const lengths = pieces.map((piece) => symbols.bytesOf(piece).length);
    for (const [index, own] of languages.entries()) own.tokens.push(own.tokens[tokens.length] - saved[index + 1]);
    const token = spellings[symbol];
    tokens.push({ id, token, text: symbols.encoder.textOf(token), pieces, lengths, merge });
  };
  // A character saves at least as much as any pair that holds it, so it comes before them.
  const addCharactersSaving = (least: number): void => {
    for (let own = characters.at(-1); own && own.saved[0] >= least; own = characters.at(-1)) {
      add(own.symbol, own.saved);
      characters.pop();
    }
  };
  const progress = reporter.progress("Learning tokens", most);
  for (const { left, right, count, places } of commonestPairs(text, spellings, { counted: ends[0], fewest, allows })) {
    const [joined, before] = [spellings.length - 1, tokens.length];
    const pieces = [left, right].flatMap((symbol) => piecesOf.get(symbol) ?? symbol);
    piecesOf.set(joined, pieces);
    const below = ends.map((end) => places.findLastIndex((place) => place < end) + 1);
    const saved = below.map((own, part) => own - (below[part - 1] ?? 0));
    addCharactersSaving(count);
    add(joined, saved, [spellings[left], spellings[right]]);
    progress.advance(tokens.length - before);
    if (tokens.length === most) break;
    // Ctrl-C acts in the pauses.
    await pause();
  }
  addCharactersSaving(fewest);
  progress.finish();
  return { tokens, languages: Object.fromEntries(sampled), saveTo: saverOf(base, tokens) };
}

async function sampleLanguage(
  name: string,
  base: Tokenizer,
  symbols: Symbols,
  { texts, sampleBytes = SAMPLE_BYTES, seed, separateLines, reporter }: ExtensionOptions,
): Promise<ExtendedLanguage> {
  const bytes = sampleBytes / Object.keys(texts).length;
  const sample = await sampleCorpus(texts[name], { bytes, passageBytes: PASSAGE_BYTES, seed, separateLines, reporter });
  if (sample.passages.length < 2) {
    throw new InputError(
      `The text of ${name} has only ${sample.bytes} bytes, too few to learn tokens from and to test them on. Give a corpus.`,
    );
  }
  const { learned, heldOut, isApart } = holdOut(sample.passages);
  if (!isApart) {
    reporter?.notice(
      `The text of ${name} repeats so often that none can be held out. Other text will save fewer tokens.`,
    );
  }
  let [tokens, leastTokens] = [0, 0];
  for await (const { symbols: cut } of symbols.cut(heldOut)) {
    for (const [at, symbol] of cut.entries()) {
      if (symbol === BREAK) continue;
      tokens += symbols.missing.get(symbol)?.length ?? 1;
      if (cut[at + 1] === BREAK) leastTokens++;
    }
  }
  const text = heldOut.join(" ").normalize();
  const marked = text.match(/\p{L}\p{M}/gu) ?? [];
  const words = base.assembly.encoder.splitIntoWords(marked.slice(0, 2).join(""));
  const splitsAtMarks = marked.length > text.length / 50 && words.length > 1;
  if (splitsAtMarks) {
    reporter?.notice(
      `The tokenizer in ${base.directory} splits the words of ${name} at their combining marks, and no token can span a ` +
        `split. However many are added, the text will keep at least ${Math.floor((100 * leastTokens) / tokens)}% of its tokens. ` +
        "A base that keeps marks within words, as Gemma and Qwen3.5 do, has no such limit.",
    );
  }
  return { learned, heldOut, tokens: [tokens], leastTokens, splitsAtMarks };
}

/** The first passages are held out, and their copies are not learned from, unless that would leave too little. */
function holdOut(passages: Passage[]): { learned: string[]; heldOut: string[]; isApart: boolean } {
  const textsOf = (some: Passage[]): string[] => some.map(({ text }) => text);
  const share = Math.min(HELD_OUT_SHARE, HELD_OUT_BYTES / byteCount(textsOf(passages)));
  const count = Math.ceil(share * passages.length);
  const [held, rest] = [passages.slice(0, count), passages.slice(count)];
  const places = new Map(held.flatMap(({ lines }) => lines.map(({ digest, index }) => [digest, index])));
  // A long line runs through several passages, in one place.
  const isCopy = ({ digest, index }: Passage["lines"][number]): boolean => (places.get(digest) ?? index) !== index;
  const others = rest.filter(({ lines }) => 2 * lines.filter(isCopy).length <= lines.length);
  const isApart = 2 * others.length >= rest.length;
  return { learned: textsOf(isApart ? others : rest), heldOut: textsOf(held), isApart };
}

async function protectedPassages({ protect = {}, seed, reporter }: ExtensionOptions): Promise<string[]> {
  const passages: string[][] = [];
  for (const [name, text] of Object.entries(protect)) {
    const sample = await sampleCorpus(text, { bytes: PROTECTED_BYTES, passageBytes: 2 ** 16, seed, reporter });
    if (!sample.isWhole) {
      reporter?.notice(
        `Of the protected text of ${name}, ${formatBytes(PROTECTED_BYTES)} from all through it are used.`,
      );
    }
    const own = textsInOrder(sample.passages);
    // A passage may end within a word, or before a space that belongs to the next.
    const seams = own
      .slice(1)
      .flatMap((next, at) => ["", " "].map((gap) => own[at].slice(-256) + gap + next.slice(0, 256)));
    passages.push(own, seams);
  }
  return passages.flat();
}

/** The symbols of all the parts in one array, and where each part ends. */
async function cutAll(
  symbols: Symbols,
  parts: string[][],
  reporter: Reporter,
): Promise<{ text: Int32Array; ends: number[] }> {
  const progress = reporter.progress("Tokenizing the sample", sum(parts.map(({ length }) => length)));
  // Room that is never written takes no memory, so this is more than most text needs.
  let text = new Int32Array(2 * sum(parts.map(byteCount)));
  let length = 0;
  const ends: number[] = [];
  for (const part of parts) {
    for await (const { symbols: cut, texts } of symbols.cut(part)) {
      if (length + cut.length > text.length) {
        const full = text;
        text = new Int32Array(2 * (length + cut.length));
        text.set(full);
      }
      text.set(cut, length);
      length += cut.length;
      progress.advance(texts);
    }
    ends.push(length);
  }
  progress.finish();
  return { text: text.subarray(0, length), ends };
}

/** With the tokens that each would save in each part of the text. The best is last. */
function missingCharacters(
  { missing }: Symbols,
  text: Int32Array,
  ends: number[],
): { symbol: number; saved: number[] }[] {
  const saved = new Map([...missing.keys()].map((symbol) => [symbol, ends.map(() => 0)]));
  for (let [at, part] = [0, 0]; at < text.length && missing.size > 0; at++) {
    while (at >= ends[part]) part++;
    const own = saved.get(text[at]);
    if (own) own[part] += (missing.get(text[at]) as number[]).length - 1;
  }
  return [...saved].map(([symbol, own]) => ({ symbol, saved: own })).sort((a, b) => a.saved[0] - b.saved[0]);
}

/** Made apart from the learning, so that it holds on to none of that memory. */
function saverOf(base: Tokenizer, tokens: NewToken[]): Extension["saveTo"] {
  return (directory, count) => writeTokenizerFiles(extendedFiles(base, tokens.slice(0, count)), directory);
}

/** A base's tokenizer.json changes only in its vocabulary and merges, so that each reader of it cuts old text as it did. */
function extendedFiles(base: Tokenizer, tokens: NewToken[]): TokenizerFiles {
  const { assembly } = base;
  let files = assembly.files.has("tokenizer.json") ? assembly.files : withTokenizerJson(base);
  // A token that is listed but has no row, as in Gemma 3's text models, must not lay claim to a new token's id.
  const { added_tokens_decoder: listed } = jsonIn(files, SETTINGS_FILE);
  if (isRecord(listed)) {
    const added_tokens_decoder = Object.fromEntries(Object.entries(listed).filter(([id]) => Number(id) < base.size));
    files = withKeys(files, SETTINGS_FILE, { added_tokens_decoder });
  }
  const stale = [...VOCABULARY_FILES, ...(isRecord(listed) ? ["added_tokens.json"] : [])];
  const file = jsonIn(files, "tokenizer.json");
  const model = isRecord(file.model) ? file.model : {};
  const { added_tokens, model: used } = assembly.encoder.pipeline;
  // The Rust library numbers an added token that the vocabulary lacks from the vocabulary's end, whatever the file says.
  const vocab = Object.fromEntries([...base.vocabulary(), ...tokens.map(({ token, id }) => [token, id])]);
  const merges = [...(used.merges ?? []), ...tokens.flatMap(({ merge }) => (merge ? [merge] : []))];
  const extended = JSON.stringify({ ...file, added_tokens, model: { ...model, vocab, merges } });
  const kept = [...files].filter(([name]) => !stale.includes(name));
  return new Map([...kept, ["tokenizer.json", Buffer.from(extended)]]);
}

/** For a base that has none. What the other formats leave to the class or to tokenizer.model is written out. */
function withTokenizerJson({ assembly, token }: Tokenizer): TokenizerFiles {
  const { pipeline } = assembly.encoder;
  const around = (ids: number[], type_id: number): Step[] =>
    ids.map((id) => ({ SpecialToken: { id: token(id), type_id } }));
  const template = (id: string, type_id: number): Step[] => [
    ...around(assembly.before, type_id),
    { Sequence: { id, type_id } },
    ...around(assembly.after, type_id),
  ];
  const used = [...assembly.before, ...assembly.after].map((id) => ({ id: token(id), ids: [id], tokens: [token(id)] }));
  const post_processor = {
    type: "TemplateProcessing",
    single: template("A", 0),
    pair: [...template("A", 0), ...template("B", 1)],
    special_tokens: Object.fromEntries(used.map((token) => [token.id, token])),
  };
  const file = fileOfPipeline({ ...pipeline, post_processor });
  const { roles, extras } = assembly.named;
  const settings = {
    ...mapValues(roles, (token) => token?.content ?? null),
    ...(extras.length > 0 && { additional_special_tokens: extras.map(({ content }) => content) }),
    added_tokens_decoder: Object.fromEntries(pipeline.added_tokens.map(({ id, ...token }) => [id, token])),
  };
  return new Map(withKeys(assembly.files, SETTINGS_FILE, settings)).set("tokenizer.json", Buffer.from(file));
}
