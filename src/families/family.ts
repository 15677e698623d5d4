// All that sets a family apart, and the keys of config.json that bear on the arithmetic. Tensors have Hugging Face's
// names, without the root prefix, and keys have the names that most families give them.
import { z } from "zod";

/** Modules inside a layer. A matrix or norm that a family lacks is left out. */
interface LayerModules {
  /** Queries, keys and values: three matrices, or one that is fused. */
  attentionInputs: [string, string, string] | [string];
  attentionOutput: string;
  /** The gate and the matrix that it multiplies, the two fused, or the one matrix of an FFN without a gate. */
  ffnInputs: [string, string] | [string];
  ffnOutput: string;
  /** Norms on the way into and out of each sublayer. */
  beforeAttention?: string;
  afterAttention?: string;
  beforeFfn?: string;
  afterFfn?: string;
}

/** Names and arithmetic. This is part of an architecture, and so of the key of every stored result. */
export interface FamilyShape {
  /** What transformers puts before every name but the head's. */
  root: string;
  className: string;
  embeddings: string;
  /** Learned positions. Families without them use rotary ones. */
  positions?: string;
  layers: string;
  finalNorm: string;
  head: string;
  modules: LayerModules;
  norm: "rms" | "rms-plus-one" | "layer" | "layer-without-bias";
  gated: boolean;
  /** Whether `q_norm` and `k_norm` exist, and what one of them spans. With `each-head`, every head has its own gains. */
  queryKeyNorm?: "head" | "each-head" | "all-heads";
  /** A fused matrix holds q, k, v of the first head, then of the second, in place of all q, all k, all v. */
  fusedByHead?: boolean;
  /** Matrices are stored [in, out]. */
  transposed?: boolean;
  /** Embeddings are multiplied by the root of their width. */
  scalesEmbeddings?: boolean;
  /** Biases that the family has whatever its config says. */
  biases?: "inputs-of-attention" | "all";
  /** Rotation pairs each dimension of a head with its neighbour, and not with one in the other half. */
  interleavesRope?: boolean;
  /** `q_proj` also gives each head a gate for its result. */
  gatesAttention?: boolean;
  /** Queries grow with their position, by the rotary setting `llama_4_scaling_beta`. */
  growsQueries?: boolean;
  /** Each head's values are normalized, with no gain. */
  normsValues?: boolean;
  /** Each layer's output is multiplied by its `layer_scalar`. */
  scalesLayers?: boolean;
  /** The names in files that hold a tensor for each expert: their FFN's, and those of an expert's three matrices. */
  expertNames?: { ffn: string; gate: string; up: string; down: string };
}

export interface Family extends FamilyShape {
  /** The config keys that transformers reads for this family, beyond those of all families, with its defaults. */
  defaults: Record<string, unknown>;
  /** From the family's own config keys to the common ones. */
  renames?: Record<string, string>;
  /** What the family implies, or works out from its keys. This overrides the config. */
  settle?(config: Config, refuse: (cause: string) => Error): Partial<Config>;
  /** The `model_type` of a model that also sees images, and holds this one in its `text_config`. */
  wrapper?: string;
  /** From such a model's files, AutoModelForCausalLM loads this one alone. */
  leavesWrapper?: boolean;
  /** Another name under which its head may be stored. */
  headAlias?: string;
  /** Its padding token's embedding is drawn and trained like any other. */
  learnsPadding?: boolean;
  /** Matrices of this name start smaller, by the root of twice the depth. */
  startsSmall?: string;
}

export function shapeOf(family: Family): FamilyShape {
  const { defaults, renames, settle, wrapper, leavesWrapper, headAlias, learnsPadding, startsSmall, ...shape } = family;
  return shape;
}

export const ACTIVATIONS = {
  silu: "silu",
  swish: "silu",
  relu: "relu",
  gelu: "gelu",
  gelu_new: "gelu-tanh",
  gelu_fast: "gelu-tanh",
  gelu_pytorch_tanh: "gelu-tanh",
  xielu: "xielu",
} as const;

const size = z
  .int()
  .positive()
  .max(2 ** 31);

const headSize = size.max(2 ** 12);
const layerType = z.enum(["full_attention", "sliding_attention", "linear_attention"]);

export type LayerType = z.infer<typeof layerType>;

export const configSchema = z.object({
  vocab_size: size,
  hidden_size: size.max(2 ** 17),
  intermediate_size: size.nullable(),
  num_hidden_layers: size.max(1024),
  num_attention_heads: size,
  num_key_value_heads: size.nullish(),
  head_dim: headSize.nullish(),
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
export const familySchema = z.object({
  attention_bias: z.boolean().nullish(),
  mlp_bias: z.boolean().nullish(),
  use_parallel_residual: z.boolean().nullish(),
  sliding_window: size.nullish(),
  use_sliding_window: z.boolean().nullish(),
  max_window_layers: z.int().nullish(),
  sliding_window_pattern: size.nullish(),
  layer_types: z.array(layerType).min(1).nullish(),
  rope_local_base_freq: z.number().nullish(),
  partial_rotary_factor: z.number().nullish(),
  query_pre_attn_scalar: z.number().positive().nullish(),
  final_logit_softcapping: z.number().positive().nullish(),
  attn_logit_softcapping: z.number().positive().nullish(),
  scale_attn_weights: z.boolean().nullish(),
  scale_attn_by_inverse_layer_idx: z.boolean().nullish(),
  /** Despite its name, 1 stands for a layer that rotates. */
  no_rope_layers: z.array(z.int()).nullish(),
  no_rope_layer_interval: size.nullish(),
  logit_scale: z.number().positive().nullish(),
  use_qk_norm: z.boolean().nullish(),
  use_bidirectional_attention: z.literal("vision").nullish(),
  vocab_size_per_layer_input: size.nullish(),
  hidden_size_per_layer_input: z
    .int()
    .min(0)
    .max(2 ** 17)
    .nullish(),
  attention_k_eq_v: z.boolean().nullish(),
  num_kv_shared_layers: z.int().min(0).nullish(),
  use_double_wide_mlp: z.boolean().nullish(),
  global_head_dim: headSize.nullish(),
  num_global_key_value_heads: size.nullish(),
  per_layer_config: z
    .record(
      z.string().regex(/^\d+$/),
      z.strictObject({ head_dim: headSize.nullish(), num_key_value_heads: size.nullish() }),
    )
    .nullish(),
  full_attention_interval: size.nullish(),
  linear_conv_kernel_dim: size.max(64).optional(),
  linear_key_head_dim: headSize.optional(),
  linear_value_head_dim: headSize.optional(),
  linear_num_key_heads: size.optional(),
  linear_num_value_heads: size.optional(),
  num_experts: size.max(4096).optional(),
  num_experts_per_tok: size.optional(),
  moe_intermediate_size: size.nullish(),
  shared_expert_intermediate_size: size.optional(),
  norm_topk_prob: z.boolean().nullish(),
  decoder_sparse_step: size.optional(),
  mlp_only_layers: z.array(z.int()).nullish(),
});

export type Config = z.infer<typeof configSchema> & z.infer<typeof familySchema>;

/** Keys that change the arithmetic, with the value that leaves it alone. Refused unless the family reads them. */
export const NEUTRAL_VALUES: Record<string, unknown> = {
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
  enable_moe_block: false,
  num_local_experts: 0,
  num_experts: 0,
  n_routed_experts: 0,
};
