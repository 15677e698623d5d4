"""Has the user's own lm-evaluation-harness build a task's requests and grade the responses. No model runs here.

Each line of standard input is a JSON question, and each gets one line of JSON in reply.
"""

import functools
import hashlib
import json
import os
import random
import sys
from collections.abc import Callable
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

# Libraries print, so the replies get a copy of standard output that nothing else writes to.
REPLIES = os.fdopen(os.dup(1), "w", encoding="ascii")
os.dup2(2, 1)

import numpy  # noqa: E402
from lm_eval.api import metrics as known  # noqa: E402
from lm_eval.tasks import TaskManager  # noqa: E402

SEED = 1234


@functools.cache
def manager(with_defaults: bool) -> Any:
    return TaskManager(include_defaults=with_defaults)


def pooled_metrics(name: str, groups: list[Any]) -> set[str] | None:
    """The metrics of a group, if each is a mean over all its tasks' items together."""
    entries = [entry for group in groups for entry in group.aggregate_metric_list or []]
    if not entries or not all(entry.weight_by_size and entry.aggregation in ("mean", known.mean) for entry in entries):
        return None
    return {entry.metric for group in groups if group.name == name for entry in group.aggregate_metric_list or []}


def sources_of(name: str) -> list[str]:
    """What may decide how a user's own task is graded: its file, and the Python files beside it."""
    files = sorted(Path(name).parent.iterdir()) if os.path.isfile(name) else []
    return [
        hashlib.sha256(own.read_bytes()).hexdigest()
        for own in files
        if own.name == Path(name).name or own.suffix == ".py"
    ]


def keep_items_from_own_shots(task: Any) -> None:
    """The harness does so only where a task names its test split for the shots. Other items' draws stay the same."""
    sampler, context_of = task.sampler, task.fewshot_context
    draw = sampler.sample

    def sample(item: Any, *given: Any, **named: Any) -> list[Any]:
        drawn = draw(*given, **named)
        kept = [shot for shot in drawn if shot != item]
        spare = (shot for shot in sampler.df if shot != item and shot not in drawn)
        kept += islice(spare, len(drawn) - len(kept))
        if len(kept) < len(drawn):
            raise ValueError(f"only {len(kept)} rows can serve as shots for an item. Ask for fewer")
        return kept

    def context(doc: Any, *given: Any, **named: Any) -> Any:
        sampler.sample = functools.partial(sample, doc)
        return context_of(doc, *given, **named)

    task.fewshot_context = context


class Loaded:
    """A task, or a group of them, with the requests of every item."""

    def __init__(self, name: str, shots: int | None, chat: bool) -> None:
        self.name = name
        random.seed(0)
        numpy.random.seed(SEED)
        found = manager(not os.path.isfile(name)).load([name])
        self.tasks = list(found["tasks"].values())
        self.kept = None
        if len(self.tasks) > 1:
            self.kept = pooled_metrics(name, list(found["groups"].values()))
            if not self.kept:
                raise ValueError(
                    f"it is several tasks with no mean over all items. Name each: {', '.join(found['tasks'])}"
                )
        self.items: list[tuple[Any, list[Any]]] = []
        for task in self.tasks:
            if getattr(task, "UNSAFE_CODE", False) or getattr(task, "MULTIMODAL", False):
                raise ValueError("it runs the code that a model writes, or needs images or sound")
            own = task.get_config("num_fewshot")
            task.set_config(key="num_fewshot", value=(own or 0) if shots is None or own == 0 else shots)
            task.set_fewshot_seed(seed=SEED)
            if hasattr(task, "sampler"):
                keep_items_from_own_shots(task)
            task.build_all_requests(
                apply_chat_template=chat, fewshot_as_multiturn=chat, chat_template=self.mark if chat else None
            )
            by_document: dict[int, list[Any]] = {}
            for instance in task.instances:
                by_document.setdefault(instance.doc_id, []).append(instance)
            self.items += [(task, sorted(own, key=lambda instance: instance.idx)) for own in by_document.values()]
        self.values: dict[str, list[Any]] = {}

    def mark(self, messages: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
        """Stands for the conversation, which the caller puts in the model's template."""
        return f"\U0010fffc{json.dumps(messages).encode().hex()}\U0010fffc"

    def describe(self) -> dict[str, Any]:
        first = self.tasks[0]
        return {
            "task": first.task_name if len(self.tasks) == 1 else None,
            "items": len(self.items),
            "shots": first.get_config("num_fewshot"),
            "outputType": first.OUTPUT_TYPE,
            "versions": [version("lm_eval"), [task.config.metadata for task in self.tasks]],
            "sources": sources_of(self.name),
        }

    def requests(self, rows: list[int]) -> list[dict[str, Any]]:
        def shown(value: Any) -> str:
            return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=plain)

        return [
            {
                "text": shown(task.doc_to_text(instances[0].doc)),
                "target": shown(task.doc_to_target(instances[0].doc)),
                "document": shown(instances[0].doc),
                "requests": [
                    {"type": own.request_type, "arguments": own.args, "repeats": own.repeats} for own in instances
                ],
            }
            for task, instances in (self.items[row] for row in rows)
        ]

    def grade(self, rows: list[int], responses: list[list[Any]]) -> dict[str, Any]:
        chosen = [self.items[row] for row in rows]
        for (_, instances), own in zip(chosen, responses, strict=True):
            for instance, response in zip(instances, own, strict=True):
                instance.resps = [tuple(response) if isinstance(response, list) else response]
        for task in self.tasks:
            task._instances = [instance for own, instances in chosen if own is task for instance in instances]
            if task._instances:
                task.apply_filters()
        self.values = {}
        described = {}
        for place, (task, instances) in enumerate(chosen):
            filters = list(instances[0].filtered_resps)
            listed = list(task.higher_is_better())
            for key in filters:
                results = task.process_results(instances[0].doc, [own.filtered_resps[key] for own in instances])
                for metric in sorted(results, key=lambda own: listed.index(own) if own in listed else len(listed)):
                    if self.kept is None or metric in self.kept:
                        name = f"{metric},{key}" if len(filters) > 1 else metric
                        self.values.setdefault(name, [None] * len(chosen))[place] = results[metric]
                        described[name] = (
                            task.aggregation().get(metric, known.mean),
                            task.higher_is_better().get(metric),
                        )
        self.aggregations = {name: aggregation for name, (aggregation, _) in described.items()}
        return {
            name: {
                "values": self.values[name],
                "higherIsBetter": direction,
                "aggregation": aggregation.__name__
                if getattr(aggregation, "__module__", "") == known.__name__
                else None,
            }
            for name, (aggregation, direction) in described.items()
        }

    def aggregate(self, metric: str, subsets: list[list[int]]) -> list[float]:
        """The metric of the last grading, on each subset of its items."""
        values = self.values[metric]
        return [
            float(self.aggregations[metric]([values[own] for own in places if values[own] is not None]))
            for places in subsets
        ]


def plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else type(value).__name__


load: Callable[..., Loaded] = functools.cache(Loaded)

for line in sys.stdin.buffer:
    question = json.loads(line)
    try:
        reply = {"answer": getattr(load(*question["task"]), question["ask"])(*question["arguments"])}
    except Exception as error:
        reply = {"failure": f"{type(error).__name__}: {error}"}
    print(json.dumps(reply, default=plain), file=REPLIES, flush=True)
