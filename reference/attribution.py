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
CONSTANTS = r"\.(layer_scalar|beta|eps)$"


def write_checkpoint(base: Path, folder: Path) -> None:
    gradients = load_file(base / "gradients.safetensors")
    weights = load_file(base / "model.safetensors")
    moved = {name: (SHRINK * own.double() - STEP * gradients[name].double()).float() for name, own in weights.items()}
    constants = {name: own for name, own in weights.items() if re.search(CONSTANTS, name)}
    save_file(moved | constants, folder / "model.safetensors")
    shutil.copy(base / "config.json", folder)


def terms_of(base: Path, checkpoint: Path, ids: Tensor) -> dict[str, Tensor]:
    """Each weight's share of the fall in one document's nats, by the names on disk, but with experts fused."""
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
        model.save_pretrained(scratch, save_original_format=not hasattr(model.config, "num_experts_per_tok"))
        saved = load_file(Path(scratch) / "model.safetensors")
    return {name: 0 * own.view(1) if re.search(CONSTANTS, name) else own for name, own in saved.items()}


def unit_shares(terms: dict[str, Tensor], config: Any, layer: int) -> dict[str, Tensor | list[float]]:
    """Of one layer's heads, neurons and experts. Heads that share keys and values get equal parts of them."""
    own_terms = {name.split(f".{layer}.")[1]: own for name, own in terms.items() if f".{layer}." in name}
    is_linear = "linear_attn.A_log" in own_terms
    heads = config.linear_num_value_heads if is_linear else config.num_attention_heads
    parts: dict[str, list[Tensor]] = {"heads": [], "neurons": [], "experts": []}

    def add_by_head(values: Tensor, count: int = heads) -> None:
        parts["heads"].append(values.view(count, -1).sum(1).repeat_interleave(heads // count) * count / heads)

    for name, own in own_terms.items():
        if name.startswith("mlp.experts."):
            parts["experts"].append(own.sum((1, 2)))
        found = re.fullmatch(r"(\w+)\.(\w+)\.(weight|bias)", name)
        if not found or re.search(r"norm|conv1d|gate$", found[2]):
            continue
        part, module, kind = found.groups()
        leads_out = module in ("o_proj", "out_proj", "dense", "c_proj", "down_proj", "dense_4h_to_h")
        if leads_out and kind == "bias":
            continue
        matrix = own.T if config.model_type == "gpt2" and kind == "weight" else own
        values = own if kind == "bias" else matrix.sum(0 if leads_out else 1)
        if part == "mlp":
            parts["neurons"] += values.chunk(2 if module == "gate_up_proj" else 1)
        elif module == "in_proj_qkv":
            width = config.linear_num_key_heads * config.linear_key_head_dim
            add_by_head(values[:width] + values[width : 2 * width], config.linear_num_key_heads)
            add_by_head(values[2 * width :])
        elif module in ("c_attn", "qkv_proj"):
            groups = getattr(config, "num_key_value_heads", heads)
            size = len(values) // (heads + 2 * groups)
            queries, keys, rest = values.split([heads * size, groups * size, groups * size])
            add_by_head(queries)
            add_by_head(keys + rest, groups)
        elif module in ("k_proj", "v_proj"):
            add_by_head(values, len(values) * heads // own_terms["self_attn.o_proj.weight"].shape[1])
        else:
            add_by_head(values)
    return {kind: torch.stack(own).sum(0) if own else [] for kind, own in parts.items()}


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
        **{kind: [own[kind] for own in units] for kind in units[0]},
        "tokens": sum(own.sum(1) for name, own in totals.items() if re.search(r"embed_|wte|lm_head", name)),
    }


def main() -> None:
    families = {folder.name: shares_of(folder) for folder in sorted(FAMILIES.iterdir()) if folder.is_dir()}
    write_json(FIXTURES / "attribution.json", {"points": POINTS, "shrink": SHRINK, "step": STEP, "families": families})


if __name__ == "__main__":
    main()
