"""Loads a model before the clock starts."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def load(folder: str) -> tuple[Any, Any]:
    """In float32, with fused attention. One short pass pages the weights in and starts the threads."""
    model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="sdpa")
    with torch.no_grad():
        model.eval()(torch.zeros(1, 8, dtype=torch.long))
    return model, AutoTokenizer.from_pretrained(folder)
