"""Retrieval at every layer with transformers, the usual way and tuned."""

from pathlib import Path
from typing import Any

import torch
from contender import Job, Outcome, contend, timed
from fixture_files import read_lines
from loading import load
from retrieval import SINK_RATIO, cosines, margins
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

BATCH = 32
# Fewer would leave a GPU waiting for its kernels to be launched.
TUNED_GPU_BATCH = 256
MOST_PADDING = 0.1
FEWEST_TOKENS = 256


def pooled(model: Any, sentences: list[list[int]], tuned: bool) -> Tensor:
    """[L, B, D]. Padding comes last, where causal attention never sees it, so the tuned way passes no mask."""
    ids = pad_sequence([torch.tensor(sentence) for sentence in sentences], batch_first=True).to(model.device)
    lengths = torch.tensor([len(sentence) for sentence in sentences], device=model.device)[:, None]
    mask = torch.arange(ids.shape[1], device=model.device) < lengths
    if tuned:
        states = model.base_model(ids, output_hidden_states=True, use_cache=False).hidden_states
    else:
        states = model(ids, attention_mask=mask, output_hidden_states=True, use_cache=False).hidden_states
    return torch.stack([without_sinks(state.float(), mask) for state in states[1:]])


def without_sinks(state: Tensor, mask: Tensor) -> Tensor:
    """[B, T, D] -> [B, D]"""
    norms = state.norm(dim=-1).masked_fill(~mask, torch.nan)
    kept = norms <= SINK_RATIO * norms.nanmedian(1, keepdim=True).values
    return ((kept / kept.sum(1, keepdim=True))[:, None] @ state)[:, 0]


def batch_limit(job: Job) -> int:
    return BATCH if job["device"] == "cpu" else TUNED_GPU_BATCH


def batches_by_length(lengths: list[int], most: int) -> list[list[int]]:
    """Longest first. A batch ends early once padding would grow, or a small sample would gain little from sorting."""
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        batch = batches[-1] if batches else []
        longest = lengths[batch[0]] if batch else 0
        padding = sum(longest - lengths[member] for member in [*batch, index])
        is_lean = padding <= MOST_PADDING * longest * (len(batch) + 1) or longest * len(batch) < FEWEST_TOKENS
        if 0 < len(batch) < most and is_lean:
            batch.append(index)
        else:
            batches.append([index])
    return batches


@torch.inference_mode()
def layer_accuracies(model: Any, tokenizer: Any, job: Job) -> list[float]:
    first, second = (read_lines(Path(path)) for path in job["parallel"])
    sentences, pairs = tokenizer(first + second).input_ids, len(first)
    if job["tuned"]:
        batches = batches_by_length([len(sentence) for sentence in sentences], batch_limit(job))
    else:
        starts = range(0, pairs, BATCH)
        batches = [list(range(side + at, side + min(at + BATCH, pairs))) for side in (0, pairs) for at in starts]
    vectors = torch.cat([pooled(model, [sentences[index] for index in batch], job["tuned"]) for batch in batches], 1)
    vectors = vectors[:, torch.tensor([index for batch in batches for index in batch]).argsort()]
    best = margins(cosines(vectors[:, :pairs], vectors[:, pairs:])).argmax(2).cpu()
    return (best == torch.arange(pairs)).double().mean(1).tolist()


def retrieve(job: Job) -> Outcome:
    loading, loaded = timed(load, job["model"], job)
    seconds, accuracies = timed(layer_accuracies, *loaded, job)
    return {"seconds": seconds, "answer": {"layerAccuracies": accuracies}, "details": {"loading": loading}}


if __name__ == "__main__":
    contend(retrieve)
