"""Writes test/fixtures/parameter-names.json: each family's `named_parameters()`, alone and with a vision tower."""

from typing import Any

import torch
from families import config_of
from family_configs import FAMILIES
from fixture_files import FIXTURES, write_json
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from wrappers import LAYERED, WRAPPERS

GEMMA3 = {"gemma3": ("gemma3", LAYERED | {"image_size": 8})}


def sizes_of(model: Any) -> dict[str, int]:
    model.tie_weights()
    return {name: parameter.numel() for name, parameter in model.named_parameters()}


def main() -> None:
    listed = {}
    with torch.device("meta"):
        for name, family in FAMILIES.items():
            listed[name] = {"family": name, "sizes": sizes_of(AutoModelForCausalLM.from_config(config_of(family)))}
        for wrapper, (name, tower) in (WRAPPERS | GEMMA3).items():
            text = config_of(FAMILIES[name])
            config = AutoConfig.for_model(
                wrapper, text_config=text.to_dict(), vision_config=tower, tie_word_embeddings=text.tie_word_embeddings
            )
            model = AutoModelForImageTextToText.from_config(config)
            listed[f"{name} with images"] = {"family": name, "sizes": sizes_of(model)}
    write_json(FIXTURES / "parameter-names.json", listed)


if __name__ == "__main__":
    main()
