"""Drift of every tensor, streamed from safetensors files one tensor at a time."""

from pathlib import Path
from typing import Any

import torch
from contender import Job, Outcome, contend, timed
from safetensors import safe_open
from torch import Tensor

# Pieces of this many values stay in the processor's cache, and are short enough to sum in float32.
PIECE = 2**18


def open_tensors(folder: str, device: str) -> dict[str, Any]:
    """The open file that holds each tensor."""
    files = [safe_open(path, "pt", device) for path in Path(folder).glob("*.safetensors")]
    return {name: file for file in files for name in file.keys()}


def change(before: Tensor, after: Tensor) -> tuple[float, float]:
    """The mean absolute change, and the relative change."""
    absolute = squared = size = 0.0
    piece = PIECE if before.is_cpu else before.numel()
    for stored, moved in zip(before.flatten().split(piece), after.flatten().split(piece), strict=True):
        values = stored.float()
        difference = moved.float() - values
        size += float(values @ values)
        squared += float(difference @ difference)
        absolute += float(difference.abs_().sum())
    return absolute / before.numel(), (squared / size) ** 0.5 if size else 0.0


@torch.inference_mode()
def all_changes(job: Job) -> list[float]:
    base, model = (open_tensors(job[side], job["device"]) for side in ("base", "model"))
    return [
        value for name in sorted(model) for value in change(base[name].get_tensor(name), model[name].get_tensor(name))
    ]


def compare(job: Job) -> Outcome:
    seconds, values = timed(all_changes, job)
    return {"seconds": seconds, "answer": {"drift": values}}


if __name__ == "__main__":
    contend(compare)
