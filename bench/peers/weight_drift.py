"""Drift of every tensor, streamed from safetensors files one tensor at a time."""

from pathlib import Path
from typing import Any

import torch
from contender import Job, Outcome, contend, timed
from safetensors import safe_open
from torch import Tensor
from torch.linalg import vector_norm


def open_tensors(folder: str) -> dict[str, Any]:
    """The open file that holds each tensor."""
    files = [safe_open(path, "pt") for path in Path(folder).glob("*.safetensors")]
    return {name: file for file in files for name in file.keys()}


def norm(values: Tensor) -> float:
    """By rows first: one float32 sum over a whole matrix loses the fourth digit."""
    return float(vector_norm(vector_norm(values, dim=-1).double()))


def change(before: Tensor, after: Tensor) -> tuple[float, float]:
    """The mean absolute change, and the relative change."""
    difference, size = after - before, norm(before)
    relative = norm(difference) / size if size else 0.0
    return float(difference.abs_().mean()), relative


@torch.inference_mode()
def all_changes(job: Job) -> list[float]:
    base, model = open_tensors(job["base"]), open_tensors(job["model"])
    return [
        value
        for name in sorted(model)
        for value in change(base[name].get_tensor(name).float(), model[name].get_tensor(name).float())
    ]


def compare(job: Job) -> Outcome:
    seconds, values = timed(all_changes, job)
    return {"seconds": seconds, "answer": {"drift": values}}


if __name__ == "__main__":
    contend(compare)
