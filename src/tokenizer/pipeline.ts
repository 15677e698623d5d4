// The contents of tokenizer.json. Every other format is converted to it, and Hugging Face's Rust library runs it.
import { z } from "zod";
import { InputError } from "../support/errors.js";
import { isRecord } from "../support/files.js";

const MAX_TOKENS = 2 ** 21;

/** A normalizer, pre-tokenizer, post-processor or decoder. */
export type Step = Record<string, unknown>;
export type Merge = [string, string];

export const tokenIdSchema = z.int().min(0).lt(MAX_TOKENS);

/** Checked in one pass, since a schema for each of 250,000 entries is slow. */
export const vocabularySchema = z.custom<Record<string, number>>(
  (value) => isRecord(value) && Object.values(value).every(isTokenId),
  `expected tokens with ids from 0 to ${MAX_TOKENS - 1}`,
);

function isTokenId(id: unknown): boolean {
  return typeof id === "number" && Number.isInteger(id) && id >= 0 && id < MAX_TOKENS;
}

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

export interface Source {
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

export function parseWith<Value>(schema: z.ZodType<Value>, value: unknown, path: string): Value {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  const place = issue.path.length > 0 ? ` at "${issue.path.join(".")}"` : "";
  throw new InputError(`${path} cannot be read${place}: ${issue.message}. Copy it again, or save the tokenizer again.`);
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
