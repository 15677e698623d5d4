"""Records the prompts that lm-evaluation-harness builds, for test/data/prompts.test.ts.

With no arguments it rewrites test/fixtures/data/prompts.json. The options point it at other data.
"""

import argparse
import json
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

import lm_eval
from lm_eval.api.task import ConfigurableTask
from lm_eval.tasks._yaml_loader import load_yaml
from lm_eval.utils import apply_template

FIXTURES = Path(__file__).resolve().parent.parent / "test/fixtures/data"
TOPICS = ["science/technology", "travel", "politics", "sports", "health", "entertainment", "geography"]
IRISHQA_WORDS = {
    "": ("Sliocht eolas as an gcomhthéacs chun an cheist a fhreagairt:\n\n", "Comhthéacs", "Ceist", "Freagra"),
    "_en": ("Extract information from the context to answer the question:\n\n", "Context", "Question", "Answer"),
}

ROW = {"word": " éA😀.. ", "words": ["it's", 'a "b"', "c\u200b\t"], "n": 3, "nothing": None, "map": {"k": [1, True]}}
TEMPLATES = [
    "{{word}}\n",
    "{{words}} {{map}} {{nothing}} {{n > 2}} {{(1, 2)|list}}",
    "{{word.strip()}}|{{word.strip(' .')}}|{{word.lstrip()}}|{{word.rstrip('. ')}}|{{word|trim|capitalize}}",
    "{{word|length}} {{word[1:4]}} {{word[3]}} {{word.index('.')}} {{words.index('a \"b\"')}} {{words[-1]}}",
    "{{', '.join(words)}} {{words|join('/')}} {{map.k|join}} {{words|string}} {{nothing ~ n ~ true}}",
    "{{word.replace('.', '$&')}} {{word|replace('.', '!', 1)}} {{'ab'.replace('', '-')}} {{word.upper().split()}}",
    "{{n == '3'}} {{n == 3}} {{n != 3.0}} {{[1] == [1]}} {{n + 1}} {{n / 3}} {{n / 2 + 1.5}} {{'7'|int - 1}}",
    "{{absent|default('x')}} {{absent is defined}} {{map.other is defined}} {{'y' if n > 5}} {{map.get('z', 0)}}",
    "  {% if n %}\n a\n  {% else %}b{% endif %}\n{# c #}\n{%- for i in range(1, n) -%} {{i}} {% endfor %}\n\n",
    "{% set first = words|first %}{{first}} {% for key, value in map.items() %}{{key}}={{value}}{% endfor %}",
    "{{n in ['3']}} {{'k' in map}} {{n ~ 1.5}} {{[0.25]}} {{('a', 'b').index('b')}} {{map.keys()|list}}",
]


def local(loader: str, **files: Path) -> dict[str, Any]:
    return {"dataset_path": loader, "dataset_kwargs": {"data_files": {name: str(path) for name, path in files.items()}}}


def sib200(folder: Path) -> dict[str, Any]:
    config = local("csv", train=folder / "train.tsv", test=folder / "test.tsv")
    config["dataset_kwargs"]["delimiter"] = "\t"
    return config | {
        "output_type": "multiple_choice",
        "test_split": "test",
        "fewshot_split": "train",
        "fewshot_delimiter": "\n",
        "doc_to_text": 'The category of "{{text}}" is:',
        "doc_to_choice": TOPICS,
        "doc_to_target": "category",
    }


def belebele(path: Path) -> dict[str, Any]:
    shipped = load_yaml(Path(lm_eval.__file__).parent / "tasks/belebele/belebele_eng_Latn.yaml")
    return shipped | local("json", test=path) | {"dataset_name": None}


def irishqa(folder: Path, suffix: str) -> dict[str, Any]:
    description, context, question, answer = IRISHQA_WORDS[suffix]
    return local(
        "json", validation=folder / f"context_test{suffix}.json", fewshot=folder / f"context_fewshot{suffix}.json"
    ) | {
        "validation_split": "validation",
        "fewshot_split": "fewshot",
        "description": description,
        "doc_to_text": context + ": {{context}}\n" + question + ": {{question}}\n" + answer + ":",
        "doc_to_target": "{{answer}}",
        "generation_kwargs": {"until": ["\n", ".", ","]},
    }


def items_of(config: dict[str, Any], shots: int) -> list[dict[str, Any]]:
    task = ConfigurableTask(config={"task": "reference"} | config | {"num_fewshot": shots})
    task.set_fewshot_seed(1234)
    task.build_all_requests()
    items: dict[int, dict[str, Any]] = {}
    for request in task.instances:
        context, continuation = request.arguments
        item = items.setdefault(request.doc_id, {"row": request.doc_id, "context": context})
        target = task.doc_to_target(request.doc)
        if task.OUTPUT_TYPE == "generate_until":
            item["answers"] = target
        else:
            item.setdefault("continuations", []).append(continuation)
            item["gold"] = target if isinstance(target, int) else task.doc_to_choice(request.doc).index(target)
    return list(items.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sib200", type=Path, default=FIXTURES / "sib200")
    parser.add_argument("--belebele", type=Path, default=FIXTURES / "belebele.jsonl")
    parser.add_argument("--irishqa", type=Path, default=FIXTURES / "irishqa")
    parser.add_argument("--out", type=Path, default=FIXTURES / "prompts.json")
    paths = argparse.Namespace(**{name: path.resolve() for name, path in vars(parser.parse_args()).items()})
    # The harness looks for data files in the working folder.
    os.chdir(FIXTURES / "tasks")
    cases = [
        ("sib200:", paths.sib200, sib200(paths.sib200), 10),
        ("sib200:", paths.sib200, sib200(paths.sib200), 2),
        ("belebele:", paths.belebele, belebele(paths.belebele), 0),
        ("belebele:", paths.belebele, belebele(paths.belebele), 2),
        ("irishqa:", paths.irishqa, irishqa(paths.irishqa, ""), 5),
        ("irishqa:", paths.irishqa / "context_test_en.json", irishqa(paths.irishqa, "_en"), 5),
        ("choices:", Path.cwd() / "choices.jsonl", load_yaml("_base.yaml"), 4),
    ]
    for path in sorted(Path.cwd().glob("[a-z]*.yaml")):
        config = load_yaml(path)
        cases.append(("", path, config, config["num_fewshot"]))
    recorded = {
        "harness": version("lm_eval"),
        "tasks": [
            {
                "scheme": scheme,
                "path": os.path.relpath(path, FIXTURES),
                "shots": shots,
                "items": items_of(config, shots),
            }
            for scheme, path, config, shots in cases
        ],
        "row": ROW,
        "templates": [[template, apply_template(template, ROW)] for template in TEMPLATES],
    }
    paths.out.write_text(json.dumps(recorded, ensure_ascii=False, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
