"""Loads a model before the clock starts."""

from typing import Any

import torch
from contender import Job
from transformers import AutoModelForCausalLM, AutoTokenizer


def load(folder: str, job: Job) -> tuple[Any, Any]:
    """With fused attention. One short pass pages the weights in and starts the threads."""
    dtype = getattr(torch, job["precision"])
    model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, attn_implementation="sdpa")
    with torch.no_grad():
        model.to(job["device"]).eval()(torch.zeros(1, 8, dtype=torch.long, device=job["device"]))
    return model, AutoTokenizer.from_pretrained(folder)
