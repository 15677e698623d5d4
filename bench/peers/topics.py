"""SIB-200 through lm-evaluation-harness, with its own defaults."""

import random
from pathlib import Path
from typing import Any
from unittest.mock import patch

import harness
from contender import Job, Outcome, contend, timed
from lm_eval import simple_evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from loading import load

HARNESS_SEED = 1234


def task_of(job: Job) -> harness.Task:
    """Fixed shots are those that the first item would draw."""
    task = harness.sib200(Path(job["sib200"]), job["shots"])
    if not job["fixedShots"]:
        return task
    splits = task["custom_dataset"]()
    drawn = random.Random(HARNESS_SEED).sample(range(len(splits["train"])), job["shots"])
    splits["train"] = splits["train"].select(drawn)
    return task | {"fewshot_config": {"sampler": "first_n"}}


def samples_of(model: Any, tokenizer: Any, task: harness.Task, batch_size: int, **options: Any) -> list[dict[str, Any]]:
    """The harness's listing of the installed software takes seconds, which a small sample would magnify: it is off."""
    with patch("lm_eval.evaluator.add_env_info"):
        results = simple_evaluate(
            HFLM(model, tokenizer=tokenizer, batch_size=batch_size),
            tasks=[dict(task)],
            task_manager=TaskManager(include_defaults=False),
            **options,
        )
    return sorted(results["samples"][task["task"]], key=lambda sample: sample["doc_id"])


def score(model: Any, tokenizer: Any, task: harness.Task, batch_size: int, limit: int | None = None) -> dict[str, Any]:
    scored = harness.choice_results(samples_of(model, tokenizer, task, batch_size, limit=limit))
    return {
        "accuracy": scored["acc"],
        "logLikelihoods": [value for item in scored["items"] for value in item["logLikelihoods"]],
    }


def warm_up(model: Any, tokenizer: Any, task: harness.Task) -> None:
    """The harness imports much of itself on first use."""
    score(model, tokenizer, task | {"num_fewshot": 0}, 1, limit=1)


def evaluate(job: Job) -> Outcome:
    model, tokenizer = load(job["model"], job)
    task = task_of(job)
    warm_up(model, tokenizer, task)
    runs = [timed(score, model, tokenizer, task, size) for size in job["batchSizes"]]
    seconds, result = min(runs, key=lambda run: run[0])
    return {
        "seconds": seconds,
        "answer": {"logLikelihoods": result["logLikelihoods"]},
        "details": [run[0] for run in runs],
    }


if __name__ == "__main__":
    contend(evaluate)
