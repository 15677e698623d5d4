// Each family is a small difference from the one decoder.
import { isRecord } from "../support/files.js";
import { range } from "../support/lists.js";
import type { Config, Family, LayerType } from "./family.js";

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
  wrapper: "mistral3",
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
    pad_token_id: 0,
  },
};

const gemma3: Family = {
  ...gemma2,
  className: "Gemma3ForCausalLM",
  wrapper: "gemma3",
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
  defaults: { ...rotary, rms_norm_eps: 1e-5, max_position_embeddings: 2048, attention_bias: false, pad_token_id: 1 },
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
    pad_token_id: 32_000,
  },
};

const gptNeox: Family = {
  root: "gpt_neox.",
  className: "GPTNeoXForCausalLM",
  embeddings: "embed_in",
  layers: "layers",
  finalNorm: "final_layer_norm",
  head: "embed_out",
  // From transformers 5.13 on.
  headAlias: "lm_head",
  learnsPadding: true,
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
  learnsPadding: true,
  startsSmall: "c_proj",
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

/** The config's own, or else full attention in every `period`-th layer and `other` in the rest. */
function layerTypes(config: Config, other: LayerType, period: number): LayerType[] {
  return (
    config.layer_types ?? range(config.num_hidden_layers).map((at) => ((at + 1) % period ? other : "full_attention"))
  );
}

const apertus: Family = {
  ...llama,
  className: "ApertusForCausalLM",
  modules: {
    ...llama.modules,
    ffnInputs: ["mlp.up_proj"],
    beforeAttention: "attention_layernorm",
    beforeFfn: "feedforward_layernorm",
  },
  gated: false,
  queryKeyNorm: "head",
  defaults: {
    ...olmo2.defaults,
    hidden_act: "xielu",
    max_position_embeddings: 65_536,
    pad_token_id: 3,
    rope_theta: 12_000_000,
    rope_parameters: {
      rope_type: "llama3",
      rope_theta: 12_000_000,
      factor: 8,
      original_max_position_embeddings: 8192,
      low_freq_factor: 1,
      high_freq_factor: 4,
    },
  },
};

const olmo3: Family = {
  ...olmo2,
  className: "Olmo3ForCausalLM",
  defaults: { ...olmo2.defaults, rope_theta: 500_000, sliding_window: 4096, layer_types: null },
  settle(config, refuse) {
    if (config.rope_parameters?.rope_type) {
      throw refuse(
        "has one set of rope_parameters, which versions of transformers apply to different layers of OLMo 3",
      );
    }
    // Transformers gives `rope_theta` and `rope_scaling` to the layers of full attention alone.
    return { layer_types: layerTypes(config, "sliding_attention", 4), rope_local_base_freq: 500_000 };
  },
};

const smollm3: Family = {
  ...llama,
  className: "SmolLM3ForCausalLM",
  defaults: {
    ...llama.defaults,
    max_position_embeddings: 32_768,
    num_key_value_heads: 4,
    rope_theta: 2_000_000,
    tie_word_embeddings: true,
    pad_token_id: 128_004,
    use_sliding_window: false,
    sliding_window: null,
    layer_types: null,
    no_rope_layers: null,
    no_rope_layer_interval: 4,
  },
  settle({ num_hidden_layers, no_rope_layers, no_rope_layer_interval, layer_types, use_sliding_window }) {
    const rotates = no_rope_layers ?? range(num_hidden_layers).map((at) => (at + 1) % (no_rope_layer_interval ?? 4));
    const implied = range(num_hidden_layers).map((at) =>
      use_sliding_window && !rotates[at] ? "sliding_attention" : "full_attention",
    );
    return { no_rope_layers: rotates, layer_types: layer_types ?? implied, use_sliding_window: true };
  },
};

const cohere: Family = {
  ...llama,
  className: "CohereForCausalLM",
  modules: { ...llama.modules, beforeFfn: llama.modules.beforeAttention },
  norm: "layer-without-bias",
  interleavesRope: true,
  renames: { layer_norm_eps: "rms_norm_eps" },
  defaults: {
    ...rotary,
    layer_norm_eps: 1e-5,
    max_position_embeddings: 8192,
    rope_theta: 500_000,
    tie_word_embeddings: true,
    attention_bias: false,
    pad_token_id: 0,
    logit_scale: 0.0625,
    use_qk_norm: false,
  },
  settle: () => ({ use_parallel_residual: true }),
};

const cohere2: Family = {
  ...cohere,
  className: "Cohere2ForCausalLM",
  defaults: {
    ...cohere.defaults,
    rope_theta: 10_000,
    use_qk_norm: undefined,
    sliding_window: 4096,
    sliding_window_pattern: 4,
    layer_types: null,
  },
  settle(config) {
    const types = layerTypes(config, "sliding_attention", config.sliding_window_pattern ?? 4);
    const rotates = types.map((type) => Number(type === "sliding_attention" && !!config.sliding_window));
    return { use_parallel_residual: true, layer_types: types, no_rope_layers: rotates };
  },
};

const ministral3: Family = {
  ...mistral,
  className: "Ministral3ForCausalLM",
  growsQueries: true,
  defaults: {
    ...rotary,
    rms_norm_eps: 1e-5,
    max_position_embeddings: 262_144,
    num_key_value_heads: 8,
    head_dim: 128,
    pad_token_id: 11,
    sliding_window: null,
    rope_parameters: {
      rope_type: "yarn",
      rope_theta: 1_000_000,
      factor: 16,
      original_max_position_embeddings: 16_384,
      mscale: 1,
      mscale_all_dim: 1,
      llama_4_scaling_beta: 0.1,
    },
  },
};

const gemma4: Family = {
  ...gemma3,
  className: "Gemma4ForCausalLM",
  wrapper: "gemma4",
  norm: "rms",
  normsValues: true,
  scalesLayers: true,
  defaults: {
    ...gemma3.defaults,
    vocab_size: 262_144,
    sliding_window: 512,
    rope_local_base_freq: undefined,
    rope_parameters: {
      sliding_attention: { rope_theta: 10_000 },
      full_attention: { rope_type: "proportional", partial_rotary_factor: 0.25, rope_theta: 1_000_000 },
    },
    use_bidirectional_attention: null,
    vocab_size_per_layer_input: 262_144,
    hidden_size_per_layer_input: 256,
    attention_k_eq_v: false,
    num_kv_shared_layers: 0,
    use_double_wide_mlp: false,
    global_head_dim: 512,
    num_global_key_value_heads: null,
    per_layer_config: null,
  },
  settle(config) {
    const types = layerTypes(config, "sliding_attention", 6).with(-1, "full_attention");
    const global = {
      head_dim: config.global_head_dim,
      num_key_value_heads: config.attention_k_eq_v ? config.num_global_key_value_heads : null,
    };
    const implied = Object.fromEntries(types.flatMap((type, at) => (type === "full_attention" ? [[at, global]] : [])));
    return { layer_types: types, per_layer_config: config.per_layer_config ?? implied, query_pre_attn_scalar: 1 };
  },
};

const gemma4Unified: Family = {
  ...gemma4,
  className: "Gemma4UnifiedForCausalLM",
  wrapper: "gemma4_unified",
  defaults: {
    ...gemma4.defaults,
    max_position_embeddings: 262_144,
    sliding_window: 1024,
    hidden_size_per_layer_input: undefined,
  },
};

const qwen35: Family = {
  ...qwen3,
  className: "Qwen3_5ForCausalLM",
  wrapper: "qwen3_5",
  leavesWrapper: true,
  norm: "rms-plus-one",
  gatesAttention: true,
  defaults: {
    ...rotary,
    max_position_embeddings: 32_768,
    num_key_value_heads: 4,
    head_dim: 256,
    attention_bias: false,
    partial_rotary_factor: 0.25,
    layer_types: null,
    full_attention_interval: 4,
    linear_conv_kernel_dim: 4,
    linear_key_head_dim: 128,
    linear_value_head_dim: 128,
    linear_num_key_heads: 16,
    linear_num_value_heads: 32,
  },
  settle: (config) => ({
    layer_types: layerTypes(config, "linear_attention", config.full_attention_interval ?? 4),
    norm_topk_prob: true,
  }),
};

const qwenExperts = {
  expertNames: { ffn: "mlp", gate: "gate_proj", up: "up_proj", down: "down_proj" },
  renames: { num_local_experts: "num_experts" },
};

const qwen3Moe: Family = {
  ...qwen3,
  ...qwenExperts,
  className: "Qwen3MoeForCausalLM",
  defaults: {
    ...rotary,
    max_position_embeddings: 32_768,
    num_key_value_heads: 4,
    attention_bias: false,
    use_sliding_window: false,
    sliding_window: 4096,
    num_experts: 128,
    num_experts_per_tok: 8,
    moe_intermediate_size: 768,
    norm_topk_prob: false,
    decoder_sparse_step: 1,
    mlp_only_layers: null,
  },
};

const qwen35Moe: Family = {
  ...qwen35,
  ...qwenExperts,
  className: "Qwen3_5MoeForCausalLM",
  wrapper: "qwen3_5_moe",
  defaults: {
    ...qwen35.defaults,
    intermediate_size: null,
    num_key_value_heads: 2,
    num_experts: 256,
    num_experts_per_tok: 8,
    moe_intermediate_size: 512,
    shared_expert_intermediate_size: 512,
  },
};

const mixtral: Family = {
  ...llama,
  className: "MixtralForCausalLM",
  expertNames: { ffn: "block_sparse_moe", gate: "w1", up: "w3", down: "w2" },
  renames: qwenExperts.renames,
  defaults: {
    ...rotary,
    rms_norm_eps: 1e-5,
    rope_theta: 1_000_000,
    max_position_embeddings: 131_072,
    num_key_value_heads: 8,
    sliding_window: null,
    num_experts: 8,
    num_experts_per_tok: 2,
  },
  settle: (config) => ({ moe_intermediate_size: config.intermediate_size, norm_topk_prob: true }),
};

/** By `model_type`. */
export const FAMILIES: ReadonlyMap<string, Family> = new Map(
  Object.entries({
    llama,
    mistral,
    ministral3,
    mixtral,
    qwen2,
    qwen3,
    qwen3_moe: qwen3Moe,
    qwen3_5_text: qwen35,
    qwen3_5_moe_text: qwen35Moe,
    gemma2,
    gemma3_text: gemma3,
    gemma4_text: gemma4,
    gemma4_unified_text: gemma4Unified,
    olmo2,
    olmo3,
    smollm3,
    apertus,
    cohere,
    cohere2,
    phi3,
    gpt_neox: gptNeox,
    gpt2,
  }),
);

/** The config of the language model alone. That of a model which also sees images holds it, and may tie its head. */
export function textConfigOf(raw: Record<string, unknown>): Record<string, unknown> {
  const { text_config: text, eos_token_id } = raw;
  const held = [...FAMILIES.keys()].filter((type) => FAMILIES.get(type)?.wrapper === (raw.model_type ?? null));
  if (held.length === 0 || !isRecord(text)) return raw;
  // Mistral 3 may hold any model, and ties by default. Each other wrapper holds one family.
  const isOpen = held.length > 1;
  const tied = raw.tie_word_embeddings ?? text.tie_word_embeddings ?? (isOpen || undefined);
  const type = isOpen ? (text.model_type ?? held[0]) : held[0];
  return { eos_token_id, ...text, ...(tied !== undefined && { tie_word_embeddings: tied }), model_type: type };
}

export function familyOf(raw: Record<string, unknown>): Family | undefined {
  return FAMILIES.get(String(textConfigOf(raw).model_type));
}

/** The embedding row that transformers starts at zero, and gives no gradient from the lookup. */
export function paddingRowOf(config: Record<string, unknown>): number | undefined {
  const family = familyOf(config);
  const { pad_token_id: row, vocab_size: rows } = { ...family?.defaults, ...config };
  if (family?.learnsPadding || typeof row !== "number") return undefined;
  // Some Llamas say -1, which PyTorch counts from the end.
  return row < 0 ? row + Number(rows) : row;
}
