"""Runs the tasks and the rolling log-likelihood through lm-evaluation-harness itself."""

import csv
import json
from pathlib import Path
from typing import Any

from datasets import Dataset, DatasetDict
from fixture_files import read_lines
from lm_eval import simple_evaluate
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

Task = dict[str, Any]
Rows = list[dict[str, Any]]

MULTIPLE_CHOICE = {"output_type": "multiple_choice", "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}]}


def task(name: str, shots: int, splits: dict[str, Rows], settings: Task) -> Task:
    """Shots come from the train split where there is one, otherwise from the other test items."""
    dataset = DatasetDict({split: Dataset.from_list(rows) for split, rows in splits.items()})
    return settings | {
        "task": name,
        "custom_dataset": lambda **_: dataset,
        "test_split": "test",
        "fewshot_split": "train" if "train" in splits else "test",
        "num_fewshot": shots,
    }


def read_table(path: Path) -> Rows:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def read_json_lines(path: Path) -> Rows:
    return [json.loads(line) for line in read_lines(path)]


def sib200(folder: Path, shots: int) -> Task:
    labels = read_lines(folder / "labels.txt")
    settings = {
        "doc_to_text": 'The category of "{{text}}" is:',
        "doc_to_choice": labels,
        "doc_to_target": lambda row: labels.index(row["category"]),
        "fewshot_delimiter": "\n",
    }
    splits = {split: read_table(folder / f"{split}.tsv") for split in ("train", "test")}
    return task("sib200", shots, splits, MULTIPLE_CHOICE | settings)


def belebele(path: Path, shots: int) -> Task:
    settings = {
        "doc_to_text": "P: {{flores_passage}}\nQ: {{question}}\n"
        "A: {{mc_answer1}}\nB: {{mc_answer2}}\nC: {{mc_answer3}}\nD: {{mc_answer4}}\nAnswer:",
        "doc_to_choice": ["A", "B", "C", "D"],
        "doc_to_target": lambda row: int(row["correct_answer_num"]) - 1,
        "fewshot_config": {"sampler": "first_n"},
    }
    return task("belebele", shots, {"test": read_json_lines(path)}, MULTIPLE_CHOICE | settings)


def choices(path: Path) -> Task:
    settings = {"doc_to_text": "context", "doc_to_choice": "choices", "doc_to_target": "answer"}
    return task("choices", 0, {"test": read_json_lines(path)}, MULTIPLE_CHOICE | settings)


def irishqa(folder: Path, shots: int, max_gen_toks: int) -> Task:
    settings = {
        "output_type": "generate_until",
        "description": "Sliocht eolas as an gcomhthéacs chun an cheist a fhreagairt:\n\n",
        "doc_to_text": "Comhthéacs: {{context}}\nCeist: {{question}}\nFreagra:",
        "doc_to_target": "answer",
        "generation_kwargs": {"until": ["\n", ".", ","], "do_sample": False, "max_gen_toks": max_gen_toks},
        "metric_list": [{"metric": "exact_match", "ignore_case": True, "ignore_punctuation": True}],
    }
    files = {"train": "context_fewshot.json", "test": "context_test.json"}
    splits = {split: json.loads((folder / name).read_text(encoding="utf-8")) for split, name in files.items()}
    return task("irishqa", shots, splits, settings)


def evaluate(model: Any, tokenizer: Any, config: Task, limit: int | None = None) -> Rows:
    """The harness's record of each item, in file order."""
    results = simple_evaluate(
        HFLM(model, tokenizer=tokenizer, batch_size=1),
        tasks=[dict(config)],
        task_manager=TaskManager(include_defaults=False),
        limit=limit,
        bootstrap_iters=0,
    )
    return sorted(results["samples"][config["task"]], key=lambda sample: sample["doc_id"])


def prompts(samples: Rows) -> list[str]:
    return [sample["arguments"][0][0] for sample in samples]


def choice_item(sample: dict[str, Any]) -> dict[str, Any]:
    """The harness reports only whether it was right, so the predictions are rebuilt and checked against that."""
    scores = [score for score, _ in sample["filtered_resps"]]
    lengths = [len(continuation.removeprefix(" ")) for _, continuation in sample["arguments"]]
    normalised = [score / length for score, length in zip(scores, lengths, strict=True)]
    predicted, predicted_norm = scores.index(max(scores)), normalised.index(max(normalised))
    gold = int(sample["target"])
    assert (predicted == gold, predicted_norm == gold) == (sample["acc"], sample["acc_norm"])
    return {"logLikelihoods": scores, "predicted": predicted, "predictedNorm": predicted_norm, "gold": gold}


def choice_results(samples: Rows) -> dict[str, Any]:
    return {
        "acc": sum(sample["acc"] for sample in samples) / len(samples),
        "accNorm": sum(sample["acc_norm"] for sample in samples) / len(samples),
        "items": [choice_item(sample) for sample in samples],
    }


def generation_results(samples: Rows) -> dict[str, Any]:
    return {
        "generations": [sample["filtered_resps"][0] for sample in samples],
        "exactMatch": [sample["exact_match"] for sample in samples],
    }


def nats(model: Any, tokenizer: Any, lines: list[str], max_length: int | None = None) -> list[float]:
    """Each line's loss. The harness puts BOS before the text itself: left on, the tokenizer would add a second one."""
    scorer = HFLM(model, tokenizer=tokenizer, batch_size=1, max_length=max_length, add_bos_token=False)
    requests = [Instance("loglikelihood_rolling", {}, (line,), index) for index, line in enumerate(lines)]
    return [-score for score in scorer.loglikelihood_rolling(requests, disable_tqdm=True)]
