// Each family is a small difference from the one decoder. Names are Hugging Face's, without the root prefix.

/** Modules inside a layer. A matrix or norm that a family lacks is left out. */
export interface LayerModules {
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

export interface Family {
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
  norm: "rms" | "rms-plus-one" | "layer";
  gated: boolean;
  /** Whether `q_norm` and `k_norm` exist, and what one of them spans. */
  queryKeyNorm?: "head" | "all-heads";
  /** A fused matrix holds q, k, v of the first head, then of the second, in place of all q, all k, all v. */
  fusedByHead?: boolean;
  /** Matrices are stored [in, out]. */
  transposed?: boolean;
  /** Embeddings are multiplied by the root of their width. */
  scalesEmbeddings?: boolean;
  /** Biases that the family has whatever its config says. */
  biases?: "inputs-of-attention" | "all";
  /** The config keys that transformers reads for this family, beyond those of all families, with its defaults. */
  defaults: Record<string, unknown>;
  /** From the family's own config keys to the common ones. */
  renames?: Record<string, string>;
}

const rotary = { rope_theta: 10_000, hidden_act: "silu", rms_norm_eps: 1e-6, tie_word_embeddings: false };

const llama: Family = {
  root: "model.",
  className: "LlamaForCausalLM",
  embeddings: "embed_tokens",
  layers: "layers",
  finalNorm: "norm",
  head: "lm_head",
  modules: {
    attentionInputs: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    attentionOutput: "self_attn.o_proj",
    ffnInputs: ["mlp.gate_proj", "mlp.up_proj"],
    ffnOutput: "mlp.down_proj",
    beforeAttention: "input_layernorm",
    beforeFfn: "post_attention_layernorm",
  },
  norm: "rms",
  gated: true,
  defaults: { ...rotary, max_position_embeddings: 2048, attention_bias: false, mlp_bias: false },
};

const mistral: Family = {
  ...llama,
  className: "MistralForCausalLM",
  defaults: {
    ...rotary,
    max_position_embeddings: 131_072,
    num_key_value_heads: 8,
    sliding_window: 4096,
    layer_types: null,
  },
};

const qwen2: Family = {
  ...llama,
  className: "Qwen2ForCausalLM",
  biases: "inputs-of-attention",
  defaults: {
    ...rotary,
    max_position_embeddings: 32_768,
    num_key_value_heads: 32,
    use_sliding_window: false,
    sliding_window: 4096,
    max_window_layers: 28,
    layer_types: null,
  },
};

const qwen3: Family = {
  ...llama,
  className: "Qwen3ForCausalLM",
  queryKeyNorm: "head",
  defaults: { ...qwen2.defaults, head_dim: 128, attention_bias: false },
};

const gemma2: Family = {
  ...llama,
  className: "Gemma2ForCausalLM",
  modules: {
    ...llama.modules,
    afterAttention: "post_attention_layernorm",
    beforeFfn: "pre_feedforward_layernorm",
    afterFfn: "post_feedforward_layernorm",
  },
  norm: "rms-plus-one",
  scalesEmbeddings: true,
  renames: { hidden_activation: "hidden_act" },
  defaults: {
    ...rotary,
    hidden_activation: "gelu_pytorch_tanh",
    tie_word_embeddings: true,
    vocab_size: 256_000,
    max_position_embeddings: 8192,
    num_attention_heads: 8,
    num_key_value_heads: 4,
    head_dim: 256,
    attention_bias: false,
    query_pre_attn_scalar: 256,
    sliding_window: 4096,
    layer_types: null,
    final_logit_softcapping: 30,
    attn_logit_softcapping: 50,
    sliding_window_pattern: 2,
  },
};

const gemma3: Family = {
  ...gemma2,
  className: "Gemma3ForCausalLM",
  queryKeyNorm: "head",
  defaults: {
    ...gemma2.defaults,
    vocab_size: 262_208,
    max_position_embeddings: 131_072,
    rope_theta: 1_000_000,
    rope_local_base_freq: 10_000,
    sliding_window_pattern: 6,
    final_logit_softcapping: null,
    // Transformers keeps this key for Gemma 3, but does not apply it.
    attn_logit_softcapping: undefined,
  },
};

const olmo2: Family = {
  ...llama,
  className: "Olmo2ForCausalLM",
  modules: { ...gemma2.modules, beforeAttention: undefined, beforeFfn: undefined },
  queryKeyNorm: "all-heads",
  defaults: { ...rotary, rms_norm_eps: 1e-5, max_position_embeddings: 2048, attention_bias: false },
};

const phi3: Family = {
  ...llama,
  className: "Phi3ForCausalLM",
  modules: { ...llama.modules, attentionInputs: ["self_attn.qkv_proj"], ffnInputs: ["mlp.gate_up_proj"] },
  defaults: {
    ...rotary,
    rms_norm_eps: 1e-5,
    max_position_embeddings: 4096,
    sliding_window: null,
    partial_rotary_factor: 1,
  },
};

const gptNeox: Family = {
  root: "gpt_neox.",
  className: "GPTNeoXForCausalLM",
  embeddings: "embed_in",
  layers: "layers",
  finalNorm: "final_layer_norm",
  head: "embed_out",
  modules: {
    ...llama.modules,
    attentionInputs: ["attention.query_key_value"],
    attentionOutput: "attention.dense",
    ffnInputs: ["mlp.dense_h_to_4h"],
    ffnOutput: "mlp.dense_4h_to_h",
  },
  norm: "layer",
  gated: false,
  fusedByHead: true,
  biases: "all",
  renames: { layer_norm_eps: "rms_norm_eps", rotary_emb_base: "rope_theta", rotary_pct: "partial_rotary_factor" },
  defaults: {
    ...rotary,
    hidden_act: "gelu",
    layer_norm_eps: 1e-5,
    max_position_embeddings: 2048,
    partial_rotary_factor: 0.25,
    attention_bias: true,
    use_parallel_residual: true,
  },
};

const gpt2: Family = {
  root: "transformer.",
  className: "GPT2LMHeadModel",
  embeddings: "wte",
  positions: "wpe",
  layers: "h",
  finalNorm: "ln_f",
  head: "lm_head",
  modules: {
    attentionInputs: ["attn.c_attn"],
    attentionOutput: "attn.c_proj",
    ffnInputs: ["mlp.c_fc"],
    ffnOutput: "mlp.c_proj",
    beforeAttention: "ln_1",
    beforeFfn: "ln_2",
  },
  norm: "layer",
  gated: false,
  transposed: true,
  biases: "all",
  renames: {
    n_embd: "hidden_size",
    n_layer: "num_hidden_layers",
    n_head: "num_attention_heads",
    n_inner: "intermediate_size",
    n_positions: "max_position_embeddings",
    activation_function: "hidden_act",
    layer_norm_epsilon: "rms_norm_eps",
  },
  defaults: {
    vocab_size: 50_257,
    max_position_embeddings: 1024,
    n_inner: null,
    activation_function: "gelu_new",
    layer_norm_epsilon: 1e-5,
    tie_word_embeddings: true,
    scale_attn_weights: true,
    scale_attn_by_inverse_layer_idx: false,
  },
};

/** By `model_type`. */
export const FAMILIES: ReadonlyMap<string, Family> = new Map(
  Object.entries({ llama, mistral, qwen2, qwen3, gemma2, gemma3_text: gemma3, olmo2, phi3, gpt_neox: gptNeox, gpt2 }),
);
