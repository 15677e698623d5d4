"""How far a Llama-shaped checkpoint's weights lie from its base, by tensor and by group."""

from typing import Any

import torch
from torch import Tensor

Weights = dict[str, Tensor]

ATTENTION = [f"self_attn.{name}_proj" for name in "qkvo"]
FFN = [f"mlp.{name}_proj" for name in ("gate", "up", "down")]


def change(before: Tensor, after: Tensor) -> dict[str, float]:
    difference = after.double() - before.double()
    return {"meanAbs": float(difference.abs().mean()), "relative": float(difference.norm() / before.double().norm())}


def group_drift(base: Weights, adapted: Weights, matrices: list[str], layers: list[int]) -> dict[str, Tensor | float]:
    def joined(names: list[str]) -> dict[str, float]:
        return change(*(torch.cat([weights[name].flatten() for name in names]) for weights in (base, adapted)))

    names = [[f"model.layers.{layer}.{matrix}.weight" for matrix in matrices] for layer in layers]
    by_matrix = torch.tensor([[joined([name])["meanAbs"] for name in row] for row in names], dtype=torch.float64)
    return {
        "weighted": sum(joined(row)["meanAbs"] for row in names) / len(layers),
        "unweighted": by_matrix.mean(),
        "maximum": by_matrix.amax(1).mean(),
        "relative": joined([name for row in names for name in row])["relative"],
        "relativeByLayer": sum(joined(row)["relative"] for row in names) / len(layers),
    }


def drift(base: Weights, adapted: Weights, hub: list[int], interface: list[int]) -> dict[str, Any]:
    return {
        "tensors": {name: change(base[name], adapted[name]) for name in base},
        "attention": group_drift(base, adapted, ATTENTION, sorted(hub + interface)),
        "ffn": group_drift(base, adapted, FFN, sorted(hub + interface)),
        "hub": group_drift(base, adapted, ATTENTION + FFN, hub),
        "interface": group_drift(base, adapted, ATTENTION + FFN, interface),
        "interfaceAttention": group_drift(base, adapted, ATTENTION, interface),
    }
