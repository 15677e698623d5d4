"""Few-shot translation through lm-evaluation-harness, with the prompt of its FLORES tasks."""

import zlib
from pathlib import Path
from typing import Any

import harness
from contender import Job, Outcome, contend, timed
from fixture_files import read_lines
from loading import load
from topics import samples_of

SETTINGS = {
    "doc_to_text": "English sentence: {{source}}\nIrish sentence:",
    "doc_to_target": "reference",
    "fewshot_config": {"sampler": "first_n"},
    "generation_kwargs": {"until": ["\n"]},
    "metric_list": [{"metric": "chrf"}, {"metric": "bleu"}],
}


def score(model: Any, tokenizer: Any, task: harness.Task, batch_size: int, limit: int | None = None) -> dict[str, Any]:
    """Without the harness's bootstrap, which takes seconds."""
    samples = samples_of(model, tokenizer, task, batch_size, limit=limit, bootstrap_iters=0)
    return {"texts": [zlib.crc32(sample["filtered_resps"][0].encode()) for sample in samples]}


def evaluate(job: Job) -> Outcome:
    model, tokenizer = load(job["model"], job)
    sources, references = (read_lines(Path(file)) for file in job["parallel"])
    rows = [{"source": source, "reference": reference} for source, reference in zip(sources, references, strict=True)]
    task = harness.task("translation", job["shots"], {"test": rows}, SETTINGS)
    score(model, tokenizer, task | {"num_fewshot": 0, "generation_kwargs": {"max_gen_toks": 2}}, 1, limit=1)
    runs = [timed(score, model, tokenizer, task, size) for size in job["batchSizes"]]
    seconds, answer = min(runs, key=lambda run: run[0])
    return {"seconds": seconds, "answer": answer, "details": [run[0] for run in runs]}


if __name__ == "__main__":
    contend(evaluate)
