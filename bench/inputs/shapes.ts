// The `config.json` of each model that the benchmark fills with random weights.
const LLAMA_2 = {
  model_type: "llama",
  vocab_size: 32000,
  max_position_embeddings: 4096,
  rms_norm_eps: 1e-5,
  tie_word_embeddings: false,
};

function sized(
  layers: number,
  hidden: number,
  ffn: number,
  heads: number,
  keyValueHeads: number,
): Record<string, number> {
  return {
    num_hidden_layers: layers,
    hidden_size: hidden,
    intermediate_size: ffn,
    num_attention_heads: heads,
    num_key_value_heads: keyValueHeads,
  };
}

export const SHAPES: Record<string, Record<string, unknown>> = {
  "0.5b": {
    model_type: "qwen2",
    vocab_size: 151936,
    max_position_embeddings: 32768,
    rms_norm_eps: 1e-6,
    rope_theta: 1e6,
    tie_word_embeddings: true,
    ...sized(24, 896, 4864, 14, 2),
  },
  "7b": { ...LLAMA_2, ...sized(32, 4096, 11008, 32, 32) },
  "13b": { ...LLAMA_2, ...sized(40, 5120, 13824, 40, 40) },
  "qwen3.5-4b": {
    model_type: "qwen3_5_text",
    vocab_size: 248320,
    max_position_embeddings: 262144,
    rope_parameters: { rope_type: "default", rope_theta: 1e7, partial_rotary_factor: 0.25 },
    tie_word_embeddings: true,
    head_dim: 256,
    linear_num_key_heads: 16,
    linear_num_value_heads: 32,
    linear_key_head_dim: 128,
    linear_value_head_dim: 128,
    ...sized(32, 2560, 9216, 16, 4),
  },
  "qwen3-30b-a3b": {
    model_type: "qwen3_moe",
    vocab_size: 151936,
    max_position_embeddings: 40960,
    rope_theta: 1e6,
    head_dim: 128,
    num_experts: 128,
    num_experts_per_tok: 8,
    moe_intermediate_size: 768,
    norm_topk_prob: true,
    ...sized(48, 2048, 6144, 32, 4),
  },
  small: { ...LLAMA_2, vocab_size: 4096, ...sized(8, 256, 768, 4, 2) },
};

export const LARGE_SHAPES = ["7b", "13b"];
