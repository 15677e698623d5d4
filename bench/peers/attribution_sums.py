"""Attribution by autograd: each gradient times its weight's change, summed by tensor, head, neuron and token."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from contender import Job, Outcome, contend, timed
from fixture_files import read_lines
from loading import load
from sentence_retrieval import batch_limit, batches_by_length
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from weight_drift import open_tensors

IGNORED = -100


def nats(model: Any, sentences: list[list[int]]) -> Tensor:
    labels = pad_sequence([torch.tensor(ids) for ids in sentences], batch_first=True, padding_value=IGNORED)
    labels = labels.to(model.device)
    logits = model(labels[:, :-1].clamp(min=0), use_cache=False).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels[:, 1:].flatten(), reduction="sum")


def attribute(model: Any, tokenizer: Any, job: Job) -> dict[str, list[float]]:
    lines = read_lines(Path(job["text"]["gle"]))
    start = tokenizer.bos_token_id if tokenizer.bos_token_id is not None else tokenizer.eos_token_id
    sentences = [[start, *ids] for ids in tokenizer(lines, add_special_tokens=False).input_ids]
    groups = batches_by_length([len(ids) for ids in sentences], batch_limit(job))
    batches = [[sentences[index] for index in group] for group in groups]
    parameters = dict(model.named_parameters())
    originals, files = open_tensors(job["base"], job["device"]), open_tensors(job["model"], job["device"])
    base = {name: originals[name].get_tensor(name) for name in parameters}
    change = {name: files[name].get_tensor(name).to(model.dtype) - base[name] for name in parameters}

    @torch.no_grad()
    def move_to(at: float) -> None:
        for name, parameter in parameters.items():
            torch.add(base[name], change[name], alpha=at, out=parameter)

    losses = []
    with torch.no_grad():
        for end in (0, 1):
            move_to(end)
            losses.append(sum(nats(model, batch).item() for batch in batches))
    # Along the axis that holds a tensor's heads, neurons or tokens.
    along: dict[str, Any] = dict.fromkeys(parameters, 0)
    for root, weight in zip(*np.polynomial.legendre.leggauss(job["points"]), strict=True):
        move_to((root + 1) / 2)
        for batch in batches:
            nats(model, batch).backward()
        for name, parameter in parameters.items():
            terms = parameter.grad.mul_(change[name]).view(len(parameter), -1)
            axis = 0 if "o_proj" in name or "down_proj" in name else 1
            along[name] = along[name] - weight / 2 * terms.sum(axis, dtype=torch.float32)
        model.zero_grad()
    scale = 1 / np.log(2) / sum(len(line.encode()) for line in lines)
    neurons = [
        torch.stack([own for name, own in along.items() if f".{layer}.mlp." in name]).sum(0)
        for layer in range(model.config.num_hidden_layers)
    ]
    return {
        "losses": [scale * loss for loss in losses],
        "shares": [scale * along[name].sum().item() for name in sorted(along)],
        "neuronShares": (scale * torch.cat(neurons).double()).tolist(),
    }


def measure(job: Job) -> Outcome:
    seconds, answer = timed(attribute, *load(job["base"], job), job)
    return {"seconds": seconds, "answer": answer}


if __name__ == "__main__":
    contend(measure)
