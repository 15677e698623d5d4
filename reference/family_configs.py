"""The tiny model of each family, in the config keys of transformers 4, which transformers 5 still reads."""

from typing import Any, NamedTuple

VOCABULARY = 300


class Family(NamedTuple):
    model_type: str
    dtype: str
    settings: dict[str, Any]
    # Of each of its two texts.
    length: int = 40
    # Whether the files fuse the experts, as transformers does in memory.
    fused: bool = False


TOKENS = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
# Epsilons and rotary bases are far from their defaults, so that ignoring one changes the output.
SHAPE = TOKENS | {
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 256,
    "attention_dropout": 0.0,
}
LLAMA = SHAPE | {
    "num_key_value_heads": 2,
    "rms_norm_eps": 0.01,
    "rope_theta": 500.0,
    "rope_scaling": None,
    "tie_word_embeddings": True,
}
UNTIED = {"tie_word_embeddings": False}
LINEAR = {"rope_scaling": {"type": "linear", "factor": 4.0}}
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN_SCALING = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LONG_SCALING = {"type": "longrope", "short_factor": [1.1, 1.5, 2.0], "long_factor": [2.0, 5.0, 9.0]}
# Published Qwen configs name a window that is switched off.
QWEN = LLAMA | {"use_sliding_window": False, "sliding_window": 8, "max_window_layers": 1}
GEMMA = LLAMA | {"head_dim": 8, "query_pre_attn_scalar": 14, "sliding_window": 8}
NEOX = SHAPE | UNTIED | {"num_attention_heads": 3, "layer_norm_eps": 0.01, "rotary_emb_base": 500, "rotary_pct": 0.5}
GPT2 = TOKENS | {"n_embd": 24, "n_layer": 2, "n_head": 4, "n_positions": 256, "layer_norm_epsilon": 0.01}
ROPELESS = {key: value for key, value in LLAMA.items() if not key.startswith("rope")}
COHERE = SHAPE | {"num_key_value_heads": 2, "layer_norm_eps": 0.01, "rope_theta": 500.0, "logit_scale": 0.4}
SLIDING_THEN_FULL = ["sliding_attention", "full_attention"]
GEMMA4 = ROPELESS | {
    "head_dim": 8,
    "global_head_dim": 16,
    "sliding_window": 8,
    "final_logit_softcapping": 3.0,
    "vocab_size_per_layer_input": VOCABULARY,
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
        "full_attention": {"rope_type": "proportional", "rope_theta": 500.0, "partial_rotary_factor": 0.25},
    },
}
QWEN35 = LLAMA | {
    "head_dim": 8,
    "partial_rotary_factor": 0.5,
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_key_head_dim": 6,
    "linear_value_head_dim": 4,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 12}
# Transformers solves linear attention in chunks of 64.
PAST_A_CHUNK = 90

