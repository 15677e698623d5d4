"""Writes test/fixtures/attribution.json: for each family, the shares of a change in its weights, by autograd."""

import json
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fixture_files import FIXTURES, write_json
from probes import load_model, log_probabilities
from safetensors.torch import load_file, save_file
from torch import Tensor

FAMILIES = FIXTURES / "families"
POINTS = 4
# The checkpoint is SHRINK times the base, less STEP times its stored gradient, so the tests can make it too.
SHRINK, STEP = 0.995, 0.015


def write_checkpoint(base: Path, folder: Path) -> None:
    gradients = load_file(base / "gradients.safetensors")
    weights = load_file(base / "model.safetensors")
    moved = {name: (SHRINK * own.double() - STEP * gradients[name].double()).float() for name, own in weights.items()}
    save_file(moved, folder / "model.safetensors")
    shutil.copy(base / "config.json", folder)


def terms_of(base: Path, checkpoint: Path, ids: Tensor) -> dict[str, Tensor]:
    """Each weight's share of the fall in one document's nats, by the names on disk."""
    model, start, end = (load_model(folder) for folder in (base, base, checkpoint))
    # Training leaves the padding token's row alone, but a change there does move the loss.
    model.get_input_embeddings().padding_idx = None
    trios = list(zip(model.parameters(), start.parameters(), end.parameters(), strict=True))
    terms = [torch.zeros_like(own) for own, _, _ in trios]
    for root, weight in zip(*np.polynomial.legendre.leggauss(POINTS), strict=True):
        for own, before, after in trios:
            own.data, own.grad = torch.lerp(before.data, after.data, (root + 1) / 2), None
        log_probabilities(model, ids[None]).sum().backward()
        for total, (own, before, after) in zip(terms, trios, strict=True):
            total += weight / 2 * own.grad * (after.data - before.data)
    for total, (own, _, _) in zip(terms, trios, strict=True):
        own.data = total
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(scratch)
        return load_file(Path(scratch) / "model.safetensors")


def unit_shares(terms: dict[str, Tensor], config: Any, layer: int) -> tuple[Tensor, Tensor]:
    """Of one layer's heads and neurons. Heads that share keys and values get equal parts of them."""
    heads = config.num_attention_heads
    groups = getattr(config, "num_key_value_heads", heads)
    of_heads: list[Tensor] = []
    of_neurons: list[Tensor] = []

    def by_head(values: Tensor, count: int = heads) -> Tensor:
        return values.view(count, -1).sum(1).repeat_interleave(heads // count) * count / heads

    for name, own in terms.items():
        found = re.search(rf"\.{layer}\.(\w+)\.(\w+)\.(weight|bias)$", name)
        if not found or "norm" in found[2]:
            continue
        part, module, kind = found.groups()
        leads_out = module in ("o_proj", "dense", "c_proj", "down_proj", "dense_4h_to_h")
        if leads_out and kind == "bias":
            continue
        matrix = own.T if config.model_type == "gpt2" and kind == "weight" else own
        values = own if kind == "bias" else matrix.sum(0 if leads_out else 1)
        if part == "mlp":
            of_neurons += values.chunk(2 if module == "gate_up_proj" else 1)
        elif module in ("c_attn", "qkv_proj"):
            size = len(values) // (heads + 2 * groups)
            queries, keys, rest = values.split([heads * size, groups * size, groups * size])
            of_heads += [by_head(queries), by_head(keys + rest, groups)]
        else:
            of_heads.append(by_head(values, groups if module in ("k_proj", "v_proj") else heads))
    return torch.stack(of_heads).sum(0), torch.stack(of_neurons).sum(0)


def shares_of(base: Path) -> dict[str, Any]:
    documents = torch.tensor(json.loads((base / "reference.json").read_text())["ids"])
    with tempfile.TemporaryDirectory() as scratch:
        write_checkpoint(base, Path(scratch))
        by_document = [terms_of(base, Path(scratch), ids) for ids in documents]
        before, after = (log_probabilities(load_model(folder), documents).sum() for folder in (base, scratch))
    terms = {name: torch.stack([own[name] for own in by_document]) for name in by_document[0]}
    totals = {name: own.sum(0) for name, own in terms.items()}
    config = load_model(base).config
    units = [unit_shares(totals, config, layer) for layer in range(config.num_hidden_layers)]
    return {
        "fall": after - before,
        "tensors": {name: own.flatten(1).sum(1) for name, own in terms.items()},
        "heads": [heads for heads, _ in units],
        "neurons": [neurons for _, neurons in units],
        "tokens": sum(own.sum(1) for name, own in totals.items() if re.search(r"embed|wte|lm_head", name)),
    }


def main() -> None:
    families = {folder.name: shares_of(folder) for folder in sorted(FAMILIES.iterdir()) if folder.is_dir()}
    write_json(FIXTURES / "attribution.json", {"points": POINTS, "shrink": SHRINK, "step": STEP, "families": families})


if __name__ == "__main__":
    main()
