"""Writes test/fixtures/wrappers: tiny models that also see images, with transformers' outputs on text alone."""

import shutil
from typing import Any

import torch
from families import config_of, randomized
from family_configs import FAMILIES, VOCABULARY
from fixture_files import FIXTURES, write_json
from probes import log_probabilities
from transformers import AutoConfig, AutoModelForImageTextToText

OUT = FIXTURES / "wrappers"
TOWER = {"hidden_size": 8, "intermediate_size": 8, "patch_size": 2}
LAYERED = TOWER | {"num_hidden_layers": 1, "num_attention_heads": 1, "head_dim": 8}
QWEN = TOWER | {"depth": 1, "num_heads": 1, "out_hidden_size": 24, "num_position_embeddings": 4}
# By the wrapper's type: the family that it holds, and its vision tower.
WRAPPERS: dict[str, tuple[str, dict[str, Any]]] = {
    "mistral3": ("ministral3", LAYERED | {"model_type": "pixtral", "image_size": 8}),
    "gemma4": ("gemma4", LAYERED | {"num_key_value_heads": 1, "position_embedding_size": 4}),
    "qwen3_5": ("qwen3.5", QWEN),
    "qwen3_5_moe": ("qwen3.5-moe", QWEN),
    "gemma4_unified": (
        "gemma4-unified",
        {"patch_size": 2, "mm_embed_dim": 8, "mm_posemb_size": 4, "output_proj_dims": 8},
    ),
}


@torch.no_grad()
def main() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    for seed, (wrapper, (name, tower)) in enumerate(WRAPPERS.items()):
        torch.manual_seed(seed)
        family = FAMILIES[name]
        text = config_of(family).to_dict() | {"pad_token_id": 1}
        config = AutoConfig.for_model(wrapper, text_config=text, vision_config=tower)
        randomized(AutoModelForImageTextToText.from_config(config), family).save_pretrained(OUT / wrapper)
        (OUT / wrapper / "generation_config.json").unlink()
        model = AutoModelForImageTextToText.from_pretrained(
            OUT / wrapper, dtype=torch.float32, attn_implementation="eager"
        )
        ids = torch.randint(2, VOCABULARY, (1, 20))
        reference = {"ids": ids[0], "logProbabilities": log_probabilities(model, ids)[0]}
        write_json(OUT / wrapper / "reference.json", reference)


if __name__ == "__main__":
    main()
