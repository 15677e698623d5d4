"""Writes test/fixtures/families: one tiny random checkpoint per family, with transformers' outputs and gradients.

With names as arguments, it writes only those. In each reference.json, `logProbabilities` are [2][length - 1], `pooled`
is [2][layer][hidden], and the gates are [layer][unit]. `config.v4.json` is the same model in transformers 4's keys.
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
from probes import activation, blocks, layer_states, load_model, log_probabilities, trace
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM

OUT = FIXTURES / "families"
VERSION_5_KEYS = ("rope_parameters", "layer_types", "dtype", "_sliding_window_pattern", "transformers_version")


@torch.no_grad()
def randomized(model: Any, family: Family) -> Any:
    """Every tensor is random, at a scale where attention is uneven and the gates leave their linear range."""
    # These store a norm's weight less one, but for that of linear attention.
    stores_less_one = family.model_type.startswith(("gemma2", "gemma3", "qwen3_5"))
    for name, parameter in model.named_parameters():
        is_gain = name.endswith("weight") and (parameter.ndim == 1 or "_norm." in name)
        parameter.normal_(1.0 if is_gain and (not stores_less_one or "linear_attn" in name) else 0.0, 0.3)
        # So that some heads remember what lies a chunk back.
        if name.endswith("A_log"):
            parameter.sub_(torch.linspace(0, 5, len(parameter)))
        # Gemma 4 leaves the scale of its scores to this gain. At 1, they would magnify rounding from layer to layer.
        if family.model_type.startswith("gemma4") and name.endswith("q_norm.weight"):
            parameter.mul_(0.3)
    for name, buffer in model.named_buffers():
        if name.endswith("layer_scalar"):
            buffer.normal_(1.0, 0.3)
    # Gemma multiplies its embeddings by the root of the width.
    if family.model_type.startswith("gemma"):
        model.get_input_embeddings().weight.mul_(0.4)
    return model.to(getattr(torch, family.dtype))


def config_of(family: Family) -> Any:
    return AutoConfig.for_model(family.model_type, **copy.deepcopy(family.settings))


@torch.no_grad()
def units(model: Any, block: Any, ids: Tensor) -> tuple[Tensor, Tensor]:
    """[B·T, units]: a gate before and after its activation. With experts, 1 for a pick or else -1, and its share."""
    if not hasattr(block.mlp, "experts"):
        before, after = trace(model, [activation(block)], ids)
        return before.flatten(0, 2), after.flatten(0, 2)
    seen: list[tuple[Tensor, ...]] = []
    with block.mlp.experts.register_forward_pre_hook(lambda _module, inputs: seen.append(inputs)):
        model.base_model(ids, use_cache=False)
    _rows, picks, shares = seen[0]
    zeros = torch.zeros(len(picks), block.mlp.experts.num_experts)
    return (zeros - 1).scatter(1, picks, 1.0), zeros.scatter(1, picks, shares)


@torch.no_grad()
def greedy(model: Any, prompt: Tensor, count: int) -> Tensor:
    ids = prompt
    for _ in range(count):
        best = model(ids[None], use_cache=False).logits[0, -1].topk(2)
        assert best.values[0] - best.values[1] > 1e-4, "Rounding could change a greedy token: use another seed."
        ids = torch.cat([ids, best.indices[:1]])
    return ids[len(prompt) :]


def draw_ids(model: Any, length: int) -> Tensor:
    """Two sequences where rounding cannot flip a gate's sign, and whose greedy continuation is not one token."""
    while True:
        ids = torch.randint(2, VOCABULARY, (2, length))
        ids[:, 0] = 0
        nearest = min(units(model, block, ids)[0].abs().min() for block in blocks(model))
        if nearest > 5e-5 and len(greedy(model, ids[0, :20], 12).unique()) >= 4:
            return ids


def write_reference(folder: Path, family: Family, ids: Tensor) -> None:
    model = load_model(folder)
    gates = [units(model, block, ids) for block in blocks(model)]
    loss = model(ids, labels=ids, use_cache=False).loss
    reference = {
        "ids": ids,
        "logProbabilities": log_probabilities(model, ids),
        "pooled": layer_states(model, ids).mean(2).transpose(0, 1),
        "gateMeans": [after.unflatten(0, ids.shape).mean((0, 1)) for _, after in gates],
        "gatePositive": [(before > 0).sum(0) for before, _ in gates],
        "loss": loss,
        "greedy": greedy(model, ids[0, :20], 12),
    }
    write_json(folder / "reference.json", reference)

    # Saving gradients as if they were weights gives them the names on disk, which differ from those in memory.
    loss.backward()
    for parameter in model.parameters():
        parameter.data = parameter.grad
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(scratch, save_original_format=not family.fused)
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
        model = randomized(AutoModelForCausalLM.from_config(config_of(family)), family)
        model.save_pretrained(OUT / name, save_original_format=not family.fused)
        (OUT / name / "generation_config.json").unlink()
        ids = draw_ids(load_model(OUT / name), family.length)
        write_reference(OUT / name, family, ids)
        write_version_4_config(OUT / name, family, ids)
    model_types = sorted({family.model_type for family in FAMILIES.values()})
    write_json(OUT / "defaults.json", {name: AutoConfig.for_model(name).to_diff_dict() for name in model_types})


if __name__ == "__main__":
    main()
