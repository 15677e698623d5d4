"""The paper's study as a PyTorch script. A swap points parameters at the base's tensors, and copies nothing."""

import math
from collections import defaultdict
from collections.abc import Callable
from statistics import fmean
from typing import Any, NamedTuple

import topics
import torch
from contender import Job, Outcome, contend, timed
from loading import load
from neuron_counts import firing, neuron_codes, windows_of
from sentence_retrieval import layer_accuracies
from torch import Tensor
from weight_drift import change, open_tensors

Weights = dict[str, Tensor]
Draw = dict[str, Any]

MODULES = {"layers": "", "attention": "self_attn.", "ffn": "mlp."}
TRACKED_TOKENS = 16_384


class Scores(NamedTuple):
    layers: list[float]
    accuracy: float
    log_likelihoods: list[float]


class Study:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.model, self.tokenizer = load(job["base"], job)
        self.base = {name: parameter.data for name, parameter in self.model.named_parameters()}
        self.task = topics.task_of(job)
        self.answer: dict[str, list[float]] = defaultdict(list)
        self.phases: dict[str, float] = defaultdict(float)
        topics.warm_up(self.model, self.tokenizer, self.task)

    def during(self, phase: str, work: Callable[..., Any], *arguments: Any) -> Any:
        seconds, result = timed(work, *arguments)
        self.phases[phase] += seconds
        return result

    def use(self, weights: Weights) -> None:
        for name, parameter in self.model.named_parameters():
            parameter.data = weights[name]

    def read(self, folder: str) -> Weights:
        files = open_tensors(folder, self.job["device"])
        return {name: file.get_tensor(name).to(self.model.dtype) for name, file in files.items()}

    def score(self, weights: Weights) -> Scores:
        self.use(weights)
        layers = self.during("retrieval", layer_accuracies, self.model, self.tokenizer, self.job)
        task = self.during("sib200", topics.score, self.model, self.tokenizer, self.task, self.job["batchSize"])
        return Scores(layers, task["accuracy"], task["logLikelihoods"])

    def swapped(self, weights: Weights, draw: Draw) -> Weights:
        module = MODULES[draw["take"].split("@")[0]]
        prefixes = tuple(f"model.layers.{layer}.{module}" for layer in draw["layers"])
        return weights | {name: tensor for name, tensor in self.base.items() if name.startswith(prefixes)}

    def drift(self, weights: Weights) -> list[float]:
        """Of attention and of the FFN: the sum of a layer's matrices' mean changes, averaged over layers."""
        changes = {name: change(tensor, weights[name])[0] for name, tensor in self.base.items()}
        matrices = {name: value for name, value in changes.items() if self.base[name].dim() == 2}
        layers = self.model.config.num_hidden_layers
        modules = MODULES["attention"], MODULES["ffn"]
        return [sum(value for name, value in matrices.items() if module in name) / layers for module in modules]

    def activation(self, weights: Weights, finds_neurons: bool) -> float:
        """The tracked neurons' mean activation. Finding neurons takes the other languages too."""
        self.use(weights)
        target, texts = self.job["target"], self.job["text"]
        windows = {
            language: windows_of(self.model, self.tokenizer, texts[language], self.job)
            for language in (texts if finds_neurons else [target])
        }
        firings = {language: firing(self.model, own) for language, own in windows.items()}
        if finds_neurons:
            self.answer["neurons"] += neuron_codes(list(firings.values()))
        # cptscope follows neurons on fewer windows. Those are run again off the clock, for an answer to compare.
        total, count = len(windows[target]), math.ceil(TRACKED_TOKENS / windows[target].shape[1])
        if 2 * count <= total:
            some = windows[target][[place * total // count for place in range(count)]]
            firings[target] = self.during("untimed", firing, self.model, some)
        means = firings[target].mean_activation
        return fmean([float(means[layer, unit]) for layer, unit in self.job["tracked"]] or [0.0])

    def measure_checkpoint(self, folder: str, base_activation: float) -> None:
        is_final = folder == self.job["checkpoints"][-1]
        weights = self.during("reading", self.read, folder)
        self.answer["drift"] += self.during("drift", self.drift, weights)
        activation = self.during("neurons", self.activation, weights, is_final)
        self.answer["activationChanges"].append(activation - base_activation)

        distinct = {draw["take"]: draw for draws in self.job["swaps"] for draw in draws}
        if self.job["onlyBase"]:
            # Nothing is shared between models, so each would take as long as the base did.
            self.phases["unscored"] += (1 + len(distinct)) * (self.phases["retrieval"] + self.phases["sib200"])
            return
        own = self.score(weights)
        self.answer["layerAccuracies"] += own.layers
        self.answer["taskAccuracies"].append(own.accuracy)
        by_take = {take: self.score(self.swapped(weights, draw)) for take, draw in distinct.items()}
        if is_final:
            self.answer["logLikelihoods"] += own.log_likelihoods
            for draws in self.job["swaps"]:
                self.answer["swapRetrieval"].append(fmean(fmean(by_take[draw["take"]].layers) for draw in draws))
        self.use(self.base)

    @torch.no_grad()
    def run(self) -> None:
        base = self.score(self.base)
        self.answer["layerAccuracies"] += base.layers
        self.answer["taskAccuracies"].append(base.accuracy)
        self.answer["logLikelihoods"] += base.log_likelihoods
        base_activation = self.during("neurons", self.activation, self.base, False)
        for folder in self.job["checkpoints"]:
            self.measure_checkpoint(folder, base_activation)


def measure(job: Job) -> Outcome:
    study = Study(job)
    seconds, _ = timed(study.run)
    seconds += study.phases["unscored"] - study.phases["untimed"]
    return {"seconds": seconds, "answer": study.answer, "details": study.phases}


if __name__ == "__main__":
    contend(measure)
