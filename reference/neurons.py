"""Language-specific neurons of a Llama-shaped model by activation probability entropy (LAPE), and what they do."""

import copy
from typing import Any

import torch
from probes import activation, blocks, gates, trace
from torch import Tensor

Neurons = list[list[int]]  # [layer, unit] pairs.


def find_neurons(model: Any, windows: dict[str, Tensor]) -> dict[str, Any]:
    positive = {language: (gates(model, ids)[0] > 0).sum((1, 2)) for language, ids in windows.items()}
    shares = torch.stack([positive[language].double() / ids.numel() for language, ids in windows.items()])
    bar = shares.flatten().kthvalue(round(0.95 * shares.numel())).values
    above = shares > bar  # [languages, L, F]
    entropy = torch.special.entr(shares / shares.sum(0)).sum(0).masked_fill(~above.any(0), torch.inf)
    kept = torch.zeros(entropy.numel(), dtype=torch.bool)
    kept[entropy.flatten().topk(round(0.01 * entropy.numel()), largest=False).indices] = True
    members = above & kept.view_as(entropy)
    return {
        "windows": {language: len(ids) for language, ids in windows.items()},
        "positive": positive,
        "bar": bar,
        "byLanguage": {language: members[index].nonzero().tolist() for index, language in enumerate(windows)},
    }


def activations(source: Any, gate_owner: Any, neurons: Neurons, ids: Tensor) -> Tensor:
    """[neurons, windows]: mean act(gate), with the FFN's input from one model and the gate's weights from another."""
    inputs = trace(source, [block.mlp for block in blocks(source)], ids)[0]  # [L, B, T, D]
    owner = blocks(gate_owner)
    with torch.no_grad():
        values = [
            activation(owner[layer])(owner[layer].mlp.gate_proj(inputs[layer]))[..., unit] for layer, unit in neurons
        ]
    return torch.stack(values).double().mean(2)


def gate_rows(model: Any, neurons: Neurons) -> Tensor:
    return torch.stack([blocks(model)[layer].mlp.gate_proj.weight[unit] for layer, unit in neurons]).detach()


@torch.no_grad()
def silenced(model: Any, neurons: Neurons) -> Any:
    result = copy.deepcopy(model)
    for layer, unit in neurons:
        blocks(result)[layer].mlp.down_proj.weight[:, unit] = 0
    return result
