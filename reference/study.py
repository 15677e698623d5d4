"""Writes test/fixtures/study: a tiny training run, its data, and every measure of it in reference.json.

A key that names no model describes the final checkpoint. Retrieval's `hits` are [layer][sentence], from English to
Irish with the plain mean, and `smallestLead` is the least gap between a best and a second-best score.
"""

import copy
import shutil
from typing import Any

import harness
import torch
from drift import change, drift
from fixture_files import FIXTURES, read_lines, write_json
from neurons import Neurons, activations, find_neurons, gate_rows, silenced
from probes import load_model
from retrieval import centred, cosines, hub_layers, margins, matches, mexa, sentence_vectors
from study_data import write_data
from study_models import write_models
from trainer_run import pack_windows
from transformers import AutoTokenizer

Models = dict[str, Any]

OUT = FIXTURES / "study"
DATA = OUT / "data"
CHECKPOINTS = ["checkpoint-4", "checkpoint-8", "checkpoint-12"]
FINAL = CHECKPOINTS[-1]
LANGUAGES = ["eng", "gle"]
TARGET = "gle"
WINDOW = 32
MAX_GEN_TOKS = 24
# Each selector, with the prefixes of the tensors that it takes from the base.
HYBRIDS = {
    "layers@3-5": tuple(f"model.layers.{layer}." for layer in (3, 4, 5)),
    "attention@0-2": tuple(f"model.layers.{layer}.self_attn." for layer in (0, 1, 2)),
    "ffn@1,4": tuple(f"model.layers.{layer}.mlp." for layer in (1, 4)),
    "embeddings": ("model.embed_tokens.",),
}


def parallel_vectors(model: Any, tokenizer: Any, pooling: str = "mean") -> list[torch.Tensor]:
    return [sentence_vectors(model, tokenizer, read_lines(DATA / f"{name}.txt"), pooling) for name in LANGUAGES]


def retrieve(model: Any, tokenizer: Any, pooling: str = "mean") -> dict[str, Any]:
    return matches(margins(cosines(*parallel_vectors(model, tokenizer, pooling))))


def retrieval_variants(model: Any, tokenizer: Any) -> dict[str, Any]:
    first, second = parallel_vectors(model, tokenizer)
    return {
        "cosine": matches(cosines(first, second)),
        "centred": matches(margins(cosines(centred(first), centred(second)))),
        "backward": matches(margins(cosines(second, first))),
        "mexa": mexa(cosines(first, second)),
        "lastToken": retrieve(model, tokenizer, "last"),
        "positionWeighted": retrieve(model, tokenizer, "weighted"),
    }


def neuron_results(models: Models, tokenizer: Any) -> dict[str, Any]:
    windows = {
        name: torch.tensor(pack_windows(tokenizer, read_lines(DATA / f"text-{name}.txt"), WINDOW)) for name in LANGUAGES
    }
    found = find_neurons(models[FINAL], windows)
    assert all(found["byLanguage"].values()), "A language has no neurons: use another seed."
    neurons, ids = found["byLanguage"][TARGET], windows[TARGET]
    values = {name: activations(model, model, neurons, ids) for name, model in models.items()}
    base_rows = gate_rows(models["base"], neurons)
    sides = {"base": models["base"], "adapted": models[FINAL]}
    return found | {
        "window": WINDOW,
        "target": TARGET,
        "activation": {name: value.mean() for name, value in values.items()},
        "activationByNeuron": {name: value.mean(1) for name, value in values.items()},
        "gateDrift": {name: change(base_rows, gate_rows(models[name], neurons)) for name in CHECKPOINTS},
        "routing": {
            f"{source}Input{owner.title()}Weights": activations(sides[source], sides[owner], neurons, ids).mean(0)
            for source in sides
            for owner in sides
        },
    }


def loss_results(models: Models, tokenizer: Any, neurons: Neurons) -> dict[str, Any]:
    def measure(lines: list[str]) -> dict[str, Any]:
        return {
            "bytes": [len(line.encode()) for line in lines],
            "tokens": [len(tokenizer.encode(line, add_special_tokens=False)) for line in lines],
            "nats": {name: harness.nats(model, tokenizer, lines) for name, model in models.items()},
            "natsWindow32": harness.nats(models[FINAL], tokenizer, lines, WINDOW),
            "natsSilenced": harness.nats(silenced(models[FINAL], neurons), tokenizer, lines),
        }

    return {name: measure(read_lines(DATA / f"{name}.txt")) for name in LANGUAGES}


def task_results(models: Models, tokenizer: Any, task: harness.Task) -> dict[str, Any]:
    samples = {name: harness.evaluate(model, tokenizer, task) for name, model in models.items()}
    generates = task["output_type"] == "generate_until"
    summarise = harness.generation_results if generates else harness.choice_results
    return {
        "shots": task["num_fewshot"],
        "prompts": harness.prompts(samples[FINAL]),
        "results": {name: summarise(rows) for name, rows in samples.items()},
    } | ({"maxGenToks": task["generation_kwargs"]["max_gen_toks"]} if generates else {})


def hybrid_results(models: Models, tokenizer: Any, prefixes: tuple[str, ...], task: harness.Task) -> dict[str, Any]:
    hybrid = copy.deepcopy(models[FINAL])
    taken = {name: tensor for name, tensor in models["base"].state_dict().items() if name.startswith(prefixes)}
    hybrid.load_state_dict(hybrid.state_dict() | taken)
    return {
        "retrieval": retrieve(hybrid, tokenizer),
        "sib200": harness.choice_results(harness.evaluate(hybrid, tokenizer, task)),
    }


def measure_study(models: Models, tokenizer: Any) -> dict[str, Any]:
    retrieval = {name: retrieve(model, tokenizer) for name, model in models.items()}
    accuracy = retrieval[FINAL]["accuracy"]
    hub = hub_layers(accuracy)
    interface = [layer for layer in range(len(accuracy)) if layer not in hub]
    neurons = neuron_results(models, tokenizer)
    sib200 = harness.sib200(DATA / "sib200", 3)
    tasks = [
        sib200,
        harness.belebele(DATA / "belebele.jsonl", 1),
        harness.choices(DATA / "choices.jsonl"),
        harness.irishqa(DATA / "irishqa", 2, MAX_GEN_TOKS),
    ]
    base_weights = models["base"].state_dict()
    return {
        "retrieval": retrieval,
        "retrievalVariants": retrieval_variants(models[FINAL], tokenizer),
        "hub": hub,
        "interface": interface,
        "drift": {name: drift(base_weights, models[name].state_dict(), hub, interface) for name in CHECKPOINTS},
        "neurons": neurons,
        "loss": loss_results(models, tokenizer, neurons["byLanguage"][TARGET]),
        "tasks": {task["task"]: task_results(models, tokenizer, task) for task in tasks},
        "hybrids": {name: hybrid_results(models, tokenizer, prefixes, sib200) for name, prefixes in HYBRIDS.items()},
    }


def main() -> None:
    torch.set_num_threads(1)  # The order of sums, and so the trained weights, would depend on the count of cores.
    shutil.rmtree(OUT, ignore_errors=True)
    write_data(DATA)
    write_models(OUT)
    models = {"base": load_model(OUT / "base")} | {name: load_model(OUT / "run" / name) for name in CHECKPOINTS}
    write_json(OUT / "reference.json", measure_study(models, AutoTokenizer.from_pretrained(OUT / "base")))


if __name__ == "__main__":
    main()
