"""Writes test/fixtures/tasks/: data, task files, and what lm-evaluation-harness and sacreBLEU make of them.

With --model and --out, it scores another model on the same tasks and writes only that file.
"""

import argparse
import os
import random
import re
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import sacrebleu
from fixture_files import FIXTURES, declaration_articles, write_json, write_lines
from lm_eval import simple_evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from task_data import own_tasks, write_datasets, write_own_tasks

FOLDER = FIXTURES / "tasks"
POSITIONS = 1536
TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}\n"
    "[{{ turn.role | upper }}] {{ turn.content | trim }}{{ eos_token if turn.role == 'assistant' }}\n"
    "{% endfor %}\n"
    "{% if add_generation_prompt %}[ASSISTANT]\n{% endif %}"
)
INSTALLED = """belebele_eus_Latn xnli_fr xstorycloze_eu xcopa_et xwinograd_fr arc_easy hellaswag global_mmlu_fr
multiblimp_gle mgsm_direct_fr lambada_openai wikitext basque_bench_flores_en-eu wmt16-en-de paws_fr
truthfulqa_mc2 ifeval afrixnli_en_direct_swa eus_trivia piqa_eu xcopa_eu""".split()
IN_CHAT = ["metrics.yaml", "prefix.yaml", "contexts.yaml", "translation.yaml", "belebele_eus_Latn", "xcopa_et"]
PATTERNS = [r"(\d+),(\d)", r"(?i)\bÉ\w*", r"^a.|b$", r"(?ms)^b.*?$", r"[\w\-\#]{,3}\.", r"(?P<x>a)(?P=x){", r"[]a]\S\Z"]
SUBJECTS = ["é1 Éan aa{ ٣,٤ 12,3.", "a\rb\n", "b-#.\nb ]\x85", "x ]b"]


def scores(model: HFLM, manager: TaskManager, name: str, chat: bool) -> dict[str, Any]:
    results = simple_evaluate(
        model,
        tasks=[name],
        task_manager=manager,
        bootstrap_iters=0,
        apply_chat_template=chat,
        # Every split has the same rows here, and only Belebele keeps an item out of its own shots.
        num_fewshot=1 if chat and name.startswith("belebele") else None,
    )
    totals = {
        key: value
        for key, value in results["results"][Path(name).stem].items()
        if re.fullmatch(r"(?!.*stderr).*,.*", key)
    }
    is_filtered = len({key.split(",")[1] for key in totals}) > 1
    items: dict[tuple[str, int], dict[str, Any]] = {}
    for task, samples in results["samples"].items():
        for sample in samples:
            item = items.setdefault(
                (task, sample["doc_id"]), {"responses": [own[0] for own in sample["resps"]], "values": {}}
            )
            for metric in sample["metrics"]:
                item["values"][f"{metric},{sample['filter']}" if is_filtered else metric] = sample[metric]
            if chat:
                item["prompt"] = sample["arguments"][0][0]
    metrics = {key if is_filtered else key.split(",")[0]: value for key, value in totals.items()}
    return {"metrics": metrics, "items": list(items.values())}


def translation_scores(language: str) -> dict[str, Any]:
    """Paragraphs of the Declaration, against copies with pieces dropped, repeated and added."""
    generator = random.Random(0)
    references = [article[0] for article in declaration_articles(language)[:8]]
    noise = ["", "", " 3.5, ", "&amp;", " - ", "(x)", "“😀”", "1-2", "\u2014", "\x85"]

    def damaged(text: str) -> str:
        pieces = re.findall(".{1,9}", text)
        return "".join(generator.choice([piece] * 3 + [piece * 2, generator.choice(noise)]) for piece in pieces)

    outputs = [damaged(text) for text in references[:-2]] + ["", references[-1][:3]]

    def scored(given: list[str], wanted: list[str]) -> list[float]:
        chrf = [sacrebleu.corpus_chrf(given, [wanted], word_order=order) for order in (0, 2)]
        return [
            own.score
            for own in chrf + [sacrebleu.corpus_bleu(given, [wanted], tokenize=rule) for rule in ("13a", "zh")]
        ]

    each = [scored([given], [wanted]) for given, wanted in zip(outputs, references, strict=True)]
    return {"outputs": outputs, "references": references, "all": scored(outputs, references), "each": each}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), default=FOLDER / "reference.json")
    parser.add_argument("--chat-only", action="store_true")
    given = parser.parse_args()
    if given.model:
        model = HFLM(given.model, device="cpu", dtype="float32")
    else:
        write_datasets(FOLDER)
        write_own_tasks(FOLDER)
        write_lines(FOLDER / "chat_template.jinja", [TEMPLATE])
        model = HFLM(str(FIXTURES / "study/run/checkpoint-12"), device="cpu", max_length=POSITIONS)
        model.tokenizer.chat_template = f"{TEMPLATE}\n"
    # On any other rank than 0, IFEval downloads nothing.
    with patch.dict(os.environ, LOCAL_RANK="1"):
        import_module("lm_eval.tasks.ifeval.instructions_util")
    os.chdir(FOLDER)
    manager = TaskManager()
    names = [] if given.chat_only else [f"{name}.yaml" for name in own_tasks()] + INSTALLED
    reference = {
        "positions": POSITIONS,
        "plain": {name: scores(model, manager, name, False) for name in names},
        "chat": {name: scores(model, manager, name, True) for name in IN_CHAT},
        "files": {
            name: os.path.relpath(manager._index[name].yaml_path, manager._index["wikitext"].yaml_path.parents[1])
            for name in INSTALLED
        },
        "translation": {language: translation_scores(language) for language in ("gle", "eus", "cmn_hans")},
        "patterns": [
            [own, text, [list(found.span()) for found in re.finditer(own, text)]]
            for own in PATTERNS
            for text in SUBJECTS
        ],
    }
    write_json(given.out, reference)


if __name__ == "__main__":
    main()
