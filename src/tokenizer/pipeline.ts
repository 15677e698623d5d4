// The contents of tokenizer.json. Every other format is converted to it, and Hugging Face's Rust library runs it.
import { z } from "zod";
import { InputError } from "../support/errors.js";
import { digestOf, isCount, isRecord, parseWith } from "../support/files.js";

const MAX_TOKENS = 2 ** 21;
const DIGEST_VERSION = 1;

/** A normalizer, pre-tokenizer, post-processor or decoder. */
export type Step = Record<string, unknown>;
export type Merge = [string, string];

export const tokenIdSchema = z.int().min(0).lt(MAX_TOKENS);

/** Checked in one pass, since a schema for each of 250,000 entries is slow. */
export const vocabularySchema = z.custom<Record<string, number>>(
  (value) => isRecord(value) && Object.values(value).every((id) => isCount(id) && id < MAX_TOKENS),
  `expected tokens with ids from 0 to ${MAX_TOKENS - 1}`,
);

export const addedTokenSchema = z
  .object({
    content: z.string(),
    single_word: z.boolean().default(false),
    lstrip: z.boolean().default(false),
    rstrip: z.boolean().default(false),
    normalized: z.boolean().optional(),
    special: z.boolean().default(false),
    id: tokenIdSchema.optional(),
  })
  .transform((token) => ({ ...token, normalized: token.normalized ?? !token.special }));
export type AddedToken = z.output<typeof addedTokenSchema>;

export const byTokenId = (a: AddedToken, b: AddedToken): number => (a.id ?? 0) - (b.id ?? 0);

const stepSchema = z.record(z.string(), z.unknown()).nullable().default(null);
const pairSchema = z.tuple([z.string(), z.string()]);
const mergeSchema = z.union([
  pairSchema,
  z
    .string()
    .transform((merge) => merge.split(" "))
    .pipe(pairSchema),
]);

/** Padding and truncation are left out on purpose. */
export const pipelineSchema = z.object({
  added_tokens: z.array(addedTokenSchema).default([]),
  normalizer: stepSchema,
  pre_tokenizer: stepSchema,
  post_processor: stepSchema,
  decoder: stepSchema,
  model: z.looseObject({
    vocab: z.union([vocabularySchema, z.array(z.tuple([z.string(), z.number()])).max(MAX_TOKENS)]),
    merges: z.array(mergeSchema).optional(),
  }),
});
export type Pipeline = z.output<typeof pipelineSchema>;

export interface VocabularyFile {
  path: string;
  /** What the file describes, before any class rebuilds it. */
  pipeline: Pipeline;
  /** The special tokens that the file itself names. */
  roles?: Record<string, string>;
  /** Whether the added tokens of `pipeline` are found before normalizing, whatever the settings say. */
  matchesAddedTokensRaw?: boolean;
  /** How many BPE pieces share the score 0, as appended ones do. */
  unrankedPieces?: number;
  /** What a class takes from the file, where that is not `pipeline`. */
  forClass?(): Pipeline;
}

export function parseFile<Value>(schema: z.ZodType<Value>, content: unknown, path: string): Value {
  return parseWith(schema, content, path, "Copy it again, or save the tokenizer again.");
}

/** The model's tokens, without added ones, in order of id. */
export function modelTokens({ model: { vocab } }: Pipeline): [string, number][] {
  if (Array.isArray(vocab)) return vocab.map(([token], id) => [token, id]);
  return Object.entries(vocab).sort((a, b) => a[1] - b[1]);
}

/** The steps in running order, with sequences unpacked. */
export function flattenSteps(step: Step | null): Step[] {
  if (step === null) return [];
  if (step.type !== "Sequence") return [step];
  return (Object.values(step).find(Array.isArray) ?? []).filter(isRecord).flatMap(flattenSteps);
}

export function isByteLevel(pipeline: Pipeline): boolean {
  return [pipeline.pre_tokenizer, pipeline.decoder].flatMap(flattenSteps).some((step) => step.type === "ByteLevel");
}

export function replaceStep(text: string, content: string): Step {
  return { type: "Replace", pattern: { String: text }, content };
}

export function metaspaceStep(scheme: "always" | "first" | "never"): Step {
  return { type: "Metaspace", replacement: "▁", prepend_scheme: scheme, split: false };
}

export function pieceDecoder(stripsPrefix: boolean): Step {
  const strip = stripsPrefix ? [{ type: "Strip", content: " ", start: 1, stop: 0 }] : [];
  return { type: "Sequence", decoders: [replaceStep("▁", " "), { type: "ByteFallback" }, { type: "Fuse" }, ...strip] };
}

