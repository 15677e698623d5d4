// Settles the quirks of config.json once: the family, its own key names, its defaults, and keys that we must refuse.
import { z } from "zod";
import { InputError } from "../support/errors.js";
import { isRecord } from "../support/files.js";
import { FAMILIES, type Family } from "./families.js";

export const ACTIVATIONS = {
  silu: "silu",
  swish: "silu",
  relu: "relu",
  gelu: "gelu",
  gelu_new: "gelu-tanh",
  gelu_fast: "gelu-tanh",
  gelu_pytorch_tanh: "gelu-tanh",
} as const;

const size = z
  .int()
  .positive()
  .max(2 ** 31);

const configSchema = z.object({
  vocab_size: size,
  hidden_size: size.max(2 ** 17),
  intermediate_size: size.nullable(),
  num_hidden_layers: size.max(1024),
  num_attention_heads: size,
  num_key_value_heads: size.nullish(),
  head_dim: size.max(2 ** 12).nullish(),
  max_position_embeddings: size,
  hidden_act: z.enum(Object.keys(ACTIVATIONS) as (keyof typeof ACTIVATIONS)[]),
  rms_norm_eps: z.number().nonnegative(),
  tie_word_embeddings: z.boolean(),
  rope_theta: z.number().nullish(),
  rope_scaling: z.record(z.string(), z.unknown()).nullish(),
  rope_parameters: z.record(z.string(), z.unknown()).nullish(),
  original_max_position_embeddings: size.nullish(),
});

/** Keys that only some families read. */
const familySchema = z.object({
  attention_bias: z.boolean().nullish(),
  mlp_bias: z.boolean().nullish(),
  use_parallel_residual: z.boolean().nullish(),
  sliding_window: size.nullish(),
  use_sliding_window: z.boolean().nullish(),
  max_window_layers: z.int().nullish(),
  sliding_window_pattern: size.nullish(),
  layer_types: z.array(z.enum(["full_attention", "sliding_attention"])).nullish(),
  rope_local_base_freq: z.number().nullish(),
  partial_rotary_factor: z.number().nullish(),
  query_pre_attn_scalar: z.number().positive().nullish(),
  final_logit_softcapping: z.number().positive().nullish(),
  attn_logit_softcapping: z.number().positive().nullish(),
  scale_attn_weights: z.boolean().nullish(),
  scale_attn_by_inverse_layer_idx: z.boolean().nullish(),
});

export type Config = z.infer<typeof configSchema> & z.infer<typeof familySchema>;

/** Keys that change the arithmetic, with the value that leaves it alone. Refused unless the family reads them. */
const NEUTRAL_VALUES: Record<string, unknown> = {
  attention_bias: false,
  mlp_bias: false,
  sliding_window: null,
  partial_rotary_factor: 1,
  final_logit_softcapping: null,
  attn_logit_softcapping: null,
  use_bidirectional_attention: false,
  is_causal: true,
  add_cross_attention: false,
  rope_interleaved: false,
  clip_qkv: null,
  alibi: false,
  no_rope_layers: null,
  per_layer_config: null,
  embedding_multiplier: 1,
  residual_multiplier: 1,
  attention_multiplier: null,
  logits_scaling: 1,
  num_local_experts: 0,
  num_experts: 0,
  n_routed_experts: 0,
};

/** The config of the language model alone: Gemma 3 keeps it inside that of a model which also sees images. */
export function textConfigOf(raw: Record<string, unknown>): Record<string, unknown> {
  if (raw.model_type !== "gemma3" || !isRecord(raw.text_config)) return raw;
  return { eos_token_id: raw.eos_token_id, ...raw.text_config, model_type: "gemma3_text" };
}

export function readConfig(raw: Record<string, unknown>, file: string): { family: Family; config: Config } {
  const family = FAMILIES.get(String(raw.model_type));
  if (!family) {
    const experts = Object.keys(raw).some((key) => key.endsWith("_experts")) ? ", a mixture of experts" : "";
    throw new InputError(
      `${file} has model_type ${JSON.stringify(raw.model_type)}${experts}, which is not supported. ` +
        `Use a model of one of these types: ${[...FAMILIES.keys()].join(", ")}.`,
    );
  }
  const reads = (key: string): boolean => family.defaults[key] !== undefined;
  for (const [key, neutral] of Object.entries(NEUTRAL_VALUES)) {
    // Qwen2 has its biases whether or not a config says so.
    const implied = key === "attention_bias" && family.biases !== undefined;
    if (reads(key) || implied || (raw[key] ?? neutral) === neutral) continue;
    throw new InputError(
      `${file} sets ${key} to ${JSON.stringify(raw[key])}, which would change the arithmetic and is not supported for ` +
        `${raw.model_type}. If the model was trained without it, remove the key.`,
    );
  }
  const values = { ...family.defaults, ...raw };
  for (const [own, common] of Object.entries(family.renames ?? {})) {
    if (values[own] !== undefined) values[common] = values[own] ?? raw[common] ?? null;
  }
  const familyValues = Object.fromEntries(Object.entries(values).filter(([key]) => reads(key)));
  return {
    family,
    config: { ...parseSettings(configSchema, values, file), ...parseSettings(familySchema, familyValues, file) },
  };
}

export function parseSettings<Schema extends z.ZodType>(
  schema: Schema,
  values: Record<string, unknown>,
  file: string,
): z.infer<Schema> {
  const parsed = schema.safeParse(values);
  if (parsed.success) return parsed.data;
  const problems = parsed.error.issues.map((issue) => {
    const key = String(issue.path[0]);
    return `${key} is ${JSON.stringify(values[key]) ?? "missing"} (${issue.message})`;
  });
  throw new InputError(`${file} cannot be used: ${problems.join("; ")}. Mend it, or use another model.`);
}
