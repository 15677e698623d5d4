// Puts a folder's files together as transformers' AutoTokenizer does, and notes where they contradict each other.
import { join } from "node:path";
import { setImmediate as pause } from "node:timers/promises";
import { InputError } from "../support/errors.js";
import { isRecord } from "../support/files.js";
import { CLASSES, chooseClass, GENERIC_CLASS, type TokenizerClass } from "./classes.js";
import { Encoder } from "./encoder.js";
import { jsonIn, SETTINGS_FILE, type TokenizerFiles, withKeys } from "./folder.js";
import {
  type AddedToken,
  byTokenId,
  digestOfPipeline,
  isByteLevel,
  type Merge,
  modelTokens,
  type Pipeline,
  type PrefixAndSuffix,
  parseFile,
  pipelineSchema,
  prefixAndSuffixOf,
  type VocabularyFile,
  vocabularySchema,
} from "./pipeline.js";
import { parseSentencePiece, readSentencePiece } from "./sentencepiece.js";
import { type Settings, settingsIn, specialToken, tokensWithRoles } from "./settings.js";

/** What config.json says that bears on the choice of class. */
export interface ModelHints {
  modelType?: string;
  /** The type of the multimodal model that holds this text model, if that type decides the class. */
  wrapperType?: string;
  tokenizerClass?: string;
}

export interface Assembly extends PrefixAndSuffix {
  encoder: Encoder;
  digest: string;
  vocabulary: ReadonlyMap<string, number>;
  size: number;
  /** Those of a tokenizer.model that tokenizer.json hides, or 0. */
  pieces: number;
  /** Special tokens that transformers would split where a text spells them. */
  splitTokens: string[];
  bosId?: number;
  eosId?: number;
  /** The special tokens that have a role, and those that have none, wherever they were named. */
  named: Pick<Settings, "roles" | "extras">;
  /** They name the first folder that held these files, so twenty checkpoints repeat one notice and do not raise twenty. */
  notices: string[];
  /** For a copy. They declare the class, if that is needed to give these ids beside the text model alone. */
  files: TokenizerFiles;
}

/** Everyday text, on which two pipelines of the same tokenizer should agree. */
const PROBES = [
  "In 2024, the river's 1,375 bridges weren't repainted (yet).\nWhy not?",
  "Tá na páistí ag súgradh cois farraige.",
  "Gaur goizean liburutegira joan naiz.",
  "今天早上，我们去了图书馆。",
  "Сегодня тепло. आज मौसम अच्छा है। الطقس جميل",
];