FAMILIES = {
    "llama": Family("llama", "float32", LLAMA),
    "llama2": Family(
        "llama", "float16", LLAMA | UNTIED | {"num_key_value_heads": 4, "attention_bias": True, "mlp_bias": True}
    ),
    "llama3": Family("llama", "bfloat16", LLAMA | {"head_dim": 16, "rope_scaling": LLAMA3_SCALING}),
    "llama-linear": Family("llama", "bfloat16", LLAMA | LINEAR),
    "mistral": Family("mistral", "bfloat16", LLAMA | UNTIED | {"sliding_window": 8}),
    "qwen2": Family("qwen2", "bfloat16", QWEN | {"vocab_size": VOCABULARY + 20, "use_sliding_window": True}),
    "qwen2-yarn": Family(
        "qwen2", "bfloat16", QWEN | {"num_attention_heads": 2, "num_key_value_heads": 1, "rope_scaling": YARN_SCALING}
    ),
    "qwen3": Family("qwen3", "bfloat16", QWEN | {"head_dim": 8}),
    "gemma2": Family("gemma2", "bfloat16", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": Family(
        "gemma3_text",
        "bfloat16",
        GEMMA
        | {
            "num_hidden_layers": 3,
            "sliding_window_pattern": 2,
            "rope_local_base_freq": 50.0,
            "rope_scaling": {"rope_type": "linear", "factor": 4.0},
        },
    ),
    "olmo2": Family("olmo2", "bfloat16", LLAMA | UNTIED),
    "phi3": Family(
        "phi3",
        "bfloat16",
        LLAMA
        | {
            "hidden_size": 32,
            "partial_rotary_factor": 0.75,
            "sliding_window": 8,
            "original_max_position_embeddings": 256,
        },
    ),
    "gpt-neox": Family("gpt_neox", "float16", NEOX),
    "gpt-neox-serial": Family("gpt_neox", "bfloat16", NEOX | {"use_parallel_residual": False, "rotary_pct": 1.0}),
    "gpt2": Family("gpt2", "float32", GPT2 | {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}),
    # The texts of 40 tokens are past the original positions, and the greedy ones, of 32, are not.
    "phi3-longrope": Family(
        "phi3", "bfloat16", LLAMA | {"original_max_position_embeddings": 32, "rope_scaling": LONG_SCALING}
    ),
    "llama-dynamic": Family("llama", "bfloat16", LLAMA | {"rope_scaling": {"type": "dynamic", "factor": 4.0}}),
    "apertus": Family("apertus", "bfloat16", LLAMA | UNTIED | {"rope_scaling": LLAMA3_SCALING}),
    "olmo3": Family(
        "olmo3",
        "bfloat16",
        LLAMA
        | UNTIED
        | {"sliding_window": 8, "layer_types": SLIDING_THEN_FULL, "rope_scaling": YARN_SCALING | {"rope_type": "yarn"}},
    ),
    "smollm3": Family("smollm3", "bfloat16", LLAMA | {"no_rope_layer_interval": 2}),
    "cohere": Family("cohere", "float16", COHERE | {"use_qk_norm": True}),
    "cohere2": Family("cohere2", "bfloat16", COHERE | {"sliding_window": 8, "sliding_window_pattern": 2}),
    "ministral3": Family(
        "ministral3",
        "bfloat16",
        ROPELESS
        | {
            "head_dim": 8,
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 500.0,
                "factor": 16.0,
                "original_max_position_embeddings": 16,
                "mscale": 1.0,
                "mscale_all_dim": 1.0,
                "llama_4_scaling_beta": 0.3,
            },
        },
    ),
    # Like the small models, with an input for each layer and shared keys; and like the large one, with neither.
    "gemma4": Family(
        "gemma4_text",
        "bfloat16",
        GEMMA4
        | {
            "num_hidden_layers": 4,
            "layer_types": 2 * SLIDING_THEN_FULL,
            "hidden_size_per_layer_input": 6,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "intermediate_size": 20,
        },
    ),
    "gemma4-large": Family(
        "gemma4_text",
        "bfloat16",
        GEMMA4
        | {
            "layer_types": SLIDING_THEN_FULL,
            "hidden_size_per_layer_input": 0,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
        },
    ),
    "qwen3.5": Family("qwen3_5_text", "bfloat16", QWEN35, PAST_A_CHUNK),
    "qwen3-moe": Family(
        "qwen3_moe", "bfloat16", LLAMA | EXPERTS | {"head_dim": 8, "num_hidden_layers": 3, "mlp_only_layers": [1]}
    ),
    "qwen3.5-moe": Family(
        "qwen3_5_moe_text", "bfloat16", QWEN35 | EXPERTS | {"shared_expert_intermediate_size": 12}, PAST_A_CHUNK, True
    ),
    "mixtral": Family("mixtral", "bfloat16", LLAMA | UNTIED | {"num_local_experts": 4, "intermediate_size": 12}),
    "gemma4-unified": Family(
        "gemma4_unified_text", "bfloat16", GEMMA4 | {"layer_types": SLIDING_THEN_FULL, "attention_k_eq_v": True}
    ),
}
