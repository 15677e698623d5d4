// transformers 5 keeps only the vocabulary and merges of a file, and rebuilds the rest from the tokenizer's class.
import { metaspaceStep, type Pipeline, pieceDecoder, replaceStep, type Step } from "./pipeline.js";
import type { Settings } from "./settings.js";

type Steps = Pick<Pipeline, "normalizer" | "pre_tokenizer" | "decoder">;

export interface TokenizerClass {
  byteLevel: boolean;
  /** The special tokens that apply where no file names one. */
  roles: Record<string, string>;
  steps(settings: Pick<Settings, "add_prefix_space" | "legacy">): Steps;
  modelOptions?: Record<string, unknown>;
  ignoresPostProcessor?: boolean;
  /** Whether named special tokens lose flags such as `lstrip`. */
  resetsSpecialTokens?: boolean;
}

const END_OF_TEXT = "<|endoftext|>";
const QWEN2_PATTERN = String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
/** Combining marks belong to the word, as Hindi and Thai need. */
const QWEN3_5_PATTERN = String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;

function byteLevelStep(addsSpace: boolean | null | undefined, usesRegex = true): Step {
  return { type: "ByteLevel", add_prefix_space: addsSpace ?? false, trim_offsets: true, use_regex: usesRegex };
}

const gpt2: TokenizerClass = {
  byteLevel: true,
  roles: { bos_token: END_OF_TEXT, eos_token: END_OF_TEXT, unk_token: END_OF_TEXT },
  steps: (settings) => ({
    normalizer: null,
    pre_tokenizer: byteLevelStep(settings.add_prefix_space),
    decoder: byteLevelStep(true),
  }),
};

const gptNeoX: TokenizerClass = {
  byteLevel: true,
  roles: { ...gpt2.roles, pad_token: "<|padding|>" },
  steps: (settings) => ({ ...gpt2.steps(settings), normalizer: { type: "NFC" } }),
  ignoresPostProcessor: true,
};

function qwenWith(pattern: string): TokenizerClass {
  return {
    byteLevel: true,
    roles: { eos_token: END_OF_TEXT, unk_token: END_OF_TEXT, pad_token: END_OF_TEXT },
    steps: (settings) => ({
      ...gptNeoX.steps(settings),
      pre_tokenizer: {
        type: "Sequence",
        pretokenizers: [
          { type: "Split", pattern: { Regex: pattern }, behavior: "Isolated", invert: false },
          byteLevelStep(settings.add_prefix_space, false),
        ],
      },
    }),
  };
}

export const qwen2: TokenizerClass = { ...qwenWith(QWEN2_PATTERN), resetsSpecialTokens: true };

const cohere: TokenizerClass = {
  byteLevel: true,
  roles: {
    bos_token: "<BOS_TOKEN>",
    eos_token: "<|END_OF_TURN_TOKEN|>",
    unk_token: "<UNK>",
    sep_token: "<SEP>",
    pad_token: "<PAD>",
    cls_token: "<CLS>",
    mask_token: "<MASK_TOKEN>",
  },
  steps: (settings) => ({
    ...gptNeoX.steps(settings),
    pre_tokenizer: {
      type: "Sequence",
      pretokenizers: [{ type: "Digits", individual_digits: true }, byteLevelStep(settings.add_prefix_space)],
    },
  }),
};

const llama: TokenizerClass = {
  byteLevel: false,
  roles: { bos_token: "<s>", eos_token: "</s>", unk_token: "<unk>" },
  steps: ({ add_prefix_space: addsSpace, legacy }) => ({
    normalizer: null,
    pre_tokenizer: metaspaceStep(addsSpace === false ? "never" : legacy ? "always" : "first"),
    decoder: pieceDecoder(addsSpace !== false),
  }),
  modelOptions: { fuse_unk: true, byte_fallback: true },
};

const gemma: TokenizerClass = {
  byteLevel: false,
  roles: { bos_token: "<bos>", eos_token: "<eos>", unk_token: "<unk>", pad_token: "<pad>", mask_token: "<mask>" },
  steps: () => ({
    normalizer: replaceStep(" ", "▁"),
    pre_tokenizer: { type: "Split", pattern: { String: " " }, behavior: "MergedWithPrevious", invert: false },
    decoder: pieceDecoder(false),
  }),
  modelOptions: { ...llama.modelOptions, unk_token: "<unk>" },
};

export const CLASSES: ReadonlyMap<string, TokenizerClass> = new Map([
  ["GPT2Tokenizer", gpt2],
  ["GPTNeoXTokenizer", gptNeoX],
  ["Qwen2Tokenizer", qwen2],
  ["Qwen3_5Tokenizer", qwenWith(QWEN3_5_PATTERN)],
  ["CohereTokenizer", cohere],
  ["LlamaTokenizer", llama],
  ["GemmaTokenizer", gemma],
]);

/** The class that takes the files as they are. */
export const GENERIC_CLASS = "PreTrainedTokenizer";

/** Apertus, SmolLM3 and Gemma 4 have no class of their own in transformers. */
const MODEL_TYPES_BY_CLASS: Record<string, string[]> = {
  GPT2Tokenizer: ["gpt2", "gpt_neo", "gptj", "opt", "phi", "starcoder2"],
  GPTNeoXTokenizer: ["gpt_neox", "olmo"],
  Qwen2Tokenizer: ["qwen2", "qwen3", "qwen3_moe"],
  Qwen3_5Tokenizer: ["qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text"],
  CohereTokenizer: ["cohere", "cohere2"],
  GemmaTokenizer: ["gemma", "gemma2", "gemma3", "gemma3_text"],
  [GENERIC_CLASS]: [
    "granite",
    "ministral",
    "ministral3",
    "mistral",
    "mistral3",
    "mixtral",
    "olmo2",
    "olmo3",
    "phi3",
    "stablelm",
  ],
};

/** Their class wins over the declared one. transformers leaves `qwen3_5_text` out. */
export const IMPOSING_TYPES: ReadonlySet<string | undefined> = new Set([
  "qwen2",
  "qwen3_5",
  "qwen3_5_moe",
  "qwen3_5_moe_text",
]);

/** The class that `AutoTokenizer` picks, without `Fast`. */
export function chooseClass(declared: string | undefined, modelType: string | undefined): string {
  const registered = Object.keys(MODEL_TYPES_BY_CLASS).find((name) =>
    MODEL_TYPES_BY_CLASS[name].includes(modelType ?? ""),
  );
  if (registered && (!declared || registered === GENERIC_CLASS || IMPOSING_TYPES.has(modelType))) return registered;
  if (!declared || declared === "TokenizersBackend" || declared === "PythonBackend") return GENERIC_CLASS;
  return declared.replace(/Fast$/, "");
}