export async function assemble(directory: string, files: TokenizerFiles, hints: ModelHints): Promise<Assembly> {
  const notices: string[] = [];
  const settings = settingsIn(files, directory);
  const declared = settings.tokenizer_class ?? hints.tokenizerClass;
  const decidingType = hints.wrapperType ?? hints.modelType;
  const className = chooseClass(declared, decidingType);
  const isImposed = className !== chooseClass(declared, hints.modelType);
  const source = vocabularyIn(files, directory, settings, className);
  // Each step over a large vocabulary takes a good part of a second. Ctrl-C acts in the pauses.
  await pause();
  const hasJson = files.has("tokenizer.json");
  const hasCode = Array.isArray(settings.auto_map) || (isRecord(settings.auto_map) && settings.auto_map.AutoTokenizer);
  // Only tokenizer.json says how text is normalised and split. Beside other files, the class does.
  if (!hasJson && (hasCode || (className !== GENERIC_CLASS && !CLASSES.has(className)))) {
    throw new InputError(
      `The tokenizer in ${directory} has no tokenizer.json, and ${hasCode ? "its Python code (auto_map) is not run" : `its class ${className} is not known here`}, ` +
        "so its ids would be a guess. Save it as tokenizer.json with transformers, or name a class that gives the same " +
        "ids in tokenizer_config.json, without auto_map.",
    );
  }
  if (hasCode) notices.push("comes with Python code (auto_map), which is not run. Its tokenizer.json is followed.");
  const named = usableClass(className, source, notices);
  const pipeline = named ? rebuild(source, named, settings) : source.pipeline;
  const roles = withDefaultRoles(settings, named?.roles ?? source.roles ?? {}, pipeline);
  const added = addedTokens(pipeline, { ...settings, roles }, named).filter(
    // Gemma 3's text models keep the picture token of the larger ones, but have no row for it.
    (token) => hints.modelType !== "gemma3_text" || token.content !== "<image_soft_token>",
  );
  if (!named && source.matchesAddedTokensRaw) for (const token of added) token.normalized = false;
  await pause();
  const encoder = new Encoder({ ...pipeline, added_tokens: added }, source.path);
  await pause();
  const digest = digestOfPipeline(encoder.pipeline);
  await pause();
  const vocabulary = encoder.vocabulary();
  let size = 0;
  for (const id of vocabulary.values()) size = Math.max(size, id + 1);
  if (size === 0) throw new InputError(`${source.path} holds no tokens. Copy it again from the model.`);

  if (named && (await differsFromFile(encoder, digest, source))) {
    const wayOut =
      chooseClass(GENERIC_CLASS, decidingType) === GENERIC_CLASS
        ? `To follow the file, set "tokenizer_class" to "${GENERIC_CLASS}Fast" in tokenizer_config.json.`
        : "Check that the model was trained on these ids.";
    notices.push(
      `is rebuilt as a ${className}, as transformers 5 does, and so gives other ids than its vocabulary file alone. ` +
        wayOut,
    );
  }
  const pieces = hasJson ? piecesIn(files.get("tokenizer.model")) : 0;
  if (pieces > size) {
    notices.push(
      `follows tokenizer.json, which has ${size} tokens, but its tokenizer.model has ${pieces} pieces. If those were ` +
        "added later, remove tokenizer.json.",
    );
  }
  // The first merge of any trained model has the score 0.
  if ((source.unrankedPieces ?? 0) > 1) {
    notices.push(
      "has appended pieces of equal score. Its ids are those of transformers 5; SentencePiece itself splits some " +
        "words differently. Check which of them the model was trained with.",
    );
  }
  const moved = [...source.pipeline.added_tokens, ...settings.numbered].find(
    ({ content, id }) => id !== undefined && (vocabulary.get(content) ?? id) !== id,
  );
  if (moved) {
    notices.push(
      `lists ${JSON.stringify(moved.content)} as id ${moved.id}, but it gets id ${vocabulary.get(moved.content)}, ` +
        "as in transformers. Check that its files come from one model.",
    );
  }
  // Mistral's corrected pattern tells capitals from small letters. A tokenizer saved with the setting already has it.
  if (settings.fix_mistral_regex && !JSON.stringify(pipeline.pre_tokenizer ?? null).includes("p{Lu}")) {
    throw new InputError(
      `The tokenizer in ${directory} sets fix_mistral_regex, but its tokenizer.json lacks the corrected pattern. Load and ` +
        "save it with transformers, which corrects the file, or take the setting out of tokenizer_config.json.",
    );
  }
  const splitTokens = added.flatMap(({ content, special }) =>
    special && settings.split_special_tokens ? content : [],
  );

  const [bosId, eosId] = [roles.bos_token, roles.eos_token].map((token) => vocabulary.get(token?.content ?? ""));
  const asked = {
    before: settings.add_bos_token && bosId !== undefined ? [bosId] : [],
    after: settings.add_eos_token && eosId !== undefined ? [eosId] : [],
  };
  const around = hasJson ? prefixAndSuffixOf(pipeline.post_processor, size, source.path) : asked;
  for (const [key, side] of [["add_bos_token", "before"] as const, ["add_eos_token", "after"] as const]) {
    if (typeof settings[key] !== "boolean" || asked[side].length > 0 === around[side].length > 0) continue;
    notices.push(
      `has ${key}: ${settings[key]} in tokenizer_config.json and the opposite in tokenizer.json. ` +
        "tokenizer.json is followed, as in transformers 5.",
    );
  }
  if (!hasJson && source.roles?.bos_token && typeof settings.add_bos_token !== "boolean") {
    notices.push(
      "does not say whether text starts with BOS, so none is added, as in transformers 5. " +
        'If the model was trained with it, set "add_bos_token": true in tokenizer_config.json.',
    );
  }
  return {
    ...{ encoder, digest, vocabulary, size, pieces, splitTokens },
    ...{ bosId, eosId, named: { roles, extras: settings.extras }, ...around },
    notices: notices.map((notice) => `The tokenizer in ${directory} ${notice}`),
    files: isImposed ? withKeys(files, SETTINGS_FILE, { tokenizer_class: className }) : files,
  };
}

function usableClass(name: string, source: VocabularyFile, notices: string[]): TokenizerClass | undefined {
  const named = CLASSES.get(name);
  const hasMerges = source.forClass !== undefined || source.pipeline.model.merges !== undefined;
  if (named && hasMerges && named.byteLevel === isByteLevel(source.pipeline)) return named;
  // transformers makes this one exception itself.
  const isKnownMislabel = name === "LlamaTokenizer" && isByteLevel(source.pipeline);
  if (name !== GENERIC_CLASS && !isKnownMislabel) {
    const reason = named ? "does not suit its vocabulary" : "is not known here";
    notices.push(`is read as its files stand, since the class ${name} ${reason}. transformers may give other ids.`);
  }
  return undefined;
}

function rebuild(source: VocabularyFile, named: TokenizerClass, settings: Settings): Pipeline {
  const { added_tokens, post_processor, model } = source.forClass?.() ?? source.pipeline;
  return {
    ...named.steps(settings),
    added_tokens,
    post_processor: named.ignoresPostProcessor ? null : post_processor,
    model: { type: "BPE", vocab: model.vocab, merges: model.merges, ...named.modelOptions },
  };
}

