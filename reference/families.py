"""Writes test/fixtures/families: one tiny random checkpoint per family, with transformers' outputs and gradients.

With names as arguments, it writes only those.
"""

import copy
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from family_configs import FAMILIES, VOCABULARY, Family
from fixture_files import FIXTURES, declaration_articles, train_tokenizer, write_json
from probes import gates, layer_states, load_model, log_probabilities
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM

OUT = FIXTURES / "families"
VERSION_5_KEYS = ("rope_parameters", "layer_types", "dtype", "_sliding_window_pattern", "transformers_version")


@torch.no_grad()
def random_model(family: Family) -> Any:
    """Every tensor is random, at a scale where attention is uneven and the gates leave their linear range."""
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family.model_type, **copy.deepcopy(family.settings)))
    # Gemma stores a norm's weight less one, and multiplies its embeddings by the root of the width.
    is_gemma = family.model_type.startswith("gemma")
    for name, parameter in model.named_parameters():
        is_norm_weight = parameter.ndim == 1 and name.endswith("weight")
        parameter.normal_(1.0 if is_norm_weight and not is_gemma else 0.0, 0.3)
    if is_gemma:
        model.get_input_embeddings().weight.mul_(0.4)
    return model.to(getattr(torch, family.dtype))


@torch.no_grad()
def greedy(model: Any, prompt: Tensor, count: int) -> Tensor:
    ids = prompt
    for _ in range(count):
        best = model(ids[None], use_cache=False).logits[0, -1].topk(2)
        assert best.values[0] - best.values[1] > 1e-4, "Rounding could change a greedy token: use another seed."
        ids = torch.cat([ids, best.indices[:1]])
    return ids[len(prompt) :]


def draw_ids(model: Any) -> Tensor:
    """Two sequences where rounding cannot flip a gate's sign, and whose greedy continuation is not one token."""
    while True:
        ids = torch.randint(2, VOCABULARY, (2, 40))
        ids[:, 0] = 0
        if gates(model, ids)[0].abs().min() > 5e-5 and len(greedy(model, ids[0, :20], 12).unique()) >= 4:
            return ids


def write_reference(folder: Path, ids: Tensor) -> None:
    model = load_model(folder)
    before, after = gates(model, ids)
    loss = model(ids, labels=ids, use_cache=False).loss
    reference = {
        "ids": ids,
        "logProbabilities": log_probabilities(model, ids),
        "pooled": layer_states(model, ids).mean(2).transpose(0, 1),
        "gateMeans": after.mean((1, 2)),
        "gatePositive": (before > 0).sum((1, 2)),
        "loss": loss,
        "greedy": greedy(model, ids[0, :20], 12),
    }
    write_json(folder / "reference.json", reference)

    # Saving gradients as if they were weights gives them the names on disk, which differ from those in memory.
    loss.backward()
    for parameter in model.parameters():
        parameter.data = parameter.grad
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(scratch)
        shutil.copyfile(Path(scratch) / "model.safetensors", folder / "gradients.safetensors")
    assert load_file(folder / "gradients.safetensors").keys() == load_file(folder / "model.safetensors").keys()


def write_version_4_config(folder: Path, family: Family, ids: Tensor) -> None:
    saved = json.loads((folder / "config.json").read_text())
    config = {key: value for key, value in saved.items() if key not in VERSION_5_KEYS}
    write_json(folder / "config.v4.json", config | family.settings | {"torch_dtype": family.dtype})
    reloaded = load_model(folder, config=AutoConfig.from_pretrained(folder / "config.v4.json"))
    assert torch.equal(log_probabilities(reloaded, ids), log_probabilities(load_model(folder), ids))


def main() -> None:
    wanted = sys.argv[1:] or FAMILIES
    lines = [line for language in ("eng", "gle") for article in declaration_articles(language) for line in article]
    train_tokenizer(lines, VOCABULARY).save_pretrained(OUT)
    for seed, (name, family) in enumerate(FAMILIES.items()):
        if name not in wanted:
            continue
        shutil.rmtree(OUT / name, ignore_errors=True)
        torch.manual_seed(seed)
        random_model(family).save_pretrained(OUT / name)
        (OUT / name / "generation_config.json").unlink()
        ids = draw_ids(load_model(OUT / name))
        write_reference(OUT / name, ids)
        write_version_4_config(OUT / name, family, ids)
    model_types = sorted({family.model_type for family in FAMILIES.values()})
    write_json(OUT / "defaults.json", {name: AutoConfig.for_model(name).to_diff_dict() for name in model_types})


if __name__ == "__main__":
    main()
