// Versions of the tokenizers library write the same pipeline in different ways; the digest sees through that.
import { digestOf, isRecord } from "../support/files.js";
import { flattenSteps, modelTokens, type Pipeline, type Step } from "./pipeline.js";

const FORMAT_VERSION = 1;

export function digestOfPipeline(pipeline: Pipeline): string {
  const { vocab, merges, type: _type, dropout: _dropout, ...options } = pipeline.model;
  const setOptions = Object.entries(options).filter(([, value]) => value !== null && value !== false && value !== "");
  return digestOf([
    FORMAT_VERSION,
    // Saving again can change the last digit of a score.
    Array.isArray(vocab) ? vocab.map(([token, score]) => [token, Math.fround(score)]) : modelTokens(pipeline),
    merges ?? null,
    sortKeys(Object.fromEntries(setOptions)),
    rulesOf(pipeline),
  ]);
}

/** What happens to text before the model sees it. */
function rulesOf(pipeline: Pipeline): unknown {
  return [
    [pipeline.normalizer, pipeline.pre_tokenizer].map((step) => flattenSteps(step).map(withDefaults).map(sortKeys)),
    pipeline.added_tokens
      .toSorted((a, b) => (a.id ?? 0) - (b.id ?? 0))
      .map((token) => [token.id, token.content, token.single_word, token.lstrip, token.rstrip, token.normalized]),
  ];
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