async function differsFromFile(encoder: Encoder, digest: string, source: VocabularyFile): Promise<boolean> {
  if (digestOfPipeline(source.pipeline) === digest) return false;
  const stored = source.pipeline.added_tokens.filter((token) => token.id !== undefined);
  const probes = [...PROBES, ...stored.map((token) => token.content)];
  const own = await new Encoder(source.pipeline, source.path).encode(probes);
  return JSON.stringify(own) !== JSON.stringify(await encoder.encode(probes));
}

/** 0 for a file that is not SentencePiece's, as Llama 3's of that name is not. */
function piecesIn(bytes: Buffer | undefined): number {
  try {
    return bytes ? parseSentencePiece(bytes, "").pieces.length : 0;
  } catch {
    return 0;
  }
}

/** The three ways in which a vocabulary is saved, each read into a pipeline. */
function vocabularyIn(files: TokenizerFiles, directory: string, settings: Settings, className: string): VocabularyFile {
  if (files.has("tokenizer.json")) {
    const path = join(directory, "tokenizer.json");
    return { path, pipeline: parseFile(pipelineSchema, jsonIn(files, "tokenizer.json", directory), path) };
  }
  const named = CLASSES.get(className);
  const mergeBytes = files.get("merges.txt");
  const pieces = files.get("tokenizer.model");
  if (pieces && !(mergeBytes && named?.byteLevel)) {
    return readSentencePiece(pieces, join(directory, "tokenizer.model"), settings);
  }
  if (!mergeBytes || !files.has("vocab.json")) {
    const [found, missing] = mergeBytes ? ["merges.txt", "vocab.json"] : ["vocab.json", "merges.txt"];
    throw new InputError(`${directory} has ${found} but no ${missing}. Copy that file, or tokenizer.json, there too.`);
  }
  if (!named?.byteLevel) {
    throw new InputError(
      `vocab.json and merges.txt in ${directory} do not say how text is split into words. Add tokenizer.json, or set ` +
        `"tokenizer_class" in tokenizer_config.json to GPT2Tokenizer, GPTNeoXTokenizer or Qwen2Tokenizer.`,
    );
  }
  const path = join(directory, "vocab.json");
  const vocab = parseFile(vocabularySchema, jsonIn(files, "vocab.json", directory), path);
  const merges: Merge[] = [];
  for (const [index, line] of new TextDecoder().decode(mergeBytes).split(/\r?\n/).entries()) {
    if (line === "" || line.startsWith("#version")) continue;
    const parts = line.split(" ");
    if (parts.length !== 2 || ![...parts, parts.join("")].every((token) => Object.hasOwn(vocab, token))) {
      throw new InputError(
        `Line ${index + 1} of ${join(directory, "merges.txt")} does not join two tokens of vocab.json into a third. ` +
          "Copy both files again from the same model.",
      );
    }
    merges.push([parts[0], parts[1]]);
  }
  if (mergeBytes.length === 0) throw new InputError(`${join(directory, "merges.txt")} has no merges. Copy it again.`);
  const model = { type: "BPE", vocab, merges };
  return { path, pipeline: { ...named.steps(settings), added_tokens: [], post_processor: null, model } };
}

/** A default that is not among the tokens is passed over: the model cannot have a row for it. */
function withDefaultRoles(settings: Settings, defaults: Record<string, string>, pipeline: Pipeline): Settings["roles"] {
  const known = new Set(modelTokens(pipeline).map(([token]) => token));
  for (const token of [...pipeline.added_tokens, ...settings.numbered]) known.add(token.content);
  const usable = Object.entries(defaults).filter(([, token]) => known.has(token));
  return { ...Object.fromEntries(usable.map(([role, token]) => [role, specialToken(token)])), ...settings.roles };
}

/** Gathered from up to four files in transformers' order, which decides the ids of those that the model's vocabulary lacks. */
function addedTokens(pipeline: Pipeline, settings: Settings, named: TokenizerClass | undefined): AddedToken[] {
  const stored = pipeline.added_tokens.filter((token) => token.id !== undefined);
  const numbered = settings.added_tokens_decoder
    ? [...(named ? [] : stored), ...settings.numbered.toSorted(byTokenId)]
    : [...new Map([...settings.numbered, ...stored].map((token) => [token.id, token])).values()].sort(byTokenId);
  const known = new Set(numbered.map((token) => token.content));
  const special = [...tokensWithRoles(settings.roles), ...settings.extras];
  const pieces = settings.listsExtras ? [] : pipeline.added_tokens.filter((token) => token.id === undefined);
  const others = [...special, ...pieces];
  const reset = named?.resetsSpecialTokens ? special.map((token) => specialToken(token.content)) : [];
  const all = [...numbered, ...others.filter((token) => !known.has(token.content)), ...reset];
  // A repeated token keeps its first place and takes its last flags.
  return [...new Map(all.map((token) => [token.content, token])).values()];
}
