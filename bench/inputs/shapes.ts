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
  small: { ...LLAMA_2, vocab_size: 4096, ...sized(8, 256, 768, 4, 2) },
};

export const LARGE_SHAPES = ["7b", "13b"];
