"""Asks of each measure, on a real model and a checkpoint of it: does one position, feature or neuron decide a mean?"""

import argparse
from pathlib import Path
from typing import Any

import torch
from fixture_files import read_lines, write_json
from neurons import find_neurons
from probes import gates, layer_states, load_model, log_probabilities
from retrieval import centred, cosines, margins, matches, pooled_sentences, sentence_states, sinks
from torch import Tensor
from trainer_run import pack_windows
from transformers import AutoTokenizer

WINDOW = 512
WINDOWS = 6
LOSS_LINES = 30


def curve(vectors: list[Tensor]) -> Tensor:
    return matches(margins(cosines(*vectors)))["accuracy"]


def retrieval(model: Any, tokenizer: Any, sides: list[list[str]]) -> dict[str, Any]:
    """Curves by layer, with and without what might decide them."""
    states = [sentence_states(model, tokenizer, lines) for lines in sides]
    vectors = {
        pooling: [pooled_sentences(side, pooling) for side in states]
        for pooling in ("mean", "without-sinks", "weighted", "last")
    }
    sentences = [sentence for side in states for sentence in side]
    cleared = [[sentence * ~sinks(sentence)[..., None] for sentence in side] for side in states]
    kept = vectors["without-sinks"]
    variance = torch.cat([centred(side) for side in kept], 1).square().mean(1, keepdim=True)  # [L, 1, D]
    ordinary = variance < variance.amax(-1, keepdim=True)
    norms = [sentence.norm(dim=-1) for sentence in sentences]
    return {
        "curves": {pooling: curve(sides) for pooling, sides in vectors.items()}
        | {
            "centred": curve([centred(side) for side in kept]),
            "weighted without sinks": curve([pooled_sentences(side, "weighted") for side in cleared]),
            "without the largest feature": curve([side * ordinary for side in kept]),
        },
        "largestFeatureShare": (variance.amax(-1) / variance.sum(-1))[:, 0],
        "largestNormRatio": torch.stack([own.amax(1) / own.median(1).values for own in norms]).median(0).values,
        "sinksPerSentence": torch.stack([sinks(sentence).sum(1) for sentence in sentences]).double().mean(0),
    }


@torch.no_grad()
def loss(models: list[Any], tokenizer: Any, lines: list[str]) -> dict[str, float]:
    start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    rows = [torch.tensor([[start, *tokenizer.encode(line, add_special_tokens=False)]]) for line in lines]
    before, after = ([-log_probabilities(model, ids)[0] for ids in rows] for model in models)
    changes = [late - early for early, late in zip(before, after, strict=True)]
    total = torch.cat(changes).sum()
    return {
        "relativeChange": float(total / torch.cat(before).sum()),
        "firstTokenShareOfLoss": float(sum(own[0] for own in before) / torch.cat(before).sum()),
        "firstTokenShareOfChange": float(sum(own[0] for own in changes) / total),
    }


def neurons(models: list[Any], tokenizer: Any, sides: list[list[str]]) -> dict[str, float]:
    windows = {
        str(side): torch.tensor(pack_windows(tokenizer, lines, WINDOW)[:WINDOWS]) for side, lines in enumerate(sides)
    }
    layers, units = torch.tensor(find_neurons(models[1], windows)["byLanguage"]["1"]).T
    ids = windows["1"]
    before, after = (gates(model, ids)[1][layers, :, :, units] for model in models)  # [neurons, B, T]
    change = (after - before).double()
    at_sinks = sinks(layer_states(models[1], ids)).any(0)  # [B, T]
    by_neuron = change.sum((1, 2))
    return {
        "count": len(units),
        "change": float(change.mean()),
        "sinkShareOfPositions": float(at_sinks.double().mean()),
        "sinkShareOfChange": float((change * at_sinks).sum() / change.sum()),
        "largestNeuronShare": float(by_neuron.abs().max() / by_neuron.abs().sum()),
        "neuronsMovingWithTheMean": float((by_neuron.sign() == by_neuron.sum().sign()).double().mean()),
    }


def drift(models: list[Any]) -> dict[str, float]:
    """Over the layers' matrices: the most that one row or column holds of a sum that drift is made of."""
    before, after = (model.state_dict() for model in models)
    names = [name for name, tensor in before.items() if tensor.ndim == 2 and any(map(str.isdigit, name))]

    def shares(matrices: list[Tensor]) -> Tensor:
        return torch.stack([torch.maximum(own.sum(0).max(), own.sum(1).max()) / own.sum() for own in matrices])

    of_norm = shares([before[name].square() for name in names])
    return {
        "largestLineShareOfChange": float(shares([(after[name] - before[name]).abs() for name in names]).max()),
        "largestLineShareOfNorm": float(of_norm.max()),
        "medianLineShareOfNorm": float(of_norm.median()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", help="a folder or a Hub name")
    parser.add_argument("checkpoint", help="the base after some training on the second language")
    parser.add_argument("--parallel", type=Path, nargs=2, required=True, help="two files of one sentence a line")
    parser.add_argument("--pairs", type=int, default=100, help="how many of the first pairs the base retrieves")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()

    sides = [read_lines(path) for path in options.parallel]
    models = [load_model(options.base), load_model(options.checkpoint)]
    tokenizer = AutoTokenizer.from_pretrained(options.base)
    found = {
        "retrieval": retrieval(models[0], tokenizer, [lines[: options.pairs] for lines in sides]),
        "loss": [loss(models, tokenizer, lines[:LOSS_LINES]) for lines in sides],
        "neurons": neurons(models, tokenizer, sides),
        "drift": drift(models),
    }
    write_json(options.out, found)


if __name__ == "__main__":
    main()