/** Versions of the tokenizers library write the same pipeline in different ways; this sees through that. */
export function digestOfPipeline(pipeline: Pipeline): string {
  const { vocab, merges, type: _type, dropout: _dropout, ...options } = pipeline.model;
  const setOptions = Object.entries(options).filter(([, value]) => value !== null && value !== false && value !== "");
  return digestOf([
    DIGEST_VERSION,
    // Saving again can change the last digit of a score.
    Array.isArray(vocab) ? vocab.map(([token, score]) => [token, Math.fround(score)]) : modelTokens(pipeline),
    merges ?? null,
    sortKeys(Object.fromEntries(setOptions)),
    // What happens to text before the model sees it.
    [
      [pipeline.normalizer, pipeline.pre_tokenizer].map((step) => flattenSteps(step).map(withDefaults).map(sortKeys)),
      pipeline.added_tokens
        .toSorted(byTokenId)
        .map((token) => [token.id, token.content, token.single_word, token.lstrip, token.rstrip, token.normalized]),
    ],
  ]);
}

/** As tokenizer.json. */
export function fileOfPipeline(pipeline: Pipeline): string {
  return JSON.stringify({ version: "1.0", truncation: null, padding: null, ...pipeline });
}

function withDefaults(step: Step): Step {
  if (step.type === "ByteLevel") return { use_regex: true, ...step, trim_offsets: true };
  if (step.type !== "Metaspace") return step;
  const { add_prefix_space: addsSpace, str_rep: _replacement, ...rest } = step;
  return { split: true, prepend_scheme: addsSpace === false ? "never" : "always", ...rest };
}

function sortKeys(value: unknown): unknown {
  if (!isRecord(value)) return value;
  return Object.keys(value)
    .sort()
    .map((key) => [key, sortKeys(value[key])]);
}

/** The special tokens around a text. They are added outside the Rust library, so that a prompt can have BOS without EOS. */
export interface PrefixAndSuffix {
  before: number[];
  after: number[];
}

const markSchema = z.tuple([z.string(), tokenIdSchema]);
const templateSchema = z.object({
  type: z.literal("TemplateProcessing"),
  single: z.array(
    z.union([z.object({ SpecialToken: z.object({ id: z.string() }) }), z.object({ Sequence: z.object() })]),
  ),
  special_tokens: z.record(z.string(), z.object({ ids: z.array(tokenIdSchema) })),
});
const processorSchema = z.discriminatedUnion("type", [
  z.object({ type: z.literal("ByteLevel") }),
  z.object({ type: z.literal(["BertProcessing", "RobertaProcessing"]), cls: markSchema, sep: markSchema }),
  templateSchema,
]);

export function prefixAndSuffixOf(postProcessor: Step | null, size: number, path: string): PrefixAndSuffix {
  const place = `"post_processor" in ${path}`;
  const all: PrefixAndSuffix = { before: [], after: [] };
  for (const step of flattenSteps(postProcessor)) {
    const processor = parseFile(processorSchema, step, place);
    if (processor.type === "ByteLevel") continue;
    const { before, after } =
      processor.type === "TemplateProcessing"
        ? fillTemplate(processor, place)
        : { before: [processor.cls[1]], after: [processor.sep[1]] };
    [all.before, all.after] = [before.concat(all.before), all.after.concat(after)];
  }
  const outside = [...all.before, ...all.after].find((id) => id >= size);
  if (outside !== undefined) {
    throw new InputError(`${place} adds id ${outside} to each text, but there are only ${size} tokens. Mend it.`);
  }
  return all;
}

function fillTemplate(
  { single, special_tokens: tokens }: z.output<typeof templateSchema>,
  place: string,
): PrefixAndSuffix {
  const idsOf = (part: (typeof single)[number]): number[] => {
    if (!("SpecialToken" in part)) throw new InputError(`${place} must hold the text exactly once. Mend it.`);
    const { id } = part.SpecialToken;
    if (!Object.hasOwn(tokens, id)) throw new InputError(`${place} adds ${id} but gives it no id. Mend it.`);
    return tokens[id].ids;
  };
  const text = single.findIndex((part) => "Sequence" in part);
  if (text < 0) throw new InputError(`${place} leaves out the text. Mend it.`);
  return { before: single.slice(0, text).flatMap(idsOf), after: single.slice(text + 1).flatMap(idsOf) };
}
