"""Cross-lingual sentence retrieval by layer, and the split of the layers into hub and interface."""

from typing import Any

import torch
from probes import layer_states
from torch import Tensor
from torch.nn.functional import normalize

NEIGHBOURS = 4
SINK_RATIO = 5


def sinks(states: Tensor) -> Tensor:
    """[..., T, D] -> [..., T]. torch's median of an even count is the lower one."""
    norms = states.norm(dim=-1)
    return norms > SINK_RATIO * norms.median(-1, keepdim=True).values


def pooled(states: Tensor, pooling: str) -> Tensor:
    """[L, T, D] -> [L, D]"""
    ranks = torch.arange(1, states.shape[1] + 1).to(states).expand(states.shape[:2])
    weights = {
        "mean": torch.ones_like(ranks),
        "without-sinks": (~sinks(states)).to(states),
        "weighted": ranks,
        "last": (ranks == states.shape[1]).to(states),
    }[pooling]
    return (weights[..., None] * states).sum(1) / weights.sum(1, keepdim=True)


def sentence_states(model: Any, tokenizer: Any, lines: list[str]) -> list[Tensor]:
    """Each [L, T, D]. Sentences run one at a time, so there is no padding to mask."""
    return [layer_states(model, torch.tensor([tokenizer.encode(line)]))[:, 0] for line in lines]


def pooled_sentences(sentences: list[Tensor], pooling: str) -> Tensor:
    """[L, N, D]"""
    return torch.stack([pooled(states.double(), pooling) for states in sentences], 1)


def sentence_vectors(model: Any, tokenizer: Any, lines: list[str], pooling: str = "mean") -> Tensor:
    return pooled_sentences(sentence_states(model, tokenizer, lines), pooling)


def centred(vectors: Tensor) -> Tensor:
    return vectors - vectors.mean(1, keepdim=True)


def cosines(first: Tensor, second: Tensor) -> Tensor:
    """[L, N, N], the first language down the rows."""
    return normalize(first, dim=-1) @ normalize(second, dim=-1).mT


def margins(cosine: Tensor) -> Tensor:
    rows = cosine.topk(NEIGHBOURS, dim=2).values.mean(2, keepdim=True)
    columns = cosine.topk(NEIGHBOURS, dim=1).values.mean(1, keepdim=True)
    return cosine / ((rows + columns) / 2 + 1e-6)


def summarise(hits: Tensor) -> dict[str, Any]:
    return {"hits": hits.int(), "accuracy": hits.double().mean(1)}


def matches(scores: Tensor) -> dict[str, Any]:
    best = scores.argmax(2)
    leaders = scores.topk(2, dim=2).values
    closest = (leaders[..., 0] - leaders[..., 1]).min()
    return summarise(best == torch.arange(best.shape[1])) | {"best": best, "smallestLead": closest}


def mexa(cosine: Tensor) -> dict[str, Any]:
    own = cosine.diagonal(dim1=1, dim2=2)
    others = cosine.masked_fill(torch.eye(cosine.shape[1], dtype=torch.bool), -torch.inf)
    return summarise((own > others.amax(2)) & (own > others.amax(1)))


def hub_layers(accuracy: Tensor) -> list[int]:
    """The upper cluster of exact 2-means: in one dimension, the best of all thresholds."""

    def spread(threshold: Tensor) -> float:
        clusters = accuracy[accuracy >= threshold], accuracy[accuracy < threshold]
        return sum(float((cluster - cluster.mean()).square().sum()) for cluster in clusters)

    return (accuracy >= min(accuracy.unique()[1:], key=spread)).nonzero()[:, 0].tolist()
