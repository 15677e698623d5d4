"""Language-specific neurons (LAPE), counted with forward hooks."""

import gzip
from functools import partial
from typing import Any, NamedTuple

import torch
from contender import Job, Outcome, contend, timed
from loading import load
from probes import activation, blocks
from torch import Tensor, nn

NEURON_STRIDE = 2**20


class Firing(NamedTuple):
    """Both [L, F]."""

    share: Tensor
    mean_activation: Tensor


def windows_of(model: Any, tokenizer: Any, path: str, job: Job) -> Tensor:
    ids: list[int] = []
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        for line in filter(str.strip, lines):
            ids += [*tokenizer.encode(line.rstrip("\n"), add_special_tokens=False), tokenizer.eos_token_id]
            if len(ids) >= job["tokens"]:
                break
    ids = ids[: job["tokens"]]
    window = min(job["window"], model.config.max_position_embeddings, len(ids))
    return torch.tensor(ids[: len(ids) // window * window]).view(-1, window)


@torch.inference_mode()
def firing(model: Any, windows: Tensor) -> Firing:
    """One window at a time, without the output head."""
    layers = blocks(model)
    counts, sums = torch.zeros(2, len(layers), model.config.intermediate_size, device=model.device)

    def record(layer: int, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        counts[layer] += (inputs[0][0] > 0).sum(0, dtype=torch.int32)
        sums[layer] += output[0].sum(0, dtype=torch.float32)

    hooks = [activation(block).register_forward_hook(partial(record, layer)) for layer, block in enumerate(layers)]
    for window in windows:
        model.base_model(window[None].to(model.device), use_cache=False)
    for hook in hooks:
        hook.remove()
    return Firing(counts.cpu().double() / windows.numel(), sums.cpu().double() / windows.numel())


def neuron_codes(firings: list[Firing]) -> list[int]:
    """One number for each language, layer and unit."""
    shares = torch.stack([own.share for own in firings])  # [languages, L, F]
    above = shares > shares.flatten().kthvalue(round(0.95 * shares.numel())).values
    entropy = torch.special.entr(shares / shares.sum(0)).sum(0).masked_fill(~above.any(0), torch.inf)
    ranks = entropy.flatten().argsort(stable=True).argsort().view_as(entropy)
    members = (above & (ranks < round(0.01 * entropy.numel()))).nonzero().tolist()
    return [(language * NEURON_STRIDE + layer) * NEURON_STRIDE + unit for language, layer, unit in members]


def find(model: Any, tokenizer: Any, job: Job) -> list[int]:
    return neuron_codes([firing(model, windows_of(model, tokenizer, path, job)) for path in job["text"].values()])


def count(job: Job) -> Outcome:
    seconds, codes = timed(find, *load(job["model"], job), job)
    return {"seconds": seconds, "answer": {"neurons": codes}}


if __name__ == "__main__":
    contend(count)
