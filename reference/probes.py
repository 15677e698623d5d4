"""Loads a transformers model in float32 and reads its inner values through hooks."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM


def load_model(source: str | Path, **options: Any) -> Any:
    """Fails where transformers would only warn: on a missing, unexpected or misshapen tensor."""
    loaded: Any = AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.float32, attn_implementation="eager", output_loading_info=True, **options
    )
    model, found = loaded
    problems = {kind: sorted(keys) for kind, keys in found.items() if keys}
    if problems:
        raise SystemExit(f"{source} does not load cleanly: {problems}")
    return model.eval()


def blocks(model: Any) -> Any:
    return model.base_model.h if model.config.model_type == "gpt2" else model.base_model.layers


def activation(block: Any) -> nn.Module:
    """The FFN's non-linearity. Its input is the gate's pre-activation, however the family stores the gate."""
    return next(getattr(block.mlp, name) for name in ("act_fn", "activation_fn", "act") if hasattr(block.mlp, name))


@torch.no_grad()
def trace(model: Any, modules: list[nn.Module], ids: Tensor) -> tuple[Tensor, Tensor]:
    """The first input and the output of each module on ids [B, T], both [modules, B, T, width]."""
    seen: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def record(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        seen[module] = (inputs[0], output)

    hooks = [module.register_forward_hook(record) for module in modules]
    model.base_model(ids, use_cache=False)
    for hook in hooks:
        hook.remove()
    return torch.stack([seen[module][0] for module in modules]), torch.stack([seen[module][1] for module in modules])


def gates(model: Any, ids: Tensor) -> tuple[Tensor, Tensor]:
    """The gate before and after its activation, both [L, B, T, F]."""
    return trace(model, [activation(block) for block in blocks(model)], ids)


def layer_states(model: Any, ids: Tensor) -> Tensor:
    """[L, B, T, D]: each block's output, the last after the final norm."""
    body = model.base_model
    final_norm = next(getattr(body, name) for name in ("norm", "final_layer_norm", "ln_f") if hasattr(body, name))
    return trace(model, [*blocks(model)[:-1], final_norm], ids)[1]


def log_probabilities(model: Any, ids: Tensor) -> Tensor:
    """[B, T - 1]: of each token after the first, given those before it."""
    logits = model(ids, use_cache=False).logits[:, :-1]
    return logits.log_softmax(-1).gather(-1, ids[:, 1:, None])[..., 0]
